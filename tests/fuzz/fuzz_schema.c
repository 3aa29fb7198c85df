/* Input: a JSON schema, and bytes that choose an answer. The answer must never meet a dead end. */
#include "tests/fuzz/fuzz.h"
#include "worker/constraints/match/byte_matcher.h"

enum {
    STEPS_TO_SKIP = 98 * 1000 * 1000, /* With these spent, a costly schema is refused sooner. */
    MAX_ANSWER_SIZE = 64,
};

typedef struct {
    ByteMatcher matcher;
    const Schema *schema;
    Text choices;
} Input;

/* Reads the first byte from `byte` on that can come. It gives no threads if there is none. */
static Threads read_some_byte(ByteMatcher *matcher, Threads threads, uint8_t byte)
{
    ByteMatcherMark mark = byte_matcher_mark(matcher);

    for (size_t step = 0; step <= UINT8_MAX; step++) {
        Threads next = byte_matcher_read(matcher, threads, (uint8_t)(byte + step));

        if (next.first < next.end) {
            return next;
        }
        byte_matcher_rewind(matcher, mark);
    }
    return (Threads){0};
}

static void write_answer(void *context)
{
    Input *input = context;
    ByteMatcher *matcher = &input->matcher;
    const Frame *value = frame_value(&matcher->workspace, input->schema, NOTATION_JSON);
    Threads threads = byte_matcher_start(matcher, frame_link(&matcher->workspace, value).start);

    for (size_t index = 0; index < smaller(input->choices.size, MAX_ANSWER_SIZE); index++) {
        bool is_whole = byte_matcher_find(matcher, threads, FRAME_END) != NULL;

        threads = read_some_byte(matcher, threads, (uint8_t)input->choices.data[index]);
        if (threads.first == threads.end) {
            demand(is_whole);
            return;
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Input input = {.matcher.workspace.steps = STEPS_TO_SKIP, .choices = {(const char *)data, size}};
    Workspace *workspace = &input.matcher.workspace;
    Text text = take_file(&input.choices);
    json_t *source = json_loadb(text.data, text.size, JSON_ALLOW_NUL, NULL);

    if (source != NULL &&
        succeeded(schema_compile(workspace, source, (SchemaOptions){.keeps_order = size % 2 == 0},
                                 &input.schema))) {
        succeeded(workspace_try(workspace, write_answer, &input));
    }
    json_decref(source);
    byte_matcher_free(&input.matcher);
    return 0;
}
