#include "worker/text/chat/wording.h"

#include "common/memory_tracker.h"
#include "worker/text/jinja/jinja.h"
#include "worker/text/output/call_writer.h"

#define EACH_ON_A_LINE "{% for item in value %}{{ item | tojson }}\n{% endfor %}"

/* Jinja writes the JSON, so that it is spelled as a template would spell it. */
static Status render(const char *source, const Chat *chat, const json_t *value, Writing *writing)
{
    json_t *variables = json_pack("{sO}", "value", value);
    VariableNotes notes = {.long_numbers = chat->long_numbers};
    Status status = variables != NULL ? jinja_render(text_of(source), variables, &notes, writing)
                                      : out_of_memory("a chat");

    json_decref(variables);
    return status;
}

static Status add_piece(void *writing, Text piece, bool is_markup)
{
    return writing_add(writing, piece, is_markup);
}

Status wording_describe_tools(const Chat *chat, const CallFormat *format, Writing *writing)
{
    WrittenCall example = {text_of("function_name"), text_of("{\"parameter_name\": \"value\"}")};

    TRY(render("# Tools\n\n"
               "You can call these functions:\n"
               "<tools>\n" EACH_ON_A_LINE "</tools>\n\n"
               "If one of them helps with the request, call it with its name and "
               "arguments in this form:\n\n", /* Jinja drops the last newline. */
               chat, chat->tools, writing));
    return call_format_write(format, &example, 1, (CallSink){add_piece, writing});
}

Status wording_list_functions(const Chat *chat, Writing *writing)
{
    return render("[{% for tool in value %}{{ tool.function | default(tool) | tojson }}"
                  "{{ ', ' if not loop.last }}{% endfor %}]",
                  chat, chat->tools, writing);
}

Status wording_write_json(const Chat *chat, const json_t *value, Writing *writing)
{
    return render("{{ value | tojson }}", chat, value, writing);
}

Status wording_list_documents(const Chat *chat, Writing *writing)
{
    return render("# Documents\n\n"
                  "Base your answer on these documents:\n"
                  "<documents>\n" EACH_ON_A_LINE "</documents>",
                  chat, chat->documents, writing);
}

/* `lines` has each call's arguments on one line, since compact JSON contains no newline. */
static Status write_calls(const json_t *calls, Text lines, const CallFormat *format,
                          Writing *writing)
{
    size_t count = json_array_size(calls);
    WrittenCall *written = tracked_calloc(count, sizeof *written);
    if (written == NULL) {
        return out_of_memory("a chat");
    }

    for (size_t index = 0; index < count; index++) {
        const json_t *function = json_field(json_array_get(calls, index), "function");
        Text arguments = {lines.data, strcspn(lines.data, "\n")};

        written[index] = (WrittenCall){json_text(json_field(function, "name")), arguments};
        lines = text_after(lines, arguments.size + 1);
    }

    Status status = call_format_write(format, written, count, (CallSink){add_piece, writing});
    tracked_free(written);
    return status;
}

Status wording_write_calls(const Chat *chat, const json_t *calls, const CallFormat *format,
                           Writing *writing)
{
    Writing lines = {0};
    Status status =
        render("{% for call in value %}{{ call.function.arguments | tojson }}\n{% endfor %}", chat,
               calls, &lines);

    if (!failed(status)) {
        status = write_calls(calls, text_of_buffer(&lines.text), format, writing);
    }
    writing_free(&lines);
    return status;
}

Status wording_write_result(Text result, Writing *writing)
{
    TRY(writing_add(writing, text_of("<tool_response>\n"), true));
    TRY(writing_add(writing, result, false));
    return writing_add(writing, text_of("\n</tool_response>"), true);
}
