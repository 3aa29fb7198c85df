/* Builds a tokenizer from its files. */
#include <stdlib.h>

#include "common/utf8.h"
#include "worker/text/tokenizer/state.h"

/*
 * A byte of a spelling takes about twenty in the trie, which the adapters' budget does not count.
 */
#define MAX_ADAPTER_SPELLINGS (4 * MEBIBYTE)

#define OTHER_MODEL "so the adapter is for another base model, or this file is not its own"

/* "truncation" and "padding" are left over from training, and a server must apply neither. */
static Status parse_stages(const json_t *file, Tokenizer *tokenizer)
{
    TRY(status_within("normalizer",
                      normalizer_parse(json_field(file, "normalizer"), &tokenizer->normalizer)));
    TRY(status_within("pre_tokenizer", pretokenizer_parse(json_field(file, "pre_tokenizer"),
                                                          &tokenizer->pretokenizer)));
    TRY(status_within("post_processor",
                      template_parse(json_field(file, "post_processor"), &tokenizer->template)));
    return status_within("decoder",
                         decoding_parse(json_field(file, "decoder"), &tokenizer->decoding));
}

/* Gives the spelling that is looked for, and notes how much of it the normalizer has prepended. */
static Status normalize_token(const Normalizer *normalizer, ListedToken *token, Buffer *normalized)
{
    normalized->size = 0;
    TRY(normalizer_run(normalizer, token->content, false, normalized));
    size_t own_size = normalized->size;

    normalized->size = 0;
    TRY(normalizer_run(normalizer, token->content, true, normalized));
    token->match.prefix_size = (uint32_t)(normalized->size - smaller(own_size, normalized->size));
    return success();
}

/* Whether the model has this added token too. `model` is NULL while its own tokenizer is built. */
static bool is_models_token(const Tokenizer *model, const ListedToken *token)
{
    return model == NULL ||
           (vocabulary_is_added(&model->vocabulary, token->match.id) &&
            text_equals(vocabulary_name(&model->vocabulary, token->match.id), token->content));
}

static Status add_token(Tokenizer *tokenizer, const Tokenizer *model, ListedToken token,
                        Buffer *normalized)
{
    NamedToken named = {token.content, token.content, token.is_special};
    AddedTokens *matcher = &tokenizer->raw_tokens;

    token.match.needs_trust = token.is_special && is_models_token(model, &token);
    if (token.is_normalized) {
        TRY(normalize_token(&tokenizer->normalizer, &token, normalized));
        named.content = text_of_buffer(normalized);
        matcher = &tokenizer->normalized_tokens;
    }
    TRY(added_tokens_insert(matcher, named.content, token.match));
    TRY(decoded_tokens_set(&tokenizer->added, tokenizer->added_ids.count, &tokenizer->decoding,
                           named));
    return id_list_push(&tokenizer->added_ids, token.match.id);
}

static Status check_spellings(const TokenList *list, size_t limit)
{
    size_t size = 0;

    for (size_t index = 0; index < token_list_count(list); index++) {
        size += token_list_at(list, index)->content.size;
    }
    return size <= limit ? success()
                         : failure(STATUS_INVALID_ARGUMENT,
                                   "the added tokens' spellings are over the limit of %zu MiB",
                                   limit / MEBIBYTE);
}

static Status add_listed_tokens(Tokenizer *tokenizer, const Tokenizer *model)
{
    size_t count = token_list_count(&tokenizer->list);
    Buffer normalized = {0};
    Status status = decoded_tokens_create(count, &tokenizer->added);

    for (size_t index = 0; index < count && !failed(status); index++) {
        status = add_token(tokenizer, model, *token_list_at(&tokenizer->list, index), &normalized);
    }
    buffer_free(&normalized);

    tokenizer->vocabulary = (Vocabulary){
        .added = decoded_tokens_table(&tokenizer->added),
        .added_ids = tokenizer->added_ids.items,
        .strips_leading_space = tokenizer->decoding.strips_leading_space,
    };
    return failed(status) ? status : tokenizer_make_digest(tokenizer);
}

static Status parse_file(json_t *file, const TokenizerConfig *config, Tokenizer *tokenizer)
{
    const json_t *added = json_field(file, "added_tokens");

    if (added != NULL && !json_is_array(added)) {
        return json_wrong_field(file, "added_tokens", "a list");
    }
    TRY(status_within("model", bpe_parse(json_field(file, "model"), &tokenizer->bpe)));
    TRY(parse_stages(file, tokenizer));
    return status_within("added_tokens",
                         token_list_of_file(added, &tokenizer->bpe, config, &tokenizer->list));
}

static Status decode_ordinary_tokens(Tokenizer *tokenizer)
{
    const char *name = NULL;
    json_t *id = NULL;

    TRY(decoded_tokens_create(tokenizer->bpe.id_count, &tokenizer->ordinary));
    json_object_foreach (tokenizer->bpe.vocab, name, id) {
        TRY(decoded_tokens_set(&tokenizer->ordinary, (size_t)json_number_value(id),
                               &tokenizer->decoding, (NamedToken){text_of(name), text_of(name)}));
    }
    tokenizer->vocabulary.ordinary = decoded_tokens_table(&tokenizer->ordinary);
    return success();
}

static Status keep_for_adapters(const json_t *file, Tokenizer *tokenizer)
{
    /* The parsed files are about to go, so the list now points to the tokenizer's own names. */
    for (size_t index = 0; index < token_list_count(&tokenizer->list); index++) {
        ListedToken *token = token_list_at(&tokenizer->list, index);

        token->content = vocabulary_name(&tokenizer->vocabulary, token->match.id);
    }

    tokenizer->stages =
        json_pack("{sO? sO? sO? sO?}", "normalizer", json_field(file, "normalizer"),
                  "pre_tokenizer", json_field(file, "pre_tokenizer"), "post_processor",
                  json_field(file, "post_processor"), "decoder", json_field(file, "decoder"));
    return tokenizer->stages != NULL ? success() : out_of_memory("the tokenizer");
}

static Status build_for_model(json_t *file, const TokenizerConfig *config, Tokenizer *tokenizer)
{
    TRY(parse_file(file, config, tokenizer));
    TRY(add_listed_tokens(tokenizer, NULL));
    TRY(decode_ordinary_tokens(tokenizer));
    return keep_for_adapters(file, tokenizer);
}

/* An added token may take the place of a reserved one, but not of a letter that words need. */
static bool is_replaced(const Tokenizer *own, Text name, uint32_t id)
{
    return vocabulary_is_added(&own->vocabulary, id) && name.size > 0 &&
           utf8_first(name.data, name.size).length < name.size;
}

/* Checks that `other` has each token of `bpe` under the same id. */
static Status compare_vocab(const Tokenizer *own, const Bpe *bpe, const Bpe *other)
{
    const char *name = NULL;
    json_t *value = NULL;

    json_object_foreach (bpe->vocab, name, value) {
        uint32_t id = (uint32_t)json_number_value(value);

        if (bpe_find(other, text_of(name)) != id && !is_replaced(own, text_of(name), id)) {
            return failure(
                STATUS_INVALID_ARGUMENT,
                "its vocabulary is not the model's (they differ at token %u), " OTHER_MODEL, id);
        }
    }
    return success();
}

static Status check_same_words(const Tokenizer *own, const Tokenizer *model)
{
    TRY(compare_vocab(own, &own->bpe, &model->bpe));
    TRY(compare_vocab(own, &model->bpe, &own->bpe));

    if (!bpe_merges_equal(&own->bpe, &model->bpe)) {
        return failure(STATUS_INVALID_ARGUMENT, "its merges are not the model's, " OTHER_MODEL);
    }
    if (!decodings_agree(&own->decoding, &model->decoding)) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "its decoder spells the vocabulary unlike the model's, " OTHER_MODEL);
    }
    return success();
}

static Status build_for_adapter(const Tokenizer *model, json_t *file, const TokenizerConfig *config,
                                Tokenizer *tokenizer)
{
    if (file != NULL) {
        TRY(parse_file(file, config, tokenizer));
    } else {
        tokenizer->bpe = model->bpe;
        tokenizer->bpe.borrows_tables = true;
        TRY(parse_stages(model->stages, tokenizer));
        TRY(token_list_of_model(&model->list, &model->bpe, config, &tokenizer->list));
    }

    TRY(check_spellings(&tokenizer->list, MAX_ADAPTER_SPELLINGS));
    TRY(add_listed_tokens(tokenizer, model));
    TRY(file != NULL ? check_same_words(tokenizer, model) : success());

    bpe_borrow_tables(&tokenizer->bpe, &model->bpe);
    tokenizer->vocabulary.ordinary = model->vocabulary.ordinary;
    token_list_free(&tokenizer->list);
    return success();
}

static Status build(const Tokenizer *model, json_t *file, const TokenizerConfig *config,
                    Tokenizer **built)
{
    Tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (tokenizer == NULL) {
        return out_of_memory("the tokenizer");
    }

    Status status = model != NULL ? build_for_adapter(model, file, config, tokenizer)
                                  : build_for_model(file, config, tokenizer);
    if (failed(status)) {
        tokenizer_destroy(tokenizer);
        return status;
    }
    token_bound_create(&tokenizer->pretokenizer, &tokenizer->bpe, &tokenizer->bound);
    *built = tokenizer;
    return success();
}

Status tokenizer_parse(json_t *file, const TokenizerConfig *config, Tokenizer **tokenizer)
{
    return build(NULL, file, config, tokenizer);
}

Status tokenizer_derive(const Tokenizer *model, json_t *file, const TokenizerConfig *config,
                        Tokenizer **tokenizer)
{
    return build(model, file, config, tokenizer);
}

void tokenizer_destroy(Tokenizer *tokenizer)
{
    if (tokenizer == NULL) {
        return;
    }

    added_tokens_free(&tokenizer->raw_tokens);
    normalizer_free(&tokenizer->normalizer);
    added_tokens_free(&tokenizer->normalized_tokens);
    pretokenizer_free(&tokenizer->pretokenizer);
    bpe_free(&tokenizer->bpe);
    template_free(&tokenizer->template);
    decoding_free(&tokenizer->decoding);

    decoded_tokens_free(&tokenizer->ordinary);
    decoded_tokens_free(&tokenizer->added);
    id_list_free(&tokenizer->added_ids);
    json_decref(tokenizer->stages);
    token_list_free(&tokenizer->list);
    free(tokenizer);
}

const Vocabulary *tokenizer_vocabulary(const Tokenizer *tokenizer)
{
    return &tokenizer->vocabulary;
}

const PairTemplate *tokenizer_pair(const Tokenizer *tokenizer)
{
    return &tokenizer->template.pair;
}

bool tokenizer_find_added(const Tokenizer *tokenizer, Text name, uint32_t *token)
{
    for (size_t index = 0; index < tokenizer->added_ids.count; index++) {
        *token = tokenizer->added_ids.items[index];
        if (text_equals(vocabulary_name(&tokenizer->vocabulary, *token), name)) {
            return true;
        }
    }
    return false;
}
