#include "worker/text/chat/reasoning_fitting.h"

#include <string.h>

#include "common/cancellation.h"
#include "worker/text/output/reasoning.h"

static Text reasoning_of(const Turn *turn)
{
    return json_text(json_field(turn->message, "reasoning_content"));
}

/* If the text starts with reasoning that was not split off, takes that and returns it bare. */
static Text take_block(const ReasoningFormat *format, Text *text)
{
    if (format == NULL || !text_starts_with(*text, text_of(format->start))) {
        return text_of("");
    }

    Text rest = text_after(*text, strlen(format->start));
    const char *end = memmem(rest.data, rest.size, format->end, strlen(format->end));
    if (end == NULL) {
        return text_of("");
    }

    Text block = {rest.data, (size_t)(end - rest.data)};
    *text = text_after(rest, block.size + strlen(format->end));
    return block;
}

/* Makes the turn's text the last paragraph of its reasoning, under each name that templates read.
 */
static Status move_text_to_reasoning(const ReasoningFormat *format, Turn *turn)
{
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};
    Text text = turn_text(turn);
    Text reasoning = reasoning_of(turn).size > 0 ? reasoning_of(turn) : take_block(format, &text);
    const char *gap = reasoning.size > 0 && text.size > 0 ? "\n\n" : "";
    json_t *joined = json_pack("s%++%", reasoning.data, reasoning.size, gap, text.data, text.size);
    Status status = turn_clear(turn);

    for (size_t index = 0; index < COUNT_OF(names) && !failed(status); index++) {
        status = turn_set(turn, names[index], json_incref(joined));
    }
    json_decref(joined);
    return status;
}

/*
 * gpt-oss's template refuses calls that have both text and reasoning. Gemma 4's puts their text
 * after their results and then closes the turn, which leaves the model no turn to go on in.
 */
static bool must_move_text(Probe *probe, const Turn *turn, bool is_under_way)
{
    if (json_field(turn->message, "tool_calls") == NULL || turn_text(turn).size == 0) {
        return false;
    }
    return ((reasoning_of(turn).size > 0 && probe_finds(probe, REFUSES_TEXT_WITH_REASONING)) ||
            (is_under_way && probe_finds(probe, DROPS_TEXT_BEFORE_RESULTS))) &&
           !probe_finds(probe, DROPS_REASONING);
}

static Status write_block(const ReasoningFormat *format, Text reasoning, Writing *block)
{
    TRY(writing_add(block, text_of(format->start), true));
    TRY(writing_add(block, reasoning, false));
    return writing_add(block, text_of(format->end), true);
}

static Status move_reasoning_to_text(const ReasoningFormat *format, Turn *turn)
{
    Writing block = {0};
    Status status = write_block(format, reasoning_of(turn), &block);

    if (!failed(status)) {
        status = turn_prepend(turn, &block);
    }
    writing_free(&block);
    return status;
}

Status reasoning_fit_turns(Probe *probe, Text source, Turns *turns)
{
    const ReasoningFormat *format = reasoning_format_of_template(source);

    /* The assistant's turn is under way from the user's last message to a result that ends the
     * chat. */
    bool is_under_way = turn_has_role(turns_last(turns), "tool");

    for (size_t index = turns_count(turns); index-- > 0;) {
        Turn *turn = turns_at(turns, index);

        TRY(cancellation_check());
        is_under_way &= !turn_has_role(turn, "user");
        if (!turn_has_role(turn, "assistant")) {
            continue;
        }
        if (must_move_text(probe, turn, is_under_way)) {
            TRY(move_text_to_reasoning(format, turn));
        } else if (format != NULL && format->stays_in_history && reasoning_of(turn).size > 0 &&
                   probe_finds(probe, DROPS_REASONING)) {
            TRY(move_reasoning_to_text(format, turn));
        }
    }
    return success();
}

/* Harmony has only the efforts low, medium and high, but its templates print any word. */
Status reasoning_fit_effort(Text source, Chat *chat)
{
    const char *effort = json_text(json_field(chat->variables, "reasoning_effort")).data;
    bool is_low = name_in(effort, "none minimal");

    if (!(is_low || name_in(effort, "xhigh max")) || !template_has_channels(source)) {
        return success();
    }

    json_t *variables = json_copy_or_empty(chat->variables);
    json_object_put(&variables, text_of("reasoning_effort"), json_string(is_low ? "low" : "high"));
    json_decref(chat->variables);
    chat->variables = variables;
    return variables != NULL ? success() : out_of_memory("a chat");
}
