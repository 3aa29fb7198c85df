/*
 * A response's `tools`, as a chat's. A chat has only functions, so:
 *
 *   a function or a custom tool in a namespace   has the namespace at the start of its name;
 *   a custom tool, which takes free text,        is a function with one argument, `input`;
 *   a tool that OpenAI defines or runs           is left out, and the response lists it.
 */
#include "worker/http/openai/responses.h"
#include "worker/http/server/json_bodies.h"

/* Each also stands for its versions, such as web_search_preview. */
static const char *const built_in_types[] = {
    "web_search",
    "file_search",
    "code_interpreter",
    "image_generation",
    "mcp",
    "tool_search",
    "computer",
    "local_shell",
    "shell",
    "apply_patch",
    "programmatic_tool_calling",
};

static Text text_in(const json_t *object, const char *field)
{
    return json_text(json_field(object, field));
}

static bool is_built_in(const json_t *tool)
{
    for (size_t index = 0; index < COUNT_OF(built_in_types); index++) {
        if (starts_with(text_in(tool, "type").data, built_in_types[index])) {
            return true;
        }
    }
    return false;
}

static Status check_tools_of(const json_t *holder)
{
    const json_t *tools = json_field(holder, "tools");

    return json_is_array(tools) && json_array_size(tools) <= MAX_TOOLS
               ? success()
               : json_wrong_field(holder, "tools", "a list of up to 512");
}

static Status gather_from(const json_t *item, json_t *body)
{
    TRY(check_tools_of(item));
    if (json_field(body, "tools") == NULL &&
        json_object_set_new(body, "tools", json_array()) != 0) {
        return out_of_memory("the tools");
    }
    TRY(check_tools_of(body));
    return json_array_extend(json_field(body, "tools"), json_field(item, "tools")) == 0
               ? success()
               : out_of_memory("the tools");
}

/* Codex sends all its tools in such an item, if its model has the name of one of OpenAI's. */
Status responses_gather_tools(json_t *body)
{
    const json_t *input = json_field(body, "input");

    for (size_t index = 0; index < json_array_size(input); index++) {
        if (json_field_is(json_array_get(input, index), "type", "additional_tools")) {
            TRY(status_of_item("input", index, gather_from(json_array_get(input, index), body)));
        }
    }
    return success();
}

json_t *responses_ignored_tools(const json_t *body)
{
    return list_tool_types(body, is_built_in);
}

/* Codex ends some of its namespaces with the separator. */
static const char *separator_after(Text namespace)
{
    return namespace.size == 0 || ends_with(namespace.data, "__") ? "" : "__";
}

json_t *responses_function_name(Text namespace, Text name)
{
    return json_pack("s%++%", namespace.data, namespace.size, separator_after(namespace), name.data,
                     name.size);
}

static bool has_function_name(const ResponseTool *found, Text wanted)
{
    Text namespace = json_text(found->namespace);
    const Text parts[] = {namespace, text_of(separator_after(namespace)), json_text(found->name)};

    for (size_t index = 0; index < COUNT_OF(parts); index++) {
        if (!text_starts_with(wanted, parts[index])) {
            return false;
        }
        wanted = text_after(wanted, parts[index].size);
    }
    return wanted.size == 0;
}

/* `namespace` is the name of the one that has these tools, or NULL. */
// NOLINTNEXTLINE(misc-no-recursion)
static ResponseTool find_among(const json_t *tools, json_t *namespace, Text wanted)
{
    for (size_t index = 0; index < json_array_size(tools); index++) {
        const json_t *tool = json_array_get(tools, index);
        ResponseTool found = {json_field(tool, "name"), namespace,
                              json_field_is(tool, "type", "custom")};

        if (json_field_is(tool, "type", "namespace")) {
            found = find_among(json_field(tool, "tools"), found.name, wanted);
        }
        if (found.name != NULL && !is_built_in(tool) && has_function_name(&found, wanted)) {
            return found;
        }
    }
    return (ResponseTool){0};
}

ResponseTool responses_find_tool(const json_t *body, const char *function_name)
{
    return find_among(json_field(body, "tools"), NULL, text_of(function_name));
}

/* The schema of a custom tool's text. A regular expression is enforced, and Lark is only shown. */
static Status describe_input(const json_t *format, json_t **schema)
{
    Text definition = text_in(format, "definition");

    if (format == NULL || json_field_is(format, "type", "text")) {
        *schema = json_pack("{ss}", "type", "string");
    } else if (!json_field_is(format, "type", "grammar")) {
        return json_wrong_field(format, "type", "text or grammar");
    } else if (json_field_is(format, "syntax", "regex")) {
        *schema = json_pack("{ss ss+%+}", "type", "string", "pattern", "^(?:", definition.data,
                            definition.size, ")$");
    } else if (json_field_is(format, "syntax", "lark")) {
        *schema =
            json_pack("{ss ss+%}", "type", "string", "description",
                      "Text that follows this Lark grammar:\n", definition.data, definition.size);
    } else {
        return json_wrong_field(format, "syntax", "lark or regex");
    }
    return success();
}

/* A chat has a function's fields one level down. `function` is NULL for no memory. */
static Status make_function(json_t *tool, json_t **function)
{
    json_t *input = NULL;

    if (json_field_is(tool, "type", "function")) {
        *function = json_copy_or_empty(tool);
        json_object_del(*function, "type");
        json_object_del(*function, "defer_loading"); /* The model sees every tool at once. */
        return success();
    }
    if (!json_field_is(tool, "type", "custom")) {
        return json_unsupported_field(tool, "type", "use a function or a custom tool");
    }

    TRY(status_of_field("format", describe_input(json_field(tool, "format"), &input)));
    *function =
        json_pack("{sO* sO* s{ss s{so} s[s]} sb}", "name", json_field(tool, "name"), "description",
                  json_field(tool, "description"), "parameters", "type", "object", "properties",
                  CUSTOM_INPUT, input, "required", CUSTOM_INPUT, "strict", true);
    return success();
}

/* `preface` goes before the tool's description. */
static Status add_function(json_t *tool, Text namespace, Text preface, json_t *functions)
{
    Text description = text_in(tool, "description");
    json_t *function = NULL;

    TRY(make_function(tool, &function));
    if (namespace.size > 0 && text_in(tool, "name").size > 0) {
        json_object_put(&function, text_of("name"),
                        responses_function_name(namespace, text_in(tool, "name")));
    }
    if (preface.size > 0) {
        json_object_put(&function, text_of("description"),
                        json_pack("s%++%", preface.data, preface.size,
                                  description.size > 0 ? "\n\n" : "", description.data,
                                  description.size));
    }
    return json_array_append_new(
               functions, json_pack("{ss so}", "type", "function", "function", function)) == 0
               ? success()
               : out_of_memory("a chat");
}

/* The namespace's description is shown once, with its first tool. */
static Status add_namespace(const json_t *namespace, json_t *functions)
{
    const json_t *tools = json_field(namespace, "tools");
    Text name = text_in(namespace, "name");

    if (name.size == 0 || name.size > MAX_TOOL_NAME) {
        return json_wrong_field(namespace, "name", "1 to 128 bytes");
    }
    TRY(check_tools_of(namespace));

    for (size_t index = 0; index < json_array_size(tools); index++) {
        Text preface = index == 0 ? text_in(namespace, "description") : text_of("");

        TRY(status_of_item("tools", index,
                           add_function(json_array_get(tools, index), name, preface, functions)));
    }
    return success();
}

static Status add_tool(json_t *tool, json_t *functions)
{
    if (json_field_is(tool, "type", "namespace")) {
        return add_namespace(tool, functions);
    }
    return is_built_in(tool) ? success() : add_function(tool, text_of(""), text_of(""), functions);
}

Status responses_write_tools(const json_t *body, json_t *functions)
{
    const json_t *tools = json_field(body, "tools");

    TRY(tools != NULL ? check_tools_of(body) : success());
    for (size_t index = 0; index < json_array_size(tools); index++) {
        TRY(status_of_item("tools", index, add_tool(json_array_get(tools, index), functions)));
    }
    return success();
}
