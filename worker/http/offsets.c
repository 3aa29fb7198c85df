#include "worker/http/offsets.h"

#include <string.h>

#include "common/characters.h"
#include "common/sizes.h"
#include "common/utf8.h"

/* Whether `byte` belongs to the character that `start` begins and does not complete. */
static bool continues(Text start, char byte)
{
    char joined[4];

    memcpy(joined, start.data, start.size);
    joined[start.size] = byte;
    return utf8_first(joined, start.size + 1).length > start.size;
}

/*
 * A run's tokens have so far been given one character for each byte, which is right if the run is
 * not valid. If it is, and `text` is what it became, this gives them the characters of that.
 */
static void place_run(TokenOffsets *offsets, size_t run_size, Text text)
{
    size_t stripped = run_size - text.size; /* A space at the start of the whole text. */
    size_t characters = offsets->characters;
    size_t passed = 0;

    for (size_t index = offsets->list.count - offsets->run_tokens; index < offsets->list.count;
         index++) {
        size_t byte = offsets->list.items[index] - offsets->characters;

        while (passed < text.size) {
            size_t end = passed + utf8_first(text.data + passed, text.size - passed).length;
            if (stripped + end > byte) {
                break;
            }
            passed = end;
            characters++;
        }
        offsets->list.items[index] = (uint32_t)characters;
    }
}

Status offsets_finish(TokenOffsets *offsets)
{
    Text held = text_of_buffer(&offsets->decoder.held);
    bool is_valid_run =
        offsets->decoder.holds_run && utf8_valid_prefix(held.data, held.size) == held.size;
    Buffer text = {0};

    Status status = text_decoder_finish(&offsets->decoder, &text);
    if (!failed(status) && is_valid_run) {
        place_run(offsets, held.size, text_of_buffer(&text));
    }
    offsets->characters += count_characters(text_of_buffer(&text));
    offsets->run_tokens = 0;
    buffer_free(&text);
    return status;
}

/* Whether what the decoder holds is over, now that this token follows. */
static bool ends_held_bytes(const TextDecoder *decoder, uint32_t token)
{
    TokenBytes entry = vocabulary_entry(decoder->vocabulary, token);
    bool is_shown =
        entry.size > 0 || (entry.special_size > 0 && decoder->special_tokens == SPECIAL_KEEP);

    if (decoder->held.size == 0 || !is_shown) {
        return false;
    }
    return decoder->holds_run ? !entry.is_fallback
                              : !continues(text_of_buffer(&decoder->held),
                                           vocabulary_spelling(decoder->vocabulary, token).data[0]);
}

Status offsets_push(TokenOffsets *offsets, uint32_t token)
{
    TextDecoder *decoder = &offsets->decoder;
    Buffer text = {0};

    if (ends_held_bytes(decoder, token)) {
        TRY(offsets_finish(offsets));
    }
    size_t offset = offsets->characters + (decoder->holds_run ? decoder->held.size : 0);
    TRY(id_list_push(&offsets->list, (uint32_t)offset));

    Status status = text_decoder_push(decoder, token, &text);
    offsets->characters += count_characters(text_of_buffer(&text));
    offsets->run_tokens += decoder->holds_run;
    buffer_free(&text);
    return status;
}

void offsets_remove_front(TokenOffsets *offsets, size_t count)
{
    IdList *list = &offsets->list;

    if (count > 0) {
        list->count -= count;
        memmove(list->items, list->items + count, list->count * sizeof *list->items);
    }
}

void offsets_free(TokenOffsets *offsets)
{
    text_decoder_free(&offsets->decoder);
    id_list_free(&offsets->list);
}

Status offsets_in_decoding(const Vocabulary *vocabulary, const uint32_t *tokens, size_t count,
                           IdList *list)
{
    TokenOffsets offsets = {text_decoder_start(vocabulary, NULL, 0)};
    Status status = success();

    offsets.decoder.special_tokens = SPECIAL_KEEP;
    for (size_t index = 0; index < count && !failed(status); index++) {
        status = offsets_push(&offsets, tokens[index]);
    }
    if (!failed(status)) {
        status = offsets_finish(&offsets);
    }

    text_decoder_free(&offsets.decoder);
    *list = offsets.list;
    return status;
}

/*
 * How many bytes at the start of `rest` a token stands for. The tokenizer may have added what the
 * text lacks: a special token such as BOS, or a space before a word.
 */
static size_t bytes_covered(const Vocabulary *vocabulary, uint32_t token, Text rest)
{
    Text bytes = vocabulary_spelling(vocabulary, token);

    if (rest.size >= bytes.size && memcmp(rest.data, bytes.data, bytes.size) == 0) {
        return bytes.size;
    }
    if (vocabulary_entry(vocabulary, token).special_size > 0) {
        return 0;
    }
    return smaller(bytes.size - (bytes.data[0] == ' '), rest.size);
}

Status offsets_in_source(const Vocabulary *vocabulary, const uint32_t *tokens, size_t count,
                         Text source, IdList *list)
{
    size_t begun = 0; /* The characters whose first byte has been passed. */

    for (size_t index = 0; index < count; index++) {
        size_t covered = bytes_covered(vocabulary, tokens[index], source);
        bool is_in_character =
            source.size > 0 && utf8_first(source.data, source.size).kind != UTF8_VALID;

        TRY(id_list_push(list, (uint32_t)(begun - is_in_character)));
        begun += count_characters((Text){source.data, covered});
        source = text_after(source, covered);
    }
    return success();
}
