/*
 * Follows a frame byte by byte. Where the frame has alternatives, each one that is still possible
 * has a thread, as in Thompson's matcher for regular expressions.
 */
#pragma once

#include "worker/constraints/match/level.h"

typedef enum {
    FRAME_END,
    FRAME_SWITCH,
    FRAME_SPACES,
    FRAME_TEXT_RULE,
    FRAME_VALUE,
    FRAME_GRAMMAR, /* Here it is any text. The matcher asks XGrammar about each token as well. */
    FRAME_EITHER,
    FRAME_SEQUENCE, /* Linking leaves none of this kind and the next. */
    FRAME_REPEAT,
} FrameKind;

struct Frame {
    FrameKind kind;
    const Frame *next; /* Linking sets this, or else points the parts to it. */
    const Frame *const *parts;
    size_t part_count;

    Words texts; /* A switch has one for each part. They may repeat. */
    const TextRule *rule;
    bool is_free_text;
    const Schema *schema;
    NotationKind notation;
    Text source; /* A grammar's. */
};

typedef struct {
    const Frame *start;
    const Frame *grammar; /* NULL if there is none. */
} LinkedFrame;

/* Turns a tree of frames into a graph in which each frame points to what follows it. */
LinkedFrame frame_link(Workspace *workspace, const Frame *frame);

typedef struct {
    const Frame *frame;
    Level *level; /* For a value. */
    union {
        TextPlace place;
        WordSpan span;
    };

    /* The bytes of a switch, of spaces or of a partial character that it has read. */
    uint32_t size;

    /* For a grammar: one more than the tokens that it has read, or zero inside the token before. */
    uint32_t grammar_steps;
} Thread;

/* Some of a matcher's threads, which are all at one place in the answer. */
typedef struct {
    size_t first;
    size_t end;
} Threads;

/* A zeroed matcher has read nothing. */
typedef struct {
    Workspace workspace; /* Its scratch memory has the levels. */
    Buffer answer;
    Buffer threads; /* A stack of Thread. */
} ByteMatcher;

static inline Thread *byte_matcher_thread(const ByteMatcher *matcher, size_t index)
{
    return (Thread *)matcher->threads.data + index;
}

static inline size_t byte_matcher_thread_count(const ByteMatcher *matcher)
{
    return matcher->threads.size / sizeof(Thread);
}

/* What a matcher goes back to after it has tried some bytes. */
typedef struct {
    RegionMark scratch;
    size_t answer_size;
    size_t threads_size;
} ByteMatcherMark;

static inline ByteMatcherMark byte_matcher_mark(const ByteMatcher *matcher)
{
    return (ByteMatcherMark){region_mark(&matcher->workspace.scratch), matcher->answer.size,
                             matcher->threads.size};
}

static inline void byte_matcher_rewind(ByteMatcher *matcher, ByteMatcherMark mark)
{
    region_rewind(&matcher->workspace.scratch, mark.scratch);
    matcher->answer.size = mark.answer_size;
    matcher->threads.size = mark.threads_size;
}

/* These run under workspace_try, and put the threads that they give on top of the stack. */
Threads byte_matcher_start(ByteMatcher *matcher, const Frame *start);
Threads byte_matcher_push(ByteMatcher *matcher, Thread thread);
Threads byte_matcher_read(ByteMatcher *matcher, Threads threads, uint8_t byte);
Threads byte_matcher_read_text(ByteMatcher *matcher, Threads threads, Text text);

/* The thread in a frame of this kind, or NULL. It moves when the stack grows. */
Thread *byte_matcher_find(const ByteMatcher *matcher, Threads threads, FrameKind kind);

void byte_matcher_free(ByteMatcher *matcher);
