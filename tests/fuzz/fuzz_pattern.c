/* Input: a regular expression and a text. Its rules must fit together, and have no dead end. */
#include "tests/fuzz/fuzz.h"
#include "worker/constraints/regular/pattern.h"
#include "worker/constraints/regular/unicode.h"

enum {
    STEPS_TO_SKIP = 99 * 1000 * 1000 /* With these spent, a costly pattern is refused sooner. */
};

typedef struct {
    Workspace workspace;
    Text pattern;
    Text text;
} Input;

static void check_progress(const TextRule *rule, Text text)
{
    TextPlace place = {0};

    while (rule != NULL) {
        bool can_read = text_rule_can_read(rule, place, ALL_CHARACTERS);

        demand(can_read || text_rule_accepts(rule, place));
        demand(can_read == (text_rule_count(rule, place, ALL_CHARACTERS, 1) == 1));
        if (text.size == 0 || !text_rule_read(rule, &place, unicode_take(&text))) {
            return;
        }
    }
}

static void check(void *context)
{
    Input *input = context;
    Workspace *workspace = &input->workspace;
    const TextRule *whole = pattern_compile(workspace, input->pattern, MATCH_WHOLE);
    const TextRule *anywhere = pattern_compile(workspace, input->pattern, MATCH_ANYWHERE);
    const TextRule *nowhere = pattern_compile(workspace, input->pattern, MATCH_NOWHERE);

    demand(text_rule_intersect(workspace, anywhere, nowhere) == NULL);
    demand(!text_rule_matches(whole, input->text) || text_rule_matches(anywhere, input->text));
    check_progress(whole, input->text);
    check_progress(anywhere, input->text);
    check_progress(nowhere, input->text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Input input = {.workspace.steps = STEPS_TO_SKIP, .text = {(const char *)data, size}};

    input.pattern = take_file(&input.text);
    input.text.size = utf8_valid_prefix(input.text.data, input.text.size);
    succeeded(workspace_try(&input.workspace, check, &input));
    workspace_free(&input.workspace);
    return 0;
}
