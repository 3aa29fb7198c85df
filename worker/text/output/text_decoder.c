#include "worker/text/output/text_decoder.h"

#include <string.h>

#include "common/cancellation.h"
#include "common/utf8.h"

#define TOKENS_BETWEEN_CHECKS 4096

TextDecoder text_decoder_start(const Vocabulary *vocabulary, const uint32_t *context, size_t count)
{
    TextDecoder decoder = {vocabulary, .strips_space = vocabulary->strips_leading_space};

    for (size_t index = 0; index < count && decoder.strips_space; index++) {
        decoder.strips_space = vocabulary_entry(vocabulary, context[index]).size == 0;
    }
    return decoder;
}

void text_decoder_free(TextDecoder *decoder)
{
    buffer_free(&decoder->held);
}

static Text without_leading_space(const TextDecoder *decoder, Text text)
{
    if (decoder->strips_space && text.size > 0 && text.data[0] == ' ') {
        return (Text){text.data + 1, text.size - 1};
    }
    return text;
}

static Status emit(TextDecoder *decoder, Text characters, Buffer *text)
{
    characters = without_leading_space(decoder, characters);
    decoder->strips_space = false;
    return buffer_append(text, characters.data, characters.size);
}

static bool held_is_valid(const TextDecoder *decoder)
{
    return utf8_valid_prefix(decoder->held.data, decoder->held.size) == decoder->held.size;
}

/* One bad byte turns every byte of its run into U+FFFD, as in the `tokenizers` library. */
static Status release_run(TextDecoder *decoder, Buffer *text)
{
    if (held_is_valid(decoder)) {
        TRY(emit(decoder, text_of_buffer(&decoder->held), text));
    } else {
        for (size_t index = 0; index < decoder->held.size; index++) {
            TRY(emit(decoder, text_of(UTF8_REPLACEMENT), text));
        }
    }

    decoder->held.size = 0;
    decoder->holds_run = false;
    return success();
}

static Status release_characters(TextDecoder *decoder, bool is_final, Buffer *text)
{
    Buffer *held = &decoder->held;
    Text valid = text_of_buffer(held);

    /* Nearly always, all of the held bytes are valid. */
    valid.size = utf8_valid_prefix(valid.data, valid.size);
    TRY(valid.size > 0 ? emit(decoder, valid, text) : success());

    size_t offset = valid.size;
    while (offset < held->size) {
        Utf8Character next = utf8_first(held->data + offset, held->size - offset);
        if (next.kind == UTF8_INCOMPLETE && !is_final) {
            break;
        }

        Text character = {held->data + offset, next.length};
        TRY(emit(decoder, next.kind == UTF8_VALID ? character : text_of(UTF8_REPLACEMENT), text));
        offset += next.length;
    }
    buffer_remove_front(held, offset);
    return success();
}

bool text_decoder_skips(const TextDecoder *decoder, uint32_t token)
{
    return decoder->special_tokens == SPECIAL_SKIP &&
           vocabulary_entry(decoder->vocabulary, token).special_size > 0 &&
           !ids_contain(decoder->markers, decoder->marker_count, token);
}

Status text_decoder_push(TextDecoder *decoder, uint32_t token, Buffer *text)
{
    TokenBytes bytes = vocabulary_entry(decoder->vocabulary, token);
    Text spelling = vocabulary_spelling(decoder->vocabulary, token);

    if (spelling.size == 0 || text_decoder_skips(decoder, token)) {
        return success();
    }

    if (decoder->holds_run && !bytes.is_fallback) {
        TRY(release_run(decoder, text));
    }
    if (!decoder->is_verbatim && ids_contain(decoder->markers, decoder->marker_count, token)) {
        TRY(text_decoder_finish(decoder, text));
        TRY(buffer_append(text, &(char){MARKER_ESCAPE}, 1));
    }
    TRY(buffer_append(&decoder->held, spelling.data, spelling.size));

    decoder->holds_run = bytes.is_fallback;
    return decoder->holds_run ? success() : release_characters(decoder, false, text);
}

Status text_decoder_finish(TextDecoder *decoder, Buffer *text)
{
    return decoder->holds_run ? release_run(decoder, text)
                              : release_characters(decoder, true, text);
}

Text text_decoder_peek(const TextDecoder *decoder)
{
    return held_is_valid(decoder) ? without_leading_space(decoder, text_of_buffer(&decoder->held))
                                  : text_of("");
}

Status decode_tokens(const Vocabulary *vocabulary, const uint32_t *tokens, size_t count,
                     SpecialTokens special_tokens, Buffer *text)
{
    TextDecoder decoder = text_decoder_start(vocabulary, NULL, 0);
    Status status = buffer_append(text, "", 0);

    decoder.special_tokens = special_tokens;
    for (size_t index = 0; index < count && !failed(status); index++) {
        status = text_decoder_push(&decoder, tokens[index], text);
        if (index % TOKENS_BETWEEN_CHECKS == TOKENS_BETWEEN_CHECKS - 1 && !failed(status)) {
            status = cancellation_check();
        }
    }
    if (!failed(status)) {
        status = text_decoder_finish(&decoder, text);
    }
    text_decoder_free(&decoder);
    return status;
}
