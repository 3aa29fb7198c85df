#include "worker/http/shape.h"

#define ANY_OBJECT "{\"type\": \"object\"}"

static Status check_type(const json_t *typed, const json_t *holder)
{
    if (!name_in(json_text(json_field(typed, "type")).data, "text json_object json_schema")) {
        return json_unsupported_field(typed, "type", "use text, json_object or json_schema");
    }
    if (json_field_is(typed, "type", "json_schema") && json_field(holder, "schema") == NULL) {
        return json_wrong_field(holder, "schema", "a JSON schema");
    }
    return success();
}

Status shape_read_typed_format(const char *field, const json_t *typed, const json_t *holder,
                               OutputFormat *format)
{
    if (json_is_unset(typed)) {
        return success();
    }
    TRY(status_of_field(field, check_type(typed, holder)));

    if (json_field_is(typed, "type", "json_object")) {
        return output_format_read(format, FORMAT_SCHEMA, field, text_of(ANY_OBJECT));
    }
    return json_field_is(typed, "type", "json_schema")
               ? output_format_set(format, FORMAT_SCHEMA, field, json_field(holder, "schema"))
               : success();
}

static Status read_structured_output(const json_t *outputs, const char *name, OutputFormat *format)
{
    static const char field[] = "structured_outputs";
    static const struct {
        const char *name;
        FormatKind kind;
    } kinds[] = {{"json", FORMAT_SCHEMA},
                 {"regex", FORMAT_REGEX},
                 {"choice", FORMAT_CHOICE},
                 {"grammar", FORMAT_GRAMMAR}};
    json_t *value = json_field(outputs, name);

    if (name_in(name, "json") && json_is_string(value)) {
        return output_format_read(format, FORMAT_SCHEMA, field, json_text(value));
    }
    for (size_t index = 0; index < COUNT_OF(kinds) && value != NULL; index++) {
        if (name_in(name, kinds[index].name)) {
            return output_format_set(format, kinds[index].kind, field, value);
        }
    }
    if (json_is_unset(value)) {
        return success();
    }
    return name_in(name, "json_object")
               ? output_format_read(format, FORMAT_SCHEMA, field, text_of(ANY_OBJECT))
               : status_of_field(field, json_unsupported_field(outputs, name, "leave it out"));
}

Status shape_read_format(const json_t *body, OutputFormat *format)
{
    const json_t *typed = json_field(body, "response_format");
    json_t *outputs = json_field(body, "structured_outputs");
    const char *name = NULL;
    json_t *value = NULL;

    TRY(shape_read_typed_format("response_format", typed, json_field(typed, "json_schema"),
                                format));
    if (!json_is_unset(outputs) && !json_is_object(outputs)) {
        return json_wrong_field(body, "structured_outputs", "an object");
    }
    json_object_foreach (outputs, name, value) {
        TRY(read_structured_output(outputs, name, format));
    }
    return success();
}

Status shape_read_tool_use(const json_t *body, ToolUse *use)
{
    const json_t *choice = json_field(body, "tool_choice");
    const json_t *function = json_field(choice, "function");
    bool allows_many = true;

    TRY(json_get_bool(body, "parallel_tool_calls", &allows_many));
    use->is_single = !allows_many;

    if (json_field_is(choice, "type", "function")) {
        use->name = json_text(json_field(function != NULL ? function : choice, "name"));
    }
    if (use->name.size > 0 || json_field_is(body, "tool_choice", "required")) {
        use->choice = TOOLS_REQUIRED;
    } else if (json_field_is(body, "tool_choice", "none")) {
        use->choice = TOOLS_NONE;
    } else if (choice != NULL && !json_field_is(body, "tool_choice", "auto")) {
        return json_unsupported_field(body, "tool_choice",
                                      "use auto, none, required or a function's name");
    }
    return success();
}
