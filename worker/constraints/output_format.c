#include "worker/constraints/output_format.h"

#include "common/utf8.h"

enum {
    MAX_CHOICES = 20000
};

static Status check_is_first(const OutputFormat *format, const char *field)
{
    if (format->kind != FORMAT_TEXT) {
        return status_about(field,
                            failure(STATUS_INVALID_ARGUMENT,
                                    "'%s' is a second constraint, and an answer has one", field));
    }
    return success();
}

Status output_format_set(OutputFormat *format, FormatKind kind, const char *field, json_t *value)
{
    TRY(check_is_first(format, field));
    *format = (OutputFormat){kind, json_incref(value), field};
    return success();
}

Status output_format_read(OutputFormat *format, FormatKind kind, const char *field, Text text)
{
    if (kind != FORMAT_CHOICE || format->kind != FORMAT_CHOICE) {
        TRY(check_is_first(format, field));
        *format = (OutputFormat){kind, kind == FORMAT_CHOICE ? json_array() : NULL, field};
    }
    if (kind == FORMAT_SCHEMA) {
        return status_of_field(
            field, json_parse_embedded(text, &(size_t){MAX_EMBEDDED_JSON}, NULL, &format->value));
    }
    if (utf8_valid_prefix(text.data, text.size) < text.size) {
        return status_of_field(field, failure(STATUS_INVALID_ARGUMENT, "it is not valid UTF-8"));
    }

    json_t *string = json_stringn(text.data, text.size);
    if (kind == FORMAT_CHOICE) {
        json_list_append(&format->value, string);
    } else {
        format->value = string;
    }
    return format->value != NULL ? success() : out_of_memory("a constraint");
}

void output_format_free(OutputFormat *format)
{
    json_decref(format->value);
    *format = (OutputFormat){0};
}

typedef struct {
    const OutputFormat *format;
    Workspace *workspace;
    const Schema *schema;
    const Frame *frame;
} Compile;

static const Frame *frame_of_choices(Workspace *workspace, const json_t *choices)
{
    size_t count = json_array_size(choices);
    bool is_sound = count > 0 && count <= MAX_CHOICES;
    LIST(Text) texts = {0};

    for (size_t index = 0; is_sound && index < count; index++) {
        is_sound = json_is_string(json_array_get(choices, index));
        LIST_PUSH(workspace, texts, json_text(json_array_get(choices, index)));
    }
    if (!is_sound) {
        workspace_fail(workspace, STATUS_INVALID_ARGUMENT,
                       "the choices must be a list of 1 to %d strings", MAX_CHOICES);
    }
    return frame_switch(workspace, texts.items, NULL, count);
}

static void build_frame(void *context)
{
    Compile *compile = context;
    Workspace *workspace = compile->workspace;
    FormatKind kind = compile->format->kind;
    const json_t *value = compile->format->value;

    if (kind == FORMAT_SCHEMA) {
        compile->frame = frame_value(workspace, compile->schema, NOTATION_JSON);
    } else if (kind == FORMAT_CHOICE) {
        compile->frame = frame_of_choices(workspace, value);
    } else if (!json_is_string(value)) {
        workspace_fail(workspace, STATUS_INVALID_ARGUMENT,
                       "a regular expression or a grammar is a string");
    } else {
        compile->frame = kind == FORMAT_REGEX ? frame_pattern(workspace, json_text(value))
                                              : frame_grammar(workspace, json_text(value));
    }
}

/* A caller who lists properties and leaves `type` out does not expect a string or a number. */
static bool asks_for_object(const json_t *schema)
{
    static const char *const widening[] = {"type",  "nullable", "$ref",  "enum",
                                           "const", "allOf",    "anyOf", "oneOf"};

    for (size_t index = 0; index < COUNT_OF(widening); index++) {
        if (json_field(schema, widening[index]) != NULL) {
            return false;
        }
    }
    return json_field(schema, "properties") != NULL;
}

static Status compile_frame(Compile *compile)
{
    const OutputFormat *format = compile->format;

    if (format->kind == FORMAT_SCHEMA) {
        TRY(schema_compile(compile->workspace, format->value,
                           (SchemaOptions){asks_for_object(format->value), .keeps_order = true},
                           &compile->schema));
    }

    Status status = workspace_try(compile->workspace, build_frame, compile);
    return format->kind == FORMAT_REGEX && status.code == STATUS_UNIMPLEMENTED
               ? reworded(status, "the regular expression %s", status.message)
               : status;
}

Status output_format_compile(const OutputFormat *format, Workspace *workspace, const Frame **frame)
{
    Compile compile = {format, workspace};

    TRY(status_of_field(format->field, compile_frame(&compile)));
    *frame = compile.frame;
    return success();
}
