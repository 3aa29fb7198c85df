#include "loader/tokenizer/tokenizer.h"

#include <stdlib.h>

#include "common/utf8.h"
#include "loader/file.h"
#include "loader/tokenizer/added_tokens.h"
#include "loader/tokenizer/bpe.h"
#include "loader/tokenizer/decoding.h"
#include "loader/tokenizer/normalizer.h"
#include "loader/tokenizer/pretokenizer.h"
#include "loader/tokenizer/template.h"

#define TOKENIZER_FILE "tokenizer.json"

struct Tokenizer {
    AddedTokens raw_tokens;
    Normalizer normalizer;
    AddedTokens normalized_tokens;
    Pretokenizer pretokenizer;
    Bpe bpe;
    Template template;
    Decoding decoding;
};

static Status add_token(Tokenizer *tokenizer, const json_t *entry, uint32_t *next_id,
                        Buffer *normalized)
{
    Text name = json_text(json_field(entry, "content"));
    Text content = name;
    AddedToken token = {.id = bpe_find(&tokenizer->bpe, content)};
    bool is_special = false;

    if (content.size == 0 || content.size > MAX_ADDED_TOKEN_SIZE) {
        return json_wrong_field(entry, "content", "a string of 1 to 1024 bytes");
    }
    TRY(json_get_bool(entry, "single_word", &token.single_word));
    TRY(json_get_bool(entry, "lstrip", &token.strip_left));
    TRY(json_get_bool(entry, "rstrip", &token.strip_right));
    TRY(json_get_bool(entry, "special", &is_special));

    bool is_normalized = !is_special;
    TRY(json_get_bool(entry, "normalized", &is_normalized));

    /* The library numbers new tokens itself, whatever id the file gives them. */
    if (token.id == NO_TOKEN) {
        token.id = (*next_id)++;
    }

    if (is_normalized) {
        TRY(normalizer_run(&tokenizer->normalizer, content, normalized));
        content = text_of_buffer(normalized);
    }
    TRY(added_tokens_insert(is_normalized ? &tokenizer->normalized_tokens : &tokenizer->raw_tokens,
                            content, token));
    return decoding_set(&tokenizer->decoding, token.id, name, content, is_special);
}

static Status add_tokens(Tokenizer *tokenizer, const json_t *added)
{
    const char *token = NULL;
    json_t *id = NULL;

    json_object_foreach (tokenizer->bpe.vocab, token, id) {
        TRY(decoding_set(&tokenizer->decoding, (uint32_t)json_number_value(id), text_of(token),
                         text_of(token), false));
    }

    uint32_t next_id = (uint32_t)json_object_size(tokenizer->bpe.vocab);
    Buffer normalized = {0};
    Status status = success();

    for (size_t index = 0; index < json_array_size(added) && !failed(status); index++) {
        status = add_token(tokenizer, json_array_get(added, index), &next_id, &normalized);
    }
    buffer_free(&normalized);
    return status_within("added_tokens", status);
}

/* "truncation" and "padding" are left over from training, and a server must apply neither. */
static Status parse_stages(json_t *object, Tokenizer *tokenizer)
{
    const json_t *added = json_field(object, "added_tokens");

    if (added != NULL && !json_is_array(added)) {
        return json_wrong_field(object, "added_tokens", "a list");
    }
    TRY(status_within("model", bpe_parse(json_field(object, "model"), &tokenizer->bpe)));
    TRY(status_within("normalizer",
                      normalizer_parse(json_field(object, "normalizer"), &tokenizer->normalizer)));
    TRY(status_within("pre_tokenizer", pretokenizer_parse(json_field(object, "pre_tokenizer"),
                                                          &tokenizer->pretokenizer)));
    TRY(status_within("post_processor",
                      template_parse(json_field(object, "post_processor"), &tokenizer->template)));

    size_t id_count = larger(tokenizer->bpe.id_count, json_object_size(tokenizer->bpe.vocab)) +
                      json_array_size(added);
    TRY(status_within(
        "decoder", decoding_parse(json_field(object, "decoder"), id_count, &tokenizer->decoding)));
    return add_tokens(tokenizer, added);
}

Status tokenizer_parse(json_t *object, Tokenizer **parsed)
{
    Tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (tokenizer == NULL) {
        return out_of_memory("the tokenizer");
    }

    Status status = parse_stages(object, tokenizer);
    if (failed(status)) {
        tokenizer_destroy(tokenizer);
        return status;
    }
    *parsed = tokenizer;
    return success();
}

static Status use_object(void *tokenizer, json_t *object)
{
    return tokenizer_parse(object, tokenizer);
}

Status tokenizer_load(const char *folder, Tokenizer **tokenizer)
{
    Path path;

    *tokenizer = NULL;
    if (!folder_has(folder, TOKENIZER_FILE)) {
        return success();
    }
    TRY(path_join(folder, TOKENIZER_FILE, &path));
    return json_use_file(path.text, MAX_TOKENIZER_SIZE, use_object, tokenizer);
}

void tokenizer_destroy(Tokenizer *tokenizer)
{
    if (tokenizer != NULL) {
        added_tokens_free(&tokenizer->raw_tokens);
        normalizer_free(&tokenizer->normalizer);
        added_tokens_free(&tokenizer->normalized_tokens);
        pretokenizer_free(&tokenizer->pretokenizer);
        bpe_free(&tokenizer->bpe);
        template_free(&tokenizer->template);
        decoding_free(&tokenizer->decoding);
        free(tokenizer);
    }
}

const Vocabulary *tokenizer_vocabulary(const Tokenizer *tokenizer)
{
    return &tokenizer->decoding.vocabulary;
}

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
