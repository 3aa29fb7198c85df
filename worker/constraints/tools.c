#include "worker/constraints/tools.h"

static json_t *function_of(const json_t *tools, size_t index)
{
    return json_field(json_array_get(tools, index), "function");
}

static Text name_of(const json_t *tools, size_t index)
{
    return json_text(json_field(function_of(tools, index), "name"));
}

/* A name is written into a call without escapes, so it must have nothing that JSON escapes. */
static bool is_plain_name(Text name)
{
    for (size_t index = 0; index < name.size; index++) {
        if ((uint8_t)name.data[index] < ' ' || name.data[index] == '"' ||
            name.data[index] == '\\') {
            return false;
        }
    }
    return name.size > 0 && name.size <= MAX_TOOL_NAME;
}

static Status check_tool(const json_t *tools, size_t index)
{
    const json_t *tool = json_array_get(tools, index);
    const json_t *function = function_of(tools, index);

    if (json_field(tool, "type") != NULL && !json_field_is(tool, "type", "function")) {
        return json_unsupported_field(tool, "type", "a tool can only be a function");
    }
    if (!json_is_object(function)) {
        return json_wrong_field(tool, "function", "an object");
    }
    if (!is_plain_name(name_of(tools, index))) {
        return json_wrong_field(function, "name",
                                "1 to 128 bytes, with no quote, backslash or control character");
    }
    for (size_t earlier = 0; earlier < index; earlier++) {
        if (text_equals(name_of(tools, earlier), name_of(tools, index))) {
            return json_wrong_field(function, "name", "different from the other tools'");
        }
    }
    return json_get_bool(function, "strict", &(bool){0});
}

Status tool_use_allow(ToolUse *use, Text name)
{
    use->allowed = use->allowed != NULL ? use->allowed : json_object();
    return json_object_setn_new_nocheck(use->allowed, name.data, name.size, json_true()) == 0
               ? success()
               : out_of_memory("the tools");
}

void tool_use_free(ToolUse *use)
{
    json_decref(use->allowed);
    use->allowed = NULL;
}

static bool may_be_called(const json_t *tools, size_t index, const ToolUse *use)
{
    Text name = name_of(tools, index);

    return (use->name.size == 0 || text_equals(use->name, name)) &&
           (use->allowed == NULL || json_object_getn(use->allowed, name.data, name.size) != NULL);
}

Status tools_check(const json_t *tools, const ToolUse *use)
{
    size_t callable = 0;

    if (tools != NULL && (!json_is_array(tools) || json_array_size(tools) > MAX_TOOLS)) {
        return status_about("tools", failure(STATUS_INVALID_ARGUMENT,
                                             "'tools' must be a list of up to %d", MAX_TOOLS));
    }
    for (size_t index = 0; index < json_array_size(tools); index++) {
        TRY(status_of_item("tools", index, check_tool(tools, index)));
        callable += may_be_called(tools, index, use);
    }

    if ((use->choice == TOOLS_REQUIRED && callable == 0) ||
        (use->name.size == 0 && callable < json_object_size(use->allowed))) {
        return status_about("tool_choice",
                            failure(STATUS_INVALID_ARGUMENT,
                                    "'tool_choice' asks for a call to a tool that 'tools' lacks"));
    }
    return success();
}

Status tools_list_names(const json_t *tools, const ToolUse *use, Buffer *names)
{
    for (size_t index = 0; index < json_array_size(tools); index++) {
        if (may_be_called(tools, index, use)) {
            TRY(buffer_append(names, name_of(tools, index).data, name_of(tools, index).size + 1));
        }
    }
    return success();
}

static bool is_lenient(const json_t *function)
{
    return !json_is_true(json_field(function, "strict"));
}

bool tools_have_lenient(const json_t *tools)
{
    for (size_t index = 0; index < json_array_size(tools); index++) {
        if (is_lenient(function_of(tools, index))) {
            return true;
        }
    }
    return false;
}

/* A tool without parameters takes no arguments. */
static Status compile_parameters(const json_t *function, bool is_strict_only, Workspace *workspace,
                                 const Schema **schema)
{
    json_t *parameters = json_field(function, "parameters");
    json_t *source = parameters == NULL || (is_lenient(function) && is_strict_only)
                         ? json_pack("{sb}", "additionalProperties", parameters != NULL)
                         : json_incref(parameters);
    SchemaOptions options = {.is_object = true, .is_lenient = is_lenient(function)};
    Status status = source != NULL ? schema_compile(workspace, source, options, schema)
                                   : out_of_memory("the tools");

    json_decref(source);
    return status;
}

Status tools_compile(const json_t *tools, const ToolUse *use, bool is_strict_only,
                     Workspace *workspace, Buffer *schemas)
{
    for (size_t index = 0; index < json_array_size(tools); index++) {
        const Schema *schema = NULL;

        if (may_be_called(tools, index, use)) {
            TRY(status_of_item(
                "tools", index,
                compile_parameters(function_of(tools, index), is_strict_only, workspace, &schema)));
            TRY(buffer_append(schemas, &schema, sizeof(const Schema *)));
        }
    }
    return success();
}
