/*
 * Matches an answer against a frame, byte by byte. Where the frame has alternatives, each one that
 * is still possible has a "thread", as in Thompson's matcher for regular expressions.
 */
#pragma once

#include "worker/constraints/match/level.h"

typedef enum {
    FRAME_END,
    FRAME_SWITCH,
    FRAME_SPACES,
    FRAME_TEXT_RULE,
    FRAME_VALUE,
    FRAME_GRAMMAR, /* This matcher takes any text here. token_matcher.c also asks XGrammar. */
    FRAME_EITHER,
    FRAME_SEQUENCE, /* frame_link replaces all sequences and repeats with links. */
    FRAME_REPEAT,
} FrameKind;

struct Frame {
    FrameKind kind;
    /* frame_link sets what follows this frame. A frame with parts continues through those. */
    const Frame *next;
    const Frame *const *parts;
    size_t part_count;

    Words texts; /* A switch has one text for each part. Two texts may be equal. */
    const TextRule *rule;
    bool is_free_text;
    const Schema *schema;
    NotationKind notation;
    Text source; /* A FRAME_GRAMMAR has its grammar's source here. */
};

typedef struct {
    const Frame *start;
    const Frame *grammar; /* The FRAME_GRAMMAR in the graph, or NULL if there is none. */
} LinkedFrame;

/* Turns a tree of frames into a graph in which each frame points to what follows it. */
LinkedFrame frame_link(Workspace *workspace, const Frame *frame);

typedef struct {
    const Frame *frame;
    Level *level; /* In a FRAME_VALUE, this is the innermost open level of the value. */
    union {
        TextPlace place;
        WordSpan span;
    };

    /*
     * How many bytes the thread has read of a switch's text, of spaces, or of an incomplete
     * character. In a value, this is 1 once the thread has read any byte.
     */
    uint32_t size;

    /*
     * In a FRAME_GRAMMAR, this is the number of tokens that the grammar has read, plus one. It is
     * zero until the end of the token in which the thread reached the grammar.
     */
    uint32_t grammar_steps;
} Thread;

/* A range of a matcher's stack of threads. They have all read the same bytes of the answer. */
typedef struct {
    size_t first;
    size_t end;
} Threads;

/* A zeroed matcher has read nothing. */
typedef struct {
    Workspace workspace; /* The threads' levels are in this workspace's scratch memory. */
    Buffer answer;
    Buffer threads; /* This buffer is a stack of Thread structs. */
} ByteMatcher;

static inline Thread *byte_matcher_thread(const ByteMatcher *matcher, size_t index)
{
    return (Thread *)matcher->threads.data + index;
}

static inline size_t byte_matcher_thread_count(const ByteMatcher *matcher)
{
    return matcher->threads.size / sizeof(Thread);
}

/* A saved state, to which a matcher is rewound after it has tried some bytes. */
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

/*
 * These four functions run under workspace_try. They push the threads that they return onto the
 * matcher's stack. An empty result of reading means that the bytes do not match.
 */
Threads byte_matcher_start(ByteMatcher *matcher, const Frame *start);
Threads byte_matcher_push(ByteMatcher *matcher, Thread thread);
Threads byte_matcher_read(ByteMatcher *matcher, Threads threads, uint8_t byte);
Threads byte_matcher_read_text(ByteMatcher *matcher, Threads threads, Text text);

/* Finds a thread that is in a frame of this kind, or NULL. A push invalidates the pointer. */
Thread *byte_matcher_find(const ByteMatcher *matcher, Threads threads, FrameKind kind);

void byte_matcher_free(ByteMatcher *matcher);
