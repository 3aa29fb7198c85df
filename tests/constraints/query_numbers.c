/*
 * Answers questions about a NumberRule for tests/e2e/constraints/test_number_rules.py, a line for
 * each line.
 *
 * "rule NOTATION" gives how many values the rule has, up to 100, or why it is refused.
 * "taken X,Y" rules out these values, and gives an empty line.
 * "next TEXT" gives the bytes that may follow the text, with "$" if the number may end there.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/constraints/number_notation.h"

static void print_next(const NumberRule *rule, char *text, TakenNumbers taken)
{
    size_t size = strlen(text);

    for (const char *byte = "0123456789+-.eE"; *byte != '\0'; byte++) {
        text[size] = *byte;
        if (number_rule_can_start(rule, (Text){text, size + 1}, taken)) {
            putchar(*byte);
        }
    }
    if (number_rule_accepts(rule, (Text){text, size}, taken)) {
        putchar('$');
    }
}

int main(void)
{
    Workspace workspace = {0};
    const NumberRule *rule = NULL;
    TakenNumbers taken = {0};
    char *line = NULL;
    size_t capacity = 0;

    while (getline(&line, &capacity, stdin) > 0) {
        char *argument = line + strcspn(line, " ") + 1;

        line[strcspn(line, "\n")] = '\0';
        if (starts_with(line, "rule ")) {
            workspace_free(&workspace);
            workspace = (Workspace){0};
            taken = (TakenNumbers){0};

            Status status = parse_rule(&workspace, argument, &rule);
            if (failed(status)) {
                printf("%s", status.message);
            } else {
                printf("%zu", number_rule_count(rule, 100));
            }
        } else if (starts_with(line, "taken ")) {
            taken = parse_numbers(&workspace, workspace_copy_text(&workspace, text_of(argument)));
        } else {
            print_next(rule, argument, taken);
        }
        putchar('\n');
        fflush(stdout);
    }
    free(line);
    workspace_free(&workspace);
    return 0;
}
