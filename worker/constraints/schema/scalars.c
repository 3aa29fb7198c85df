/* Reads the keywords of numbers and strings, and the values of `enum` and `const`. */
#include "worker/constraints/regular/formats.h"
#include "worker/constraints/schema/compiler.h"

enum {
    NUMBER_SIZE = 32
};

/* A real number gets the fewest digits that give it back, which are those that were written. */
static Text number_text(Compiler *compiler, const json_t *number)
{
    char *digits = workspace_borrow(compiler->workspace, NUMBER_SIZE, 1);
    bool is_exact = false;
    size_t size = 0;

    if (!json_is_number(number)) {
        refuse(compiler, "must be a number");
    }
    for (size_t precision = 15; precision <= 17 && !is_exact; precision++) {
        workspace_spend(compiler->workspace, 100);
        size = json_dumpb(number, digits, NUMBER_SIZE,
                          JSON_ENCODE_ANY | JSON_REAL_PRECISION(precision));

        json_t *parsed = json_loadb(digits, size, JSON_DECODE_ANY, NULL);
        is_exact = json_equal(parsed, number);
        json_decref(parsed);
    }
    if (!is_exact) {
        workspace_abort(compiler->workspace, out_of_memory("a constraint"));
    }
    return (Text){digits, size};
}

/* In draft 4 the exclusive keyword is a boolean, which makes the other one's bound exclusive. */
static const NumberRule *read_bounds(Compiler *compiler, const json_t *source,
                                     const NumberRule *rule)
{
    static const struct {
        const char *keyword;
        const char *exclusive_keyword;
        Comparison comparisons[2];
    } bounds[] = {
        {"minimum", "exclusiveMinimum", {AT_LEAST, MORE_THAN}},
        {"exclusiveMinimum", NULL, {MORE_THAN}},
        {"maximum", "exclusiveMaximum", {AT_MOST, LESS_THAN}},
        {"exclusiveMaximum", NULL, {LESS_THAN}},
    };

    for (size_t index = 0; index < COUNT_OF(bounds); index++) {
        const char *flag = bounds[index].exclusive_keyword;
        const json_t *bound = keyword_value(compiler, source, bounds[index].keyword);

        if (bound != NULL && (flag != NULL || !json_is_boolean(bound))) {
            bool is_flagged = flag != NULL && json_is_true(json_field(source, flag));
            const NumberRule *side =
                number_rule_of_bound(compiler->workspace, bounds[index].comparisons[is_flagged],
                                     number_text(compiler, bound));

            rule = number_rule_intersect(compiler->workspace, rule, side);
        }
    }
    return rule;
}

const Case *read_number(Compiler *compiler, const json_t *source, bool is_integer)
{
    const NumberRule *rule = read_bounds(
        compiler, source, is_integer ? number_rule_of_integers() : number_rule_of_any());
    const json_t *step = keyword_value(compiler, source, "multipleOf");

    if (step != NULL) {
        if (json_number_value(step) <= 0) {
            refuse(compiler, "must be a number over 0");
        }
        rule = number_rule_intersect(
            compiler->workspace, rule,
            number_rule_of_multiples(compiler->workspace, number_text(compiler, step)));
    }
    return case_of_number(compiler, rule);
}

const TextRule *compile_pattern(Compiler *compiler, Text pattern, MatchMode mode)
{
    void **slot = table_slot(compiler->workspace, &compiler->patterns, pattern);

    if (*slot == NULL) {
        *slot = workspace_borrow(compiler->workspace, MATCH_NOWHERE + 1, sizeof(TextRule *));
    }

    const TextRule **rules = *slot;
    if (rules[mode] == NULL) {
        rules[mode] = pattern_compile(compiler->workspace, pattern, mode);
    }
    return rules[mode];
}

static const TextRule *read_lengths_and_format(Compiler *compiler, const json_t *source)
{
    Workspace *workspace = compiler->workspace;
    uint32_t most = keyword_count(compiler, source, "maxLength", UNBOUNDED);
    uint32_t least = keyword_count(compiler, source, "minLength", 0);
    const TextRule *rule = least > 0 || most != UNBOUNDED
                               ? text_rule_create(workspace, automaton_of_any_text(), least, most)
                               : compiler->any_text;
    const json_t *name = keyword_value(compiler, source, "format");
    const TextRule *format = json_is_string(name) ? format_rule(workspace, json_text(name)) : NULL;

    return format != NULL ? text_rule_intersect(workspace, rule, format) : rule;
}

const Case *read_string(Compiler *compiler, const json_t *source)
{
    const Case *strings = case_of_text(compiler, read_lengths_and_format(compiler, source));
    const json_t *written = keyword_of_type(compiler, source, "pattern", JSON_STRING);

    if (strings == NULL || written == NULL) {
        return strings;
    }

    Pattern *pattern = workspace_borrow(compiler->workspace, 1, sizeof *pattern);
    Case *matches = case_copy(compiler, strings);

    pattern->source = json_text(written);
    matches->text.patterns = pattern;
    matches->text.rule =
        text_rule_intersect(compiler->workspace, strings->text.rule,
                            compile_pattern(compiler, pattern->source, MATCH_ANYWHERE));
    return matches->text.rule != NULL ? matches : NULL;
}

Cases read_constants(Compiler *compiler, json_t *const *values, size_t count)
{
    LIST(Text) words = {0};
    LIST(Text) numbers = {0};
    Cases cases = {0};

    for (size_t index = 0; index < count; index++) {
        json_t *value = values[index];

        if (json_is_string(value)) {
            LIST_PUSH(compiler->workspace, words, json_text(value));
        } else if (json_is_number(value)) {
            LIST_PUSH(compiler->workspace, numbers, number_text(compiler, value));
        } else if (json_is_array(value) || json_is_object(value)) {
            cases_add(compiler, &cases, read_constant_container(compiler, value));
        } else {
            ShapeKind truth = json_is_true(value) ? SHAPE_TRUE : SHAPE_FALSE;

            cases_add(compiler, &cases,
                      case_of_kind(compiler, json_is_null(value) ? SHAPE_NULL : truth));
        }
    }

    workspace_spend(compiler->workspace, 20 * count);
    cases_add(compiler, &cases, case_of_words(compiler, words_sort(words.items, words.count)));
    if (numbers.count > 0) {
        cases_add(compiler, &cases,
                  case_of_number(compiler, number_rule_of_values(compiler->workspace, numbers.items,
                                                                 numbers.count)));
    }
    return cases;
}
