#include "worker/constraints/match/byte_matcher.h"

/* The threads that one byte leads to start at `first`, and end at the top of the stack. */
typedef struct {
    ByteMatcher *matcher;
    size_t first;
} Step;

__attribute__((noinline)) static void grow(ByteMatcher *matcher, Buffer *buffer, size_t extra)
{
    workspace_check(&matcher->workspace, buffer_reserve(buffer, extra));
}

static void *extend(ByteMatcher *matcher, Buffer *buffer, size_t size)
{
    if (buffer->size + size >= buffer->capacity) {
        grow(matcher, buffer, size);
    }
    buffer->size += size;
    return buffer->data + buffer->size - size;
}

Threads byte_matcher_push(ByteMatcher *matcher, Thread thread)
{
    size_t index = byte_matcher_thread_count(matcher);

    *(Thread *)extend(matcher, &matcher->threads, sizeof thread) = thread;
    return (Threads){index, index + 1};
}

static bool are_alike(const Thread *first, const Thread *second)
{
    if (first->frame != second->frame || first->size != second->size) {
        return false;
    }
    if (first->level != NULL) {
        return first->size == 0 || levels_meet(first->level, second->level);
    }
    return first->place.state == second->place.state &&
           first->place.length == second->place.length &&
           first->grammar_steps == second->grammar_steps;
}

static void add_thread(Step step, Thread thread)
{
    size_t end = byte_matcher_thread_count(step.matcher);

    workspace_spend(&step.matcher->workspace, 2 + (end - step.first) / 8);
    for (size_t index = step.first; index < end; index++) {
        if (are_alike(byte_matcher_thread(step.matcher, index), &thread)) {
            return;
        }
    }
    byte_matcher_push(step.matcher, thread);
}

static LevelReader level_reader(ByteMatcher *matcher)
{
    return (LevelReader){&matcher->workspace, {matcher->answer.data, matcher->answer.size}};
}

/* NOLINTBEGIN(misc-no-recursion): a frame that may be empty leads straight to the next. */
static void enter(Step step, const Frame *frame);

/* Keeps a thread if it can read more bytes, and enters the next frame if its own may end here. */
static void settle(Step step, Thread thread)
{
    const Frame *frame = thread.frame;
    LevelReader reader = level_reader(step.matcher);
    bool can_go_on = true;
    bool can_end = frame->kind == FRAME_SPACES;

    if (frame->kind == FRAME_SWITCH) {
        while (thread.span.first < thread.span.end &&
               frame->texts.items[thread.span.first].size == thread.size) {
            enter(step, frame->parts[thread.span.first++]);
        }
        can_go_on = thread.span.first < thread.span.end;
    } else if (frame->kind == FRAME_TEXT_RULE) {
        can_end = thread.size == 0 && text_rule_accepts(frame->rule, thread.place);
    } else if (frame->kind == FRAME_VALUE) {
        can_go_on = !level_is_closed(thread.level);
        can_end = level_can_end(&reader, thread.level);
    }

    if (can_go_on) {
        add_thread(step, thread);
    }
    if (can_end) {
        enter(step, frame->next);
    }
}

static void enter(Step step, const Frame *frame)
{
    Thread thread = {frame};

    if (frame->kind == FRAME_EITHER) {
        for (size_t index = 0; index < frame->part_count; index++) {
            enter(step, frame->parts[index]);
        }
        return;
    }
    if (frame->kind == FRAME_SWITCH) {
        thread.span.end = (uint32_t)frame->part_count;
    } else if (frame->kind == FRAME_VALUE) {
        thread.level = level_start(&step.matcher->workspace, frame->schema, frame->notation);
    }
    settle(step, thread);
}
/* NOLINTEND(misc-no-recursion) */

static void read_in_value(Step step, Thread thread)
{
    LevelReader reader = level_reader(step.matcher);

    level_read(&reader, thread.level);
    for (size_t index = 0; index < reader.successor_count; index++) {
        settle(step, (Thread){thread.frame, reader.successors[index], .size = 1});
    }
}

static void read_in_text(Step step, Thread thread)
{
    const Buffer *answer = &step.matcher->answer;
    Text bytes = {answer->data + answer->size - 1 - thread.size, thread.size + 1};
    Character character = character_decode(bytes, false);

    if (character_read(&character, thread.frame->rule, &thread.place)) {
        thread.size = character.kind == CHARACTER_WHOLE ? 0 : thread.size + 1;

        /* Free text has no bounds on length. Forgetting the length lets more threads merge. */
        thread.place.length = thread.frame->is_free_text ? 0 : thread.place.length;
        settle(step, thread);
    }
}

static void read_in_frame(Step step, Thread thread, char byte)
{
    const Frame *frame = thread.frame;
    Text text = {&byte, 1};

    if (frame->kind == FRAME_VALUE) {
        read_in_value(step, thread);
    } else if (frame->kind == FRAME_TEXT_RULE || thread.grammar_steps > 0) {
        read_in_text(step, thread);
    } else if (frame->kind == FRAME_SWITCH) {
        thread.span = words_narrow(frame->texts, thread.span, thread.size++, text, text);
        settle(step, thread);
    } else if (frame->kind == FRAME_SPACES && is_json_space(byte) && thread.size < MAX_WHITESPACE) {
        thread.size++;
        settle(step, thread);
    }
}

Threads byte_matcher_start(ByteMatcher *matcher, const Frame *start)
{
    Step step = {matcher, byte_matcher_thread_count(matcher)};

    grow(matcher, &matcher->answer, 1);
    enter(step, start);
    return (Threads){step.first, byte_matcher_thread_count(matcher)};
}

Threads byte_matcher_read(ByteMatcher *matcher, Threads threads, uint8_t byte)
{
    Step step = {matcher, byte_matcher_thread_count(matcher)};

    *(uint8_t *)extend(matcher, &matcher->answer, 1) = byte;
    workspace_spend(&matcher->workspace, 1 + threads.end - threads.first);
    for (size_t index = threads.first; index < threads.end; index++) {
        read_in_frame(step, *byte_matcher_thread(matcher, index), (char)byte);
    }
    return (Threads){step.first, byte_matcher_thread_count(matcher)};
}

Threads byte_matcher_read_text(ByteMatcher *matcher, Threads threads, Text text)
{
    for (size_t index = 0; index < text.size && threads.first < threads.end; index++) {
        threads = byte_matcher_read(matcher, threads, (uint8_t)text.data[index]);
    }
    return threads;
}

Thread *byte_matcher_find(const ByteMatcher *matcher, Threads threads, FrameKind kind)
{
    for (size_t index = threads.first; index < threads.end; index++) {
        if (byte_matcher_thread(matcher, index)->frame->kind == kind) {
            return byte_matcher_thread(matcher, index);
        }
    }
    return NULL;
}

void byte_matcher_free(ByteMatcher *matcher)
{
    workspace_free(&matcher->workspace);
    buffer_free(&matcher->answer);
    buffer_free(&matcher->threads);
}
