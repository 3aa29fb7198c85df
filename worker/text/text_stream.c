#include "worker/text/text_stream.h"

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

/* Where the earliest stop string starts; the text's size if there is none. */
static size_t find_stop(const TextStream *stream, Text text)
{
    size_t earliest = text.size;

    for (size_t index = 0; index < stream->stop_count; index++) {
        Text stop = stream->stops[index];
        const char *found = memmem(text.data, text.size, stop.data, stop.size);
        if (found != NULL) {
            earliest = smaller(earliest, (size_t)(found - text.data));
        }
    }
    return earliest;
}

/* The size of the longest end of `text` that a stop string starts with. */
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

Status text_stream_push(TextStream *stream, const uint32_t *token, bool is_last)
{
    Buffer *text = &stream->text;

    buffer_remove_front(text, stream->ready);
    stream->ready = 0;

    if (token != NULL) {
        TRY(text_decoder_push(&stream->decoder, *token, text));
    }
    if (is_last) {
        TRY(text_decoder_finish(&stream->decoder, text));
    }

    /* The decoder may be holding a stop string back: in Llama 2, a newline is a fallback token. */
    size_t decoded = text->size;
    Text held = text_decoder_peek(&stream->decoder);
    TRY(buffer_append(text, held.data, held.size));

    stream->ready = find_stop(stream, text_of_buffer(text));
    stream->stopped = stream->ready < text->size;

    if (!stream->stopped) {
        text->size = decoded;
        stream->ready = decoded - (is_last ? 0 : unsettled_size(stream, text_of_buffer(text)));
    }
    return success();
}

Text text_stream_released(const TextStream *stream)
{
    return (Text){text_of_buffer(&stream->text).data, stream->ready};
}

void text_stream_free(TextStream *stream)
{
    text_decoder_free(&stream->decoder);
    buffer_free(&stream->text);
}
