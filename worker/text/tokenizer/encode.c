/* Encodes a text by passing it through each of the tokenizer's stages. */
#include "common/utf8.h"
#include "worker/text/tokenizer/state.h"

/*
 * Cancellation is not checked at every word, since reading the clock is slow beside a short word.
 */
enum {
    WORDS_BETWEEN_CHECKS = 64,
    LONG_WORD_SIZE = 256,
};

typedef struct {
    const Tokenizer *tokenizer;
    Text text;
    EncodingOptions options;
    IdList *tokens;
    size_t word_count;
    bool has_left_text; /* Whether a special token's spelling has stayed text for lack of trust. */

    Buffer normalized; /* The normalized text of the current piece. */
    Spans normalized_trusted;
    BpeScratch scratch;
} Encoding;

static Status check_room(const Encoding *encoding, size_t coming)
{
    size_t most = encoding->options.limits.most;

    if (most > 0 && encoding->tokens->count + coming > most) {
        return failure(STATUS_OUT_OF_RANGE, "the text has more than %zu tokens", most);
    }
    return success();
}

/* Keeps only the last `limits.last` tokens. Waiting for twice that many moves each at most once. */
static void drop_unneeded_tokens(const Encoding *encoding)
{
    IdList *tokens = encoding->tokens;
    size_t last = encoding->options.limits.last;

    if (last > 0 && tokens->count / 2 >= last) {
        memcpy(tokens->items, tokens->items + tokens->count - last, last * sizeof *tokens->items);
        tokens->count = last;
    }
}

static Status add_token(void *context, uint32_t token)
{
    Encoding *encoding = context;

    drop_unneeded_tokens(encoding);
    TRY(check_room(encoding, 1));
    return id_list_push(encoding->tokens, token);
}

static Status encode_word(void *context, Piece word)
{
    Encoding *encoding = context;
    const Tokenizer *tokenizer = encoding->tokenizer;

    if (++encoding->word_count % WORDS_BETWEEN_CHECKS == 0 || word.text.size > LONG_WORD_SIZE) {
        TRY(cancellation_check());
    }
    drop_unneeded_tokens(encoding);
    TRY(bpe_encode(&tokenizer->bpe, word.text,
                   encoding->has_left_text ? &tokenizer->vocabulary : NULL, &encoding->scratch,
                   encoding->tokens));
    return check_room(encoding, 0);
}

static Status encode_normalized(void *context, Piece piece)
{
    Encoding *encoding = context;

    /* Check the limit in advance, since the whole piece may be one word that is slow to merge. */
    if (encoding->options.limits.most > 0) {
        TRY(check_room(encoding, token_bound_of(&encoding->tokenizer->bound, piece.text)));
    }
    return pretokenizer_run(&encoding->tokenizer->pretokenizer, piece,
                            (PieceSink){encode_word, encoding});
}

/* Normalizes a piece's trusted and untrusted runs one by one, to learn where each ends up. */
static Status normalize_with_trust(Encoding *encoding, Text piece)
{
    Buffer *normalized = &encoding->normalized;
    size_t start = (size_t)(piece.data - encoding->text.data);
    size_t end = start + piece.size;

    encoding->normalized_trusted.items.size = 0;
    for (Span run = {start, end}; run.start < end; run = (Span){run.end, end}) {
        bool is_trusted = spans_cut_to_run(encoding->options.trusted, &run);
        Text text = {encoding->text.data + run.start, run.end - run.start};
        size_t offset = normalized->size;

        TRY(normalizer_run(&encoding->tokenizer->normalizer, text, run.start == start, normalized));
        if (is_trusted) {
            TRY(spans_add(&encoding->normalized_trusted, (Span){offset, normalized->size}));
        }
    }
    return success();
}

static Status encode_raw(void *context, Piece piece)
{
    Encoding *encoding = context;
    const Tokenizer *tokenizer = encoding->tokenizer;
    Trust trust = {NULL, &encoding->has_left_text};

    encoding->normalized.size = 0;
    if (encoding->options.trusted != NULL && tokenizer->normalized_tokens.needs_trust) {
        TRY(normalize_with_trust(encoding, piece.text));
        piece.text = text_of_buffer(&encoding->normalized);
        trust.trusted = &encoding->normalized_trusted;
    } else if (tokenizer->normalizer.count > 0) {
        TRY(normalizer_run(&tokenizer->normalizer, piece.text, true, &encoding->normalized));
        piece.text = text_of_buffer(&encoding->normalized);
    }
    return added_tokens_split(&tokenizer->normalized_tokens, piece, trust, add_token,
                              (PieceSink){encode_normalized, encoding});
}

Status tokenizer_encode(const Tokenizer *tokenizer, Text text, EncodingOptions options,
                        IdList *tokens)
{
    if (text.size > MAX_TEXT_SIZE) {
        return failure(STATUS_RESOURCE_EXHAUSTED, "%zu bytes of text is over the limit of %zu MiB",
                       text.size, MAX_TEXT_SIZE / MEBIBYTE);
    }
    size_t valid = utf8_valid_prefix(text.data, text.size);
    if (valid < text.size) {
        return failure(STATUS_INVALID_ARGUMENT, "the text is not valid UTF-8 at byte %zu", valid);
    }

    const Template *template = options.with_template ? &tokenizer->template : &(Template){0};
    TRY(id_list_extend(tokens, template->before.items, template->before.count));

    Encoding encoding = {tokenizer, text, options, tokens};
    Status status = added_tokens_split(&tokenizer->raw_tokens, (Piece){text, true},
                                       (Trust){options.trusted, &encoding.has_left_text}, add_token,
                                       (PieceSink){encode_raw, &encoding});
    buffer_free(&encoding.normalized);
    spans_free(&encoding.normalized_trusted);
    bpe_scratch_free(&encoding.scratch);
    TRY(status);

    TRY(check_room(&encoding, template->after.count));
    return id_list_extend(tokens, template->after.items, template->after.count);
}
