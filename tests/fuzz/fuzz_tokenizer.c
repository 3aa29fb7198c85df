/* Input: a tokenizer.json, and a text to encode and decode with it. */
#include "loader/tokenizer/tokenizer.h"
#include "tests/fuzz/fuzz.h"
#include "worker/text/text_decoder.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Text input = {(const char *)data, size};
    json_t *object = NULL;
    Tokenizer *tokenizer = NULL;
    IdList tokens = {0};
    Buffer decoded = {0};

    if (succeeded(json_parse_object(take_file(&input), 0, &object))) {
        succeeded(tokenizer_parse(object, &tokenizer));
        json_decref(object);
    }
    if (tokenizer != NULL && succeeded(tokenizer_encode(tokenizer, input, true, &tokens))) {
        const Vocabulary *vocabulary = tokenizer_vocabulary(tokenizer);
        demand(succeeded(
            decode_tokens(vocabulary, tokens.items, tokens.count, SPECIAL_SKIP, &decoded)));
        demand(is_utf8(text_of_buffer(&decoded)));
    }

    buffer_free(&decoded);
    id_list_free(&tokens);
    tokenizer_destroy(tokenizer);
    return 0;
}
