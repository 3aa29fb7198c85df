#include "worker/http/shape.h"

#include "worker/http/fields.h"

#define ANY_OBJECT "{\"type\": \"object\"}"

/* Beside the schema there are only labels, and `strict`, which is what every schema gets. */
#define SCHEMA_FIELDS "schema name description strict"

/* The names in `structured_outputs`, and vLLM's older fields for the same. */
static const struct {
    const char *name;
    const char *older_field;
    FormatKind kind;
} kinds[] = {
    {"json", "guided_json", FORMAT_SCHEMA},
    {"regex", "guided_regex", FORMAT_REGEX},
    {"choice", "guided_choice", FORMAT_CHOICE},
    {"grammar", "guided_grammar", FORMAT_GRAMMAR},
};

/* The schema is in the object, or in its `json_schema`. Some clients give one to "json_object". */
static Status find_schema(const json_t *typed, json_t **schema)
{
    const json_t *inner = json_field(typed, "json_schema");
    const json_t *holder = inner != NULL ? inner : typed;

    if (!name_in(json_text(json_field(typed, "type")).data, "text json_object json_schema")) {
        return json_unsupported_field(typed, "type", "use text, json_object or json_schema");
    }
    if (json_field_is(typed, "type", "text")) {
        return fields_refuse_unknown(typed, "type");
    }

    TRY(fields_refuse_unknown(typed, inner != NULL ? "type json_schema name description strict"
                                                   : "type " SCHEMA_FIELDS));
    TRY(status_of_field("json_schema", fields_refuse_unknown(inner, SCHEMA_FIELDS)));
    *schema = json_field(holder, "schema");
    return *schema == NULL && (inner != NULL || json_field_is(typed, "type", "json_schema"))
               ? json_wrong_field(holder, "schema", "a JSON schema")
               : success();
}

Status shape_read_typed_format(const char *field, const json_t *typed, OutputFormat *format)
{
    json_t *schema = NULL;

    TRY(json_is_unset(typed) ? success() : status_of_field(field, find_schema(typed, &schema)));
    if (schema != NULL) {
        return output_format_set(format, FORMAT_SCHEMA, field, schema);
    }
    return json_field_is(typed, "type", "json_object")
               ? output_format_read(format, FORMAT_SCHEMA, field, text_of(ANY_OBJECT))
               : success();
}

/* vLLM takes a schema in a string too. */
static Status read_constraint(FormatKind kind, const char *field, json_t *value,
                              OutputFormat *format)
{
    if (kind == FORMAT_SCHEMA && json_is_string(value)) {
        return output_format_read(format, kind, field, json_text(value));
    }
    return value != NULL ? output_format_set(format, kind, field, value) : success();
}

static Status read_structured_output(const json_t *outputs, const char *name, OutputFormat *format)
{
    static const char field[] = "structured_outputs";
    json_t *value = json_field(outputs, name);

    for (size_t index = 0; index < COUNT_OF(kinds); index++) {
        if (name_in(name, kinds[index].name)) {
            return read_constraint(kinds[index].kind, field, value, format);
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
    json_t *outputs = json_field(body, "structured_outputs");
    const char *name = NULL;
    json_t *value = NULL;

    TRY(shape_read_typed_format("response_format", json_field(body, "response_format"), format));
    if (!json_is_unset(outputs) && !json_is_object(outputs)) {
        return json_wrong_field(body, "structured_outputs", "an object");
    }
    json_object_foreach (outputs, name, value) {
        TRY(read_structured_output(outputs, name, format));
    }
    for (size_t index = 0; index < COUNT_OF(kinds); index++) {
        const char *field = kinds[index].older_field;

        TRY(read_constraint(kinds[index].kind, field, json_field(body, field), format));
    }
    return success();
}

/* A chat names a tool as {"type": "function", "function": {"name": ...}}, and a response flatly. */
static Status read_tool_name(const json_t *tool, Text *name)
{
    const json_t *function = json_field(tool, "function");
    const json_t *holder = function != NULL ? function : tool;

    if (!name_in(json_text(json_field(tool, "type")).data, "function custom")) {
        return json_unsupported_field(tool, "type", "name a function");
    }

    /* Some clients repeat the tool's whole definition. */
    TRY(fields_refuse_unknown(tool, "type function name description parameters strict"));
    TRY(fields_refuse_unknown(function, "name description parameters strict"));
    *name = json_text(json_field(holder, "name"));
    return name->size > 0 ? success() : json_wrong_field(holder, "name", "a tool's name");
}

static Status read_allowed_tools(const json_t *choice, ToolUse *use)
{
    const json_t *inner = json_field(choice, "allowed_tools");
    const json_t *holder = inner != NULL ? inner : choice;
    const json_t *tools = json_field(holder, "tools");

    TRY(fields_refuse_unknown(choice, inner != NULL ? "type allowed_tools" : "type mode tools"));
    TRY(fields_refuse_unknown(inner, "mode tools"));
    if (json_field_is(holder, "mode", "required")) {
        use->choice = TOOLS_REQUIRED;
    } else if (json_field(holder, "mode") != NULL && !json_field_is(holder, "mode", "auto")) {
        return json_wrong_field(holder, "mode", "auto or required");
    }
    if (json_array_size(tools) == 0) {
        return json_wrong_field(holder, "tools", "a list of at least one tool");
    }

    for (size_t index = 0; index < json_array_size(tools); index++) {
        Text name = {0};

        TRY(status_of_item("tools", index, read_tool_name(json_array_get(tools, index), &name)));
        TRY(tool_use_allow(use, name));
    }
    return success();
}

Status shape_read_tool_use(const json_t *body, ToolUse *use)
{
    const json_t *choice = json_field(body, "tool_choice");
    bool allows_many = true;

    TRY(json_get_bool(body, "parallel_tool_calls", &allows_many));
    use->is_single = !allows_many;

    if (json_field_is(choice, "type", "allowed_tools")) {
        return status_of_field("tool_choice", read_allowed_tools(choice, use));
    }
    if (json_is_object(choice)) {
        use->choice = TOOLS_REQUIRED;
        return status_of_field("tool_choice", read_tool_name(choice, &use->name));
    }

    if (json_field_is(body, "tool_choice", "required")) {
        use->choice = TOOLS_REQUIRED;
    } else if (json_field_is(body, "tool_choice", "none")) {
        use->choice = TOOLS_NONE;
    } else if (choice != NULL && !json_field_is(body, "tool_choice", "auto")) {
        return json_unsupported_field(body, "tool_choice",
                                      "use auto, none, required or a function's name");
    }
    return success();
}
