#include "worker/constraints/answer_tag.h"

#include <string.h>

enum {
    /* Between two tokens of JSON. It is enough to indent, and each costs time to compile. */
    MAX_WHITESPACE = 12,

    /* Of what follows a tool's name, as in `", "p`. That is enough to tell a call from data. */
    TELLING_SIZE = 5,
};

json_t *tag_of_text(Text text)
{
    return json_pack("{ss ss%}", "type", "const_string", "value", text.data, text.size);
}

static json_t *tag_of_phrase(const Phrase *phrase)
{
    return tag_of_text(text_of(phrase->text));
}

json_t *tag_of_schema(json_t *schema)
{
    return json_pack("{ss so si}", "type", "json_schema", "json_schema", schema,
                     "max_whitespace_cnt", MAX_WHITESPACE);
}

json_t *tag_of_either(json_t *first, json_t *second)
{
    return json_pack("{ss s[oo]}", "type", "or", "elements", first, second);
}

static json_t *sequence(json_t *first, json_t *second)
{
    return json_pack("{ss s[oo]}", "type", "sequence", "elements", first, second);
}

static json_t *optional(json_t *tag)
{
    return json_pack("{ss so}", "type", "optional", "content", tag);
}

static json_t *text_without(json_t *phrases)
{
    return json_pack("{ss so}", "type", "any_text", "excludes", phrases);
}

json_t *tag_of_calls(const ReplySyntax *syntax, json_t *schemas)
{
    json_t *opening = tag_of_phrase(&syntax->openings[0]);
    json_t *calls = json_array();
    size_t tool = 0;

    for (size_t index = 1; index < syntax->opening_count; index++) {
        opening = tag_of_either(opening, tag_of_phrase(&syntax->openings[index]));
    }
    for (const char *name = NULL; (name = reply_syntax_next_name(syntax, name)) != NULL; tool++) {
        json_t *arguments = tag_of_schema(json_incref(json_array_get(schemas, tool)));

        json_list_append(&calls, json_pack("{ss ss+ so ss}", "type", "tag", "begin", name,
                                           syntax->middle.text, "content", arguments, "end", ""));
    }
    json_decref(schemas);

    json_t *list = json_pack("{ss so ss sb sb}", "type", "tags_with_separator", "tags", calls,
                             "separator", syntax->between.text, "at_least_one", true,
                             "stop_after_first", syntax->is_single);
    return sequence(opening, sequence(list, tag_of_phrase(&syntax->closing)));
}

/*
 * Where a call has begun, so that free text cannot go on. That is at a special token; or one
 * character after a marker that is mere text; or, without a marker, just after a tool's name.
 */
static void add_triggers(const ReplySyntax *syntax, const char *opening, json_t **triggers)
{
    bool is_special = opening[0] == MARKER_ESCAPE;
    size_t marker_size = marker_at(text_of(opening + is_special)).size;

    if (marker_size > 0) {
        json_list_append(triggers,
                         json_stringn(opening, smaller(marker_size + 1, strlen(opening))));
        return;
    }
    for (const char *name = NULL; (name = reply_syntax_next_name(syntax, name)) != NULL;) {
        json_list_append(
            triggers, json_sprintf("%s%s%.*s", opening, name, TELLING_SIZE, syntax->middle.text));
    }
}

json_t *tag_of_text_and_calls(const ReplySyntax *syntax, json_t *calls)
{
    json_t *triggers = json_array();

    for (size_t index = 0; index < syntax->opening_count; index++) {
        add_triggers(syntax, syntax->openings[index].text, &triggers);
    }

    /* Or the grammar could take for text what the parser takes for reasoning. */
    if (syntax->reasoning == REASONING_POSSIBLE) {
        json_list_append(&triggers, json_string(syntax->reasoning_start.text));
    }
    return sequence(text_without(triggers), optional(calls));
}

json_t *tag_after_reasoning(const ReplySyntax *syntax, json_t *answer, bool is_free_text)
{
    if (syntax->reasoning == REASONING_IGNORED) {
        return answer;
    }

    json_t *reasoning = sequence(text_without(json_pack("[s]", syntax->reasoning_end.text)),
                                 tag_of_phrase(&syntax->reasoning_end));
    if (!is_free_text) {
        reasoning = sequence(reasoning, tag_of_text(text_of("\n\n")));
    }
    if (syntax->reasoning == REASONING_POSSIBLE) {
        reasoning = optional(sequence(tag_of_phrase(&syntax->reasoning_start), reasoning));
    }
    return sequence(reasoning, answer);
}
