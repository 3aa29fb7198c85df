/*
 * The state of one rendering: its memory, its limits and its first failure.
 *
 * Memory lasts until the rendering ends, so nobody frees a value. After a failure every function
 * does nothing and gives an empty result, so callers check only where they would loop.
 */
#pragma once

#include "common/buffer.h"
#include "common/sizes.h"
#include "worker/text/tokenizer/spans.h"

/* A rendering's budget of work, which every step and every byte made or scanned is charged to. */
#define TEMPLATE_ALLOWANCE (256 * MEBIBYTE)

enum {
    /* How deeply tags and brackets may nest. Each level takes a dozen calls to parse. */
    MAX_SYNTAX_DEPTH = 128,

    /*
     * How deeply statements, expressions and values may nest, counted through all macro calls. A
     * level takes up to 300 bytes of stack, or 700 under ASan, and a server's thread has 1 MiB.
     */
    MAX_RENDERING_DEPTH = 768,

    /* A running builtin or generator counts as this many levels. */
    BUILTIN_DEPTH = 4,

    STEP_COST = 16,
};

typedef struct Allocation Allocation;

typedef struct {
    Status status;
    size_t line;
    size_t depth;
    size_t max_depth;
    size_t spent;
    Allocation *newest;

    /* A tsearch tree of the addresses that are trusted, and its latest entry: see writing.h. */
    void *trusted;
    Span *newest_trusted;

    const struct json_t *long_numbers; /* See long_numbers.h. It may be NULL. */
} Jinja;

void jinja_begin(Jinja *jinja);
Status jinja_end(Jinja *jinja);

static inline bool is_running(const Jinja *jinja)
{
    return !failed(jinja->status);
}

/* Records a failure at the current line, unless there was one already. */
void stop_rendering(Jinja *jinja, StatusCode code, const char *message);
void run_out_of_memory(Jinja *jinja);

/*
 * `spend` charges work to TEMPLATE_ALLOWANCE, and `descend` enters a level of nesting. They return
 * false if the rendering has failed. Call `ascend` only after a `descend` that returned true.
 */
bool spend(Jinja *jinja, size_t cost);
bool spend_each(Jinja *jinja, size_t count, size_t cost);
bool descend(Jinja *jinja);
void ascend(Jinja *jinja);

/* Like `descend` and `ascend`, for a step that takes as much stack as several levels. */
bool descend_by(Jinja *jinja, size_t levels);
void ascend_by(Jinja *jinja, size_t levels);

/* Returns zeroed memory that lasts until jinja_end, or NULL if the rendering has failed. */
void *reserve(Jinja *jinja, size_t size);

void append_bytes(Jinja *jinja, Buffer *buffer, Text bytes);
