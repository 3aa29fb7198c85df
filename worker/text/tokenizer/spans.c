#include "worker/text/tokenizer/spans.h"

#include "common/sizes.h"

Status spans_add(Spans *spans, Span span)
{
    size_t count = spans_count(spans);
    Span *last = count > 0 ? (Span *)spans->items.data + count - 1 : NULL;

    if (last != NULL && span.start <= last->end) {
        last->end = larger(last->end, span.end);
        return success();
    }
    return span.start < span.end ? buffer_append(&spans->items, &span, sizeof span) : success();
}

void spans_free(Spans *spans)
{
    buffer_free(&spans->items);
}

static size_t first_ending_after(const Spans *spans, size_t offset)
{
    size_t low = 0;

    for (size_t high = spans_count(spans); low < high;) {
        size_t middle = low + (high - low) / 2;

        if (spans_at(spans, middle).end <= offset) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

bool spans_cut_to_run(const Spans *spans, Span *span)
{
    size_t index = first_ending_after(spans, span->start);
    if (index == spans_count(spans)) {
        return false;
    }

    Span next = spans_at(spans, index);
    bool is_inside = next.start <= span->start;
    span->end = smaller(span->end, is_inside ? next.end : next.start);
    return is_inside;
}

bool spans_cover(const Spans *spans, Span span)
{
    Span run = span;

    return spans_cut_to_run(spans, &run) && run.end == span.end;
}
