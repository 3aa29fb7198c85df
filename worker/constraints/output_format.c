#include "worker/constraints/output_format.h"

#include <stdlib.h>
#include <string.h>

#include "common/utf8.h"
#include "worker/constraints/answer_tag.h"
#include "worker/constraints/pattern.h"
#include "worker/constraints/schema.h"

#define MAX_GRAMMAR_SOURCE (64 * KIBIBYTE)
#define MAX_GRAMMAR_PARTS 4096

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

static Status schema_tag(json_t *schema, size_t *nodes, json_t **tag)
{
    json_t *narrowed = NULL;

    TRY(schema_narrow(schema, &(SchemaOptions){.nodes = nodes}, &narrowed));
    *tag = tag_of_schema(narrowed);
    return success();
}

/* XGrammar's own tag for a regular expression makes slower masks than this rule of EBNF. */
static Status regex_tag(Text pattern, json_t **tag)
{
    Buffer regex = {0};
    Status status = pattern_rewrite(pattern, &regex);

    if (!failed(status)) {
        json_t *string = json_stringn(regex.data, regex.size);
        char *quoted = json_dumps(string, JSON_ENCODE_ANY);

        *tag = json_pack("{ss so}", "type", "grammar", "grammar",
                         quoted != NULL ? json_sprintf("root ::= Regex(%s)", quoted) : NULL);
        json_decref(string);
        free(quoted);
    }
    buffer_free(&regex);
    return status.code == STATUS_UNIMPLEMENTED
               ? failure(status.code, "the regular expression %s", status.message)
               : status;
}

static Status choice_tag(const json_t *choices, json_t **tag)
{
    size_t count = json_array_size(choices);
    bool is_sound = count > 0 && count <= MAX_SCHEMA_NODES;

    for (size_t index = 0; index < count; index++) {
        is_sound &= json_is_string(json_array_get(choices, index));
    }
    if (!is_sound) {
        return failure(STATUS_INVALID_ARGUMENT, "the choices must be a list of 1 to %d strings",
                       MAX_SCHEMA_NODES);
    }

    json_t *elements = json_array();
    for (size_t index = 0; index < count; index++) {
        json_list_append(&elements, tag_of_text(json_text(json_array_get(choices, index))));
    }
    *tag = json_pack("{ss so}", "type", "or", "elements", elements);
    return success();
}

/* Each may become a rule. XGrammar's stack grows with a chain of those. */
static size_t count_lines_and_brackets(Text source)
{
    size_t count = 0;

    for (size_t index = 0; index < source.size; index++) {
        count += strchr("\n\r([{", source.data[index]) != NULL;
    }
    return count;
}

/* As in vLLM, a grammar without EBNF's ::= is Lark's. */
static Status grammar_tag(json_t *source, json_t **tag)
{
    if (json_string_length(source) > MAX_GRAMMAR_SOURCE) {
        return failure(STATUS_INVALID_ARGUMENT, "the grammar is over the limit of %zu KiB",
                       MAX_GRAMMAR_SOURCE / KIBIBYTE);
    }
    if (count_lines_and_brackets(json_text(source)) > MAX_GRAMMAR_PARTS) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "the grammar is over the limit of %d lines and opening brackets together",
                       MAX_GRAMMAR_PARTS);
    }

    *tag = json_pack("{ss sO ss}", "type", "grammar", "grammar", source, "syntax",
                     strstr(json_text(source).data, "::=") != NULL ? "ebnf" : "lark");
    return success();
}

static Status make_tag(const OutputFormat *format, size_t *nodes, json_t **tag)
{
    if (format->kind == FORMAT_SCHEMA) {
        return schema_tag(format->value, nodes, tag);
    }
    if (format->kind == FORMAT_CHOICE) {
        return choice_tag(format->value, tag);
    }
    if (!json_is_string(format->value)) {
        return failure(STATUS_INVALID_ARGUMENT, "a regular expression or a grammar is a string");
    }
    return format->kind == FORMAT_REGEX ? regex_tag(json_text(format->value), tag)
                                        : grammar_tag(format->value, tag);
}

Status output_format_tag(const OutputFormat *format, size_t *nodes, json_t **tag)
{
    TRY(status_of_field(format->field, make_tag(format, nodes, tag)));
    return *tag != NULL ? success() : out_of_memory("a constraint");
}
