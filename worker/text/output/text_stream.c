#include "worker/text/output/text_stream.h"

#include <string.h>

#include "common/sizes.h"
#include "common/utf8.h"

Status text_stream_check_stops(const Text *stops, size_t count)
{
    if (count > MAX_STOP_STRINGS) {
        return failure(STATUS_INVALID_ARGUMENT, "%zu stop strings is over the limit of %d", count,
                       MAX_STOP_STRINGS);
    }

    for (size_t index = 0; index < count; index++) {
        Text stop = stops[index];
        if (stop.size == 0 || stop.size > MAX_STOP_SIZE ||
            utf8_valid_prefix(stop.data, stop.size) < stop.size) {
            return failure(STATUS_INVALID_ARGUMENT,
                           "stop string %zu must be 1 to %d bytes of valid UTF-8", index,
                           MAX_STOP_SIZE);
        }
    }
    return success();
}

typedef struct {
    size_t start;
    size_t end;
    Text stop;
} Span;

/* Finds the earliest stop string, or the shorter of two that start together. False if none. */
static bool find_stop(const TextStream *stream, Text text, Span *earliest)
{
    *earliest = (Span){SIZE_MAX, SIZE_MAX};

    for (size_t index = 0; index < stream->stop_count; index++) {
        Text stop = stream->stops[index];
        size_t from = larger(stream->ignored_size + 1, stop.size) - stop.size;
        Text rest = text_after(text, smaller(from, text.size));
        const char *found = memmem(rest.data, rest.size, stop.data, stop.size);
        if (found == NULL) {
            continue;
        }

        size_t start = (size_t)(found - text.data);
        if (start < earliest->start ||
            (start == earliest->start && start + stop.size < earliest->end)) {
            *earliest = (Span){start, start + stop.size, stop};
        }
    }
    return earliest->start != SIZE_MAX;
}

/* Returns the size of the longest suffix of `text` that a stop string starts with. */
static size_t unsettled_size(const TextStream *stream, Text text)
{
    size_t longest = 0;

    for (size_t index = 0; index < stream->stop_count; index++) {
        Text stop = stream->stops[index];
        for (size_t size = smaller(stop.size - 1, text.size); size > longest; size--) {
            if (memcmp(text.data + text.size - size, stop.data, size) == 0) {
                longest = size;
            }
        }
    }
    return longest;
}

static bool is_in_a_stop(const TextStream *stream, Text spelling)
{
    for (size_t index = 0; index < stream->stop_count; index++) {
        Text stop = stream->stops[index];
        if (memmem(stop.data, stop.size, spelling.data, spelling.size) != NULL) {
            return true;
        }
    }
    return false;
}

void text_stream_follow(TextStream *stream, const ReplySyntax *syntax)
{
    const Reasoning *reasoning = &syntax->reasoning;

    stream->decoder.markers = syntax->markers;
    stream->decoder.marker_count = syntax->marker_count;
    stream->decoder.is_verbatim = syntax->is_verbatim;

    if (stream->stop_count > 0 && reasoning->format != NULL &&
        !is_in_a_stop(stream, marker_at(text_of(reasoning->format->start))) &&
        !is_in_a_stop(stream, text_of(reasoning->format->end))) {
        stream->reasoning = reasoning;
        stream->channels = reasoning_has_channels(reasoning) ? &syntax->channels : NULL;
    }
}

/* Sets the `is_hidden` flags of the text that was appended since the last call. */
static Status mark_new_text(TextStream *stream, bool is_hidden)
{
    while (stream->is_hidden.size < stream->text.size) {
        TRY(buffer_append(&stream->is_hidden, &(char){(char)is_hidden}, 1));
    }
    return success();
}

static Status add_token(TextStream *stream, uint32_t token)
{
    Text spelling = vocabulary_spelling(stream->decoder.vocabulary, token);

    if (!text_decoder_skips(&stream->decoder, token) || !is_in_a_stop(stream, spelling)) {
        return text_decoder_push(&stream->decoder, token, &stream->text);
    }

    /* Bytes that the decoder holds came before this token. */
    TRY(text_decoder_finish(&stream->decoder, &stream->text));
    TRY(mark_new_text(stream, false));
    TRY(buffer_append(&stream->text, spelling.data, spelling.size));
    return mark_new_text(stream, true);
}

/* Moves the first `size` bytes of the text, less the hidden ones, to what is released. */
static Status release(TextStream *stream, size_t size)
{
    for (size_t offset = 0; offset < size; offset++) {
        if (!stream->is_hidden.data[offset]) {
            TRY(buffer_append(&stream->released, &stream->text.data[offset], 1));
        }
    }

    buffer_remove_front(&stream->text, size);
    buffer_remove_front(&stream->is_hidden, size);
    stream->ignored_size -= smaller(size, stream->ignored_size);
    return success();
}

static Status stop_at(TextStream *stream, Span stop)
{
    stream->stopped = true;
    stream->met_stop = stop.stop;

    TRY(mark_new_text(stream, false));
    TRY(release(stream, stop.start));
    return buffer_append(&stream->released, stream->text.data,
                         stream->includes_stop ? stop.end - stop.start : 0);
}

static bool is_before_answer(const TextStream *stream)
{
    return stream->reasoning != NULL && stream->stage != IN_ANSWER;
}

/* Takes the text of the current stage, and the markup that ends it. Returns the text's size. */
static size_t take_stage(const TextStream *stream, ReasoningStage *stage, Cursor *cursor)
{
    size_t size = 0;

    while (cursor->rest.size > 0 &&
           !(stream->channels != NULL
                 ? channels_advance(stream->channels, stage, cursor, &(Text){0})
                 : reasoning_advance(stream->reasoning, stage, cursor)) &&
           !cursor->must_wait) {
        cursor_take_byte(cursor);
        size++;
    }
    return size;
}

/*
 * Releases all that is sure to come before the text in which a stop string may lie. Sets `size` to
 * how much of the rest is that text: Harmony's markup may follow it.
 */
static Status release_to_answer(TextStream *stream, bool is_last, size_t *size)
{
    TRY(mark_new_text(stream, false));
    while (is_before_answer(stream) || stream->channels != NULL) {
        Cursor cursor = {text_of_buffer(&stream->text), is_last};
        ReasoningStage stage = stream->stage;
        Text text = {cursor.rest.data, take_stage(stream, &stage, &cursor)};
        bool goes_on = cursor.must_wait || text.size == stream->text.size;

        if (!is_before_answer(stream) &&
            (goes_on || (!stream->ignores_stops && find_stop(stream, text, &(Span){0})))) {
            *size = text.size;
            return success();
        }
        stream->stage = stage;
        TRY(release(stream, stream->text.size - cursor.rest.size));
        if (goes_on) {
            break;
        }
    }
    *size = is_before_answer(stream) ? 0 : stream->text.size;
    return success();
}

Status text_stream_push(TextStream *stream, const uint32_t *token, bool is_last)
{
    Buffer *text = &stream->text;
    Span stop;

    stream->released.size = 0;
    if (token != NULL) {
        TRY(add_token(stream, *token));
    }
    if (is_last) {
        TRY(text_decoder_finish(&stream->decoder, text));
    }

    size_t size = 0;
    TRY(release_to_answer(stream, is_last, &size));

    /* The decoder may be holding a stop string back: in Llama 2, a newline is a fallback token. */
    size_t decoded = text->size;
    Text held = text_decoder_peek(&stream->decoder);
    TRY(buffer_append(text, held.data, held.size));

    Text answer = {text_of_buffer(text).data, size < decoded ? size : text->size};
    if (stream->ignores_stops) {
        stream->ignored_size = larger(stream->ignored_size, text->size);
    } else if (!is_before_answer(stream) && find_stop(stream, answer, &stop)) {
        return stop_at(stream, stop);
    }

    text->size = decoded;
    answer.size = size;
    return release(stream, size - (is_last ? 0 : unsettled_size(stream, answer)));
}

Text text_stream_released(const TextStream *stream)
{
    return text_of_buffer(&stream->released);
}

void text_stream_free(TextStream *stream)
{
    text_decoder_free(&stream->decoder);
    buffer_free(&stream->text);
    buffer_free(&stream->is_hidden);
    buffer_free(&stream->released);
}
