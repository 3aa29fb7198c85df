/*
 * Input: a tokenizer.json, and a text to encode and decode with it. The same input is also tried as
 * an adapter's files, in the order of TextFile, and a text.
 */
#include "tests/fuzz/fuzz.h"
#include "worker/text/chat/text_format.h"
#include "worker/text/output/text_decoder.h"

static void check_decoding(const Vocabulary *vocabulary, IdList *tokens)
{
    Buffer decoded = {0};

    demand(
        succeeded(decode_tokens(vocabulary, tokens->items, tokens->count, SPECIAL_KEEP, &decoded)));
    demand(is_utf8(text_of_buffer(&decoded)));
    buffer_free(&decoded);
}

static void try_as_model(Text input)
{
    json_t *object = NULL;
    Tokenizer *tokenizer = NULL;
    IdList tokens = {0};

    if (succeeded(json_parse_object(take_file(&input), 0, &object))) {
        succeeded(tokenizer_parse(object, &(TokenizerConfig){0}, &tokenizer));
        json_decref(object);
    }
    if (tokenizer != NULL &&
        succeeded(tokenizer_encode(tokenizer, input, (EncodingOptions){true}, &tokens))) {
        check_decoding(tokenizer_vocabulary(tokenizer), &tokens);
    }
    id_list_free(&tokens);
    tokenizer_destroy(tokenizer);
}

static void try_as_adapter(TextFormat *model, Text input)
{
    TextFiles files = {0};
    TextFormat *format = NULL;
    IdList tokens = {0};
    Text rest = input;

    for (TextFile file = 0; file < TEXT_FILE_COUNT; file++) {
        Text contents = take_file(&rest);
        if (contents.size > 0) {
            succeeded(text_files_put(&files, text_of(text_file_name(file)), contents));
        }
    }

    if (succeeded(text_format_of_adapter(model, &files, &format)) &&
        succeeded(text_format_encode(format, rest, true, &tokens))) {
        check_decoding(text_format_vocabulary(format), &tokens);
    }
    id_list_free(&tokens);
    text_format_release(format);
    text_files_free(&files);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static TextFormat *model = NULL;
    Text input = {(const char *)data, size};

    if (model == NULL) {
        demand(succeeded(text_format_of_model(FIXTURES "/llama/model", text_of(""), &model)));
    }
    try_as_model(input);
    try_as_adapter(model, input);
    return 0;
}
