/* Checks whole texts against a frame or a schema, for the parser of replies. */
#include "worker/constraints/match/byte_matcher.h"
#include "worker/constraints/match/constraint.h"

typedef struct {
    ByteMatcher matcher;
    const Schema *object;
    Text before;
    Text key;
    Text value;
    bool is_accepted;
} MemberCheck;

static const Frame end = {FRAME_END};

static bool is_valid(ByteMatcher *matcher, const Schema *schema, Text json)
{
    const Frame value = {FRAME_VALUE, &end, .schema = schema};
    ByteMatcherMark mark = byte_matcher_mark(matcher);
    Threads threads = byte_matcher_read_text(matcher, byte_matcher_start(matcher, &value), json);
    bool is_whole = byte_matcher_find(matcher, threads, FRAME_END) != NULL;

    byte_matcher_rewind(matcher, mark);
    return is_whole;
}

/* Where an object has several shapes, its earlier members say which of them are left. */
static void check_member(void *context)
{
    MemberCheck *check = context;
    ByteMatcher *matcher = &check->matcher;

    if (check->object->count == 1) {
        const Schema *member = object_member(check->object->shapes, check->key);

        check->is_accepted = member != NULL && is_valid(matcher, member, check->value);
        return;
    }

    const Frame object = {FRAME_VALUE, &end, .schema = check->object};
    Threads threads =
        byte_matcher_read_text(matcher, byte_matcher_start(matcher, &object), check->before);
    const Thread *thread = byte_matcher_find(matcher, threads, FRAME_VALUE);
    const Level *level = thread != NULL ? thread->level : NULL;
    bool is_ready = level != NULL && level->phase == PHASE_BEFORE_VALUE;

    for (size_t index = 0; is_ready && index < level->candidate_count; index++) {
        check->is_accepted = check->is_accepted ||
                             is_valid(matcher, level->candidates[index].expected, check->value);
    }
}

bool schema_member_accepts(const Schema *schema, Text before, Text key, Text value)
{
    MemberCheck check = {.object = schema, .before = before, .key = key, .value = value};

    workspace_try(&check.matcher.workspace, check_member, &check);
    byte_matcher_free(&check.matcher);
    return check.is_accepted;
}

typedef struct {
    ByteMatcher matcher;
    const Frame *frame;
    Text text;
    size_t size;
    bool is_whole;
} FrameCheck;

static void check_frame(void *context)
{
    FrameCheck *check = context;
    ByteMatcher *matcher = &check->matcher;
    Threads threads =
        byte_matcher_start(matcher, frame_link(&matcher->workspace, check->frame).start);

    for (; check->size < check->text.size; check->size++) {
        threads = byte_matcher_read(matcher, threads, (uint8_t)check->text.data[check->size]);
        if (threads.first == threads.end) {
            return;
        }
    }
    check->is_whole = byte_matcher_find(matcher, threads, FRAME_END) != NULL;
}

size_t frame_match(const Frame *frame, Text text, bool *is_whole)
{
    FrameCheck check = {.frame = frame, .text = text};

    workspace_try(&check.matcher.workspace, check_frame, &check);
    byte_matcher_free(&check.matcher);
    *is_whole = check.is_whole;
    return check.size;
}
