/* Input: a stop string and a text. It checks NFC against utf8proc's, and streaming against whole.
 */
#include <utf8proc.h>

#include "tests/fuzz/fuzz.h"
#include "worker/text/output/text_stream.h"
#include "worker/text/tokenizer/nfc.h"

static void check_nfc(Text text)
{
    Buffer ours = {0};
    uint8_t *theirs = NULL;
    utf8proc_ssize_t size = utf8proc_map((const uint8_t *)text.data, (utf8proc_ssize_t)text.size,
                                         &theirs, UTF8PROC_STABLE | UTF8PROC_COMPOSE);

    demand((size >= 0) == is_utf8(text));
    if (size >= 0) {
        demand(succeeded(nfc_append(text, &ours)));
        demand(text_equals(text_of_buffer(&ours), (Text){(const char *)theirs, (size_t)size}));
    }
    buffer_free(&ours);
    free(theirs);
}

/* Each byte is a token. */
static void check_streaming(Text text, Text stop, bool as_fallback)
{
    char bytes[256];
    TokenBytes table[256];
    Vocabulary vocabulary = {{table, 256, bytes}, .strips_leading_space = as_fallback};

    for (uint32_t byte = 0; byte < 256; byte++) {
        bytes[byte] = (char)byte;
        table[byte] = (TokenBytes){byte, 1, as_fallback && (byte < ' ' || byte > '~')};
    }

    TextStream stream = {text_decoder_start(&vocabulary, NULL, 0), &stop, 1};
    IdList tokens = {0};
    Buffer joined = {0};
    Buffer whole = {0};

    for (size_t index = 0; index < text.size && !stream.stopped; index++) {
        demand(succeeded(id_list_push(&tokens, (uint8_t)text.data[index])));
        demand(succeeded(text_stream_push(&stream, &tokens.items[index], index + 1 == text.size)));

        Text chunk = text_stream_released(&stream);
        demand(is_utf8(chunk) && succeeded(buffer_append(&joined, chunk.data, chunk.size)));
    }

    /* A stream that stopped may have left half a character undecided, after the stop string. */
    demand(succeeded(decode_tokens(&vocabulary, tokens.items, tokens.count, SPECIAL_SKIP, &whole)));
    const char *found = memmem(whole.data, whole.size, stop.data, stop.size);
    size_t expected = found != NULL ? (size_t)(found - whole.data) : whole.size;
    demand(text_equals(text_of_buffer(&joined), (Text){whole.data, expected}));

    text_stream_free(&stream);
    id_list_free(&tokens);
    buffer_free(&joined);
    buffer_free(&whole);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Text text = {(const char *)data, size};
    Text stop = take_file(&text);

    check_nfc(text);
    if (succeeded(text_stream_check_stops(&stop, 1))) {
        check_streaming(text, stop, false);
        check_streaming(text, stop, true);
    }
    return 0;
}
