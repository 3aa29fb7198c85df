#include "tests/constraints/number_notation.h"

#include <string.h>

#include "common/sizes.h"

typedef struct {
    Workspace *workspace;
    Text notation;
    const NumberRule *stack[32];
    size_t depth;
} Parser;

static Text take_until(Text *text, char separator)
{
    const char *end = memchr(text->data, separator, text->size);
    Text part = {text->data, end != NULL ? (size_t)(end - text->data) : text->size};

    *text = text_after(*text, part.size + (end != NULL));
    return part;
}

TakenNumbers parse_numbers(Workspace *workspace, Text list)
{
    LIST(Text) numbers = {0};

    while (list.size > 0) {
        LIST_PUSH(workspace, numbers, take_until(&list, ','));
    }
    return (TakenNumbers){numbers.items, numbers.count};
}

static const NumberRule *parse_operand(Workspace *workspace, Text word)
{
    static const struct {
        const char *sign;
        Comparison comparison;
    } bounds[] = {{">=", AT_LEAST}, {">", MORE_THAN}, {"<=", AT_MOST}, {"<", LESS_THAN}};

    for (size_t i = 0; i < COUNT_OF(bounds); i++) {
        Text sign = text_of(bounds[i].sign);
        if (text_starts_with(word, sign)) {
            return number_rule_of_bound(workspace, bounds[i].comparison,
                                        text_after(word, sign.size));
        }
    }
    if (word.data[0] == '*') {
        return number_rule_of_multiples(workspace, text_after(word, 1));
    }
    if (word.data[0] == '=') {
        TakenNumbers list = parse_numbers(workspace, text_after(word, 1));
        return number_rule_of_values(workspace, list.values, list.count);
    }
    return text_equals(word, text_of("any")) ? number_rule_of_any() : number_rule_of_integers();
}

static void parse_words(void *context)
{
    Parser *parser = context;

    while (parser->notation.size > 0) {
        Text word = take_until(&parser->notation, ' ');
        const NumberRule **top = &parser->stack[parser->depth];

        if (text_equals(word, text_of("and"))) {
            top[-2] = number_rule_intersect(parser->workspace, top[-2], top[-1]);
            parser->depth--;
        } else if (text_equals(word, text_of("minus"))) {
            top[-2] = number_rule_subtract(parser->workspace, top[-2], top[-1]);
            parser->depth--;
        } else {
            top[0] = parse_operand(parser->workspace, word);
            parser->depth++;
        }
    }
}

Status parse_rule(Workspace *workspace, const char *notation, const NumberRule **rule)
{
    Parser parser = {workspace, text_of(notation)};
    Status status = workspace_try(workspace, parse_words, &parser);

    workspace_finish(workspace);
    *rule = parser.stack[0];
    return status;
}
