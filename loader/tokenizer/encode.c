/* Takes a text through the stages. */
#include "common/utf8.h"
#include "loader/tokenizer/state.h"

/* Reading the clock would take a good part of a short word's time. */
enum {
    WORDS_BETWEEN_CHECKS = 64,
    LONG_WORD_SIZE = 256,
};

typedef struct {
    const Tokenizer *tokenizer;
    IdList *tokens;
    size_t most;
    size_t word_count;
    Buffer normalized;
    BpeScratch scratch;
} Encoding;

static Status check_room(const Encoding *encoding, size_t coming)
{
    if (encoding->tokens->count + coming > encoding->most) {
        return failure(STATUS_OUT_OF_RANGE, "the text has more than %zu tokens", encoding->most);
    }
    return success();
}

static Status add_token(void *context, uint32_t token)
{
    Encoding *encoding = context;

    TRY(check_room(encoding, 1));
    return id_list_push(encoding->tokens, token);
}

static Status encode_word(void *context, Piece word)
{
    Encoding *encoding = context;

    if (++encoding->word_count % WORDS_BETWEEN_CHECKS == 0 || word.text.size > LONG_WORD_SIZE) {
        TRY(cancellation_check());
    }
    TRY(bpe_encode(&encoding->tokenizer->bpe, word.text, &encoding->scratch, encoding->tokens));
    return check_room(encoding, 0);
}

static Status encode_normalized(void *context, Piece piece)
{
    Encoding *encoding = context;

    /* Counting as it goes would not do: the whole piece may be one word. */
    if (encoding->most != SIZE_MAX) {
        TRY(check_room(encoding, token_bound_of(&encoding->tokenizer->bound, piece.text)));
    }
    return pretokenizer_run(&encoding->tokenizer->pretokenizer, piece,
                            (PieceSink){encode_word, encoding});
}

static Status encode_raw(void *context, Piece piece)
{
    Encoding *encoding = context;
    const Tokenizer *tokenizer = encoding->tokenizer;

    TRY(normalizer_run(&tokenizer->normalizer, piece.text, &encoding->normalized));
    piece.text = text_of_buffer(&encoding->normalized);

    return added_tokens_split(&tokenizer->normalized_tokens, piece, add_token,
                              (PieceSink){encode_normalized, encoding});
}

Status tokenizer_encode(const Tokenizer *tokenizer, Text text, bool with_template, IdList *tokens)
{
    return tokenizer_encode_within(tokenizer, text, with_template, SIZE_MAX, tokens);
}

Status tokenizer_encode_within(const Tokenizer *tokenizer, Text text, bool with_template,
                               size_t most, IdList *tokens)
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

    Encoding encoding = {.tokenizer = tokenizer, .tokens = tokens, .most = most};
    Status status = added_tokens_split(&tokenizer->raw_tokens, (Piece){text, true}, add_token,
                                       (PieceSink){encode_raw, &encoding});
    buffer_free(&encoding.normalized);
    bpe_scratch_free(&encoding.scratch);
    TRY(status);

    TRY(check_room(&encoding, template->after.count));
    return id_list_extend(tokens, template->after.items, template->after.count);
}
