#include "worker/text/jinja/writing.h"

#include <search.h>
#include <string.h>

/* What tsearch allocates for each entry. */
#define TREE_NODE_COST 32

void writing_free(Writing *writing)
{
    buffer_free(&writing->text);
    spans_free(&writing->trusted);
}

Status writing_add(Writing *writing, Text text, bool is_trusted)
{
    size_t start = writing->text.size;

    TRY(buffer_append(&writing->text, text.data, text.size));
    return is_trusted ? spans_add(&writing->trusted, (Span){start, writing->text.size}) : success();
}

Status writing_add_writing(Writing *writing, const Writing *other)
{
    size_t start = writing->text.size;

    TRY(writing_add(writing, text_of_buffer(&other->text), false));
    for (size_t index = 0; index < spans_count(&other->trusted); index++) {
        Span span = spans_at(&other->trusted, index);

        TRY(spans_add(&writing->trusted, (Span){start + span.start, start + span.end}));
    }
    return success();
}

static Span addresses_of(Text text)
{
    return (Span){(uintptr_t)text.data, (uintptr_t)text.data + text.size};
}

/* Spans that overlap compare as equal. */
static int compare_spans(const void *first, const void *second)
{
    const Span *left = first;
    const Span *right = second;

    return left->end <= right->start ? -1 : right->end <= left->start;
}

void trust_text(Jinja *jinja, Text text)
{
    Span *newest = jinja->newest_trusted;

    if (text.size == 0) {
        return;
    }
    if (newest != NULL && newest->end == addresses_of(text).start) {
        newest->end += text.size;
        return;
    }

    /* The spare bytes pay for the tree's node. */
    newest = jinja->newest_trusted = reserve(jinja, sizeof *newest + TREE_NODE_COST);
    if (newest != NULL) {
        *newest = addresses_of(text);
        if (tsearch(newest, &jinja->trusted, compare_spans) == NULL) {
            run_out_of_memory(jinja);
        }
    }
}

/* Returns any trusted span that overlaps `addresses`, or NULL. */
static const Span *find_trusted(const Jinja *jinja, Span addresses)
{
    const Span *const *node = tfind(&addresses, &jinja->trusted, compare_spans);

    return node != NULL ? *node : NULL;
}

Text take_run(const Jinja *jinja, Text *text, bool *is_trusted)
{
    Span run = addresses_of(*text);
    const Span *found = find_trusted(jinja, run);

    while (found != NULL && found->start > run.start) {
        run.end = found->start;
        found = find_trusted(jinja, run);
    }

    Text taken = {text->data, (found != NULL ? smaller(found->end, run.end) : run.end) - run.start};
    *is_trusted = found != NULL;
    *text = text_after(*text, taken.size);
    return taken;
}

void copy_text(Jinja *jinja, char *copy, Text text)
{
    memcpy(copy, text.data, text.size);

    for (bool is_trusted = false; text.size > 0 && is_running(jinja);) {
        Text run = take_run(jinja, &text, &is_trusted);

        trust_text(jinja, (Text){copy, is_trusted ? run.size : 0});
        copy += run.size;
    }
}

static void trust_from(Jinja *jinja, Writing *writing, size_t start)
{
    if (failed(spans_add(&writing->trusted, (Span){start, writing->text.size}))) {
        run_out_of_memory(jinja);
    }
}

void append_own(Jinja *jinja, Writing *writing, Text text)
{
    size_t start = writing->text.size;

    append_bytes(jinja, &writing->text, text);
    trust_from(jinja, writing, start);
}

void append_string(Jinja *jinja, Writing *writing, const char *string)
{
    append_own(jinja, writing, text_of(string));
}

void append_text(Jinja *jinja, Writing *writing, Text text)
{
    for (bool is_trusted = false; text.size > 0 && is_running(jinja);) {
        Text run = take_run(jinja, &text, &is_trusted);

        if (is_trusted) {
            append_own(jinja, writing, run);
        } else {
            append_bytes(jinja, &writing->text, run);
        }
    }
}

static void append_copies(Jinja *jinja, Buffer *buffer, Text text, size_t count)
{
    if (failed(buffer_reserve(buffer, count * text.size))) {
        run_out_of_memory(jinja);
        return;
    }

    for (; count > 0; count--) {
        memcpy(buffer->data + buffer->size, text.data, text.size);
        buffer->size += text.size;
    }
    buffer->data[buffer->size] = '\0';
}

void append_repeated(Jinja *jinja, Writing *writing, Text text, int64_t count)
{
    size_t start = writing->text.size;
    bool is_trusted = false;

    if (count <= 0 || text.size == 0 || !spend_each(jinja, (size_t)count, text.size)) {
        return;
    }
    if (take_run(jinja, &(Text){text.data, text.size}, &is_trusted).size < text.size) {
        for (; count > 0 && is_running(jinja); count--) {
            append_text(jinja, writing, text);
        }
        return;
    }

    append_copies(jinja, &writing->text, text, (size_t)count);
    if (is_trusted) {
        trust_from(jinja, writing, start);
    }
}
