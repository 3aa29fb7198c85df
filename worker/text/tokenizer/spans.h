/* A set of a text's bytes, as sorted ranges that neither overlap nor touch. */
#pragma once

#include "common/buffer.h"

typedef struct {
    size_t start;
    size_t end;
} Span;

/* Zeroed, it is empty. */
typedef struct {
    Buffer items; /* Of Span. */
} Spans;

static inline size_t spans_count(const Spans *spans)
{
    return spans->items.size / sizeof(Span);
}

static inline Span spans_at(const Spans *spans, size_t index)
{
    return ((const Span *)spans->items.data)[index];
}

/* The new span must not start before the last one does. */
Status spans_add(Spans *spans, Span span);
void spans_free(Spans *spans);

/*
 * Cuts `span` to its longest start whose bytes are all in the set or all outside it. The result is
 * true if they are in it.
 */
bool spans_cut_to_run(const Spans *spans, Span *span);

/* Whether every byte of `span` is in the set. */
bool spans_cover(const Spans *spans, Span span);
