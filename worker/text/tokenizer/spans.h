/* A set of a text's bytes, as sorted ranges that neither overlap nor touch. */
#pragma once

#include "common/buffer.h"

typedef struct {
    size_t start;
    size_t end;
} Span;

/* A zeroed Spans is empty. */
typedef struct {
    Buffer items; /* Holds Span structs. */
} Spans;

static inline size_t spans_count(const Spans *spans)
{
    return spans->items.size / sizeof(Span);
}

static inline Span spans_at(const Spans *spans, size_t index)
{
    return ((const Span *)spans->items.data)[index];
}

/* Adds a span to the set. The span must not start before the last one does. */
Status spans_add(Spans *spans, Span span);
void spans_free(Spans *spans);

/*
 * Shortens `span` to its longest prefix that is all inside the set or all outside it. Returns true
 * if that prefix is inside.
 */
bool spans_cut_to_run(const Spans *spans, Span *span);

/* Whether every byte of `span` is in the set. */
bool spans_cover(const Spans *spans, Span span);
