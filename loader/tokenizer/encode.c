/* Takes a text through the stages. */
#include "common/utf8.h"
#include "loader/tokenizer/state.h"

typedef struct {
    const Tokenizer *tokenizer;
    IdList *tokens;
    Buffer normalized;
    BpeScratch scratch;
} Encoding;

static Status encode_word(void *context, Piece word)
{
    Encoding *encoding = context;

    return bpe_encode(&encoding->tokenizer->bpe, word.text, &encoding->scratch, encoding->tokens);
}

static Status encode_normalized(void *context, Piece piece)
{
    Encoding *encoding = context;

    return pretokenizer_run(&encoding->tokenizer->pretokenizer, piece,
                            (PieceSink){encode_word, encoding});
}

static Status encode_raw(void *context, Piece piece)
{
    Encoding *encoding = context;
    const Tokenizer *tokenizer = encoding->tokenizer;

    TRY(normalizer_run(&tokenizer->normalizer, piece.text, &encoding->normalized));
    piece.text = text_of_buffer(&encoding->normalized);

    return added_tokens_split(&tokenizer->normalized_tokens, piece, encoding->tokens,
                              (PieceSink){encode_normalized, encoding});
}

Status tokenizer_encode(const Tokenizer *tokenizer, Text text, bool with_template, IdList *tokens)
{
    if (text.size > MAX_TEXT_SIZE) {
        return failure(STATUS_RESOURCE_EXHAUSTED, "%zu bytes of text is over the limit of %zu MiB",
                       text.size, MAX_TEXT_SIZE / MEBIBYTE);
    }
    size_t valid = utf8_valid_prefix(text.data, text.size);
    if (valid < text.size) {
        return failure(STATUS_INVALID_ARGUMENT, "the text is not valid UTF-8 at byte %zu", valid);
    }

    const Template *template = with_template ? &tokenizer->template : &(Template){0};
    TRY(id_list_extend(tokens, template->before.items, template->before.count));

    Encoding encoding = {.tokenizer = tokenizer, .tokens = tokens};
    Status status = added_tokens_split(&tokenizer->raw_tokens, (Piece){text, true}, tokens,
                                       (PieceSink){encode_raw, &encoding});
    buffer_free(&encoding.normalized);
    bpe_scratch_free(&encoding.scratch);
    TRY(status);

    return id_list_extend(tokens, template->after.items, template->after.count);
}
