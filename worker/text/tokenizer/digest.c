/* Hashes what can differ between two tokenizers that have the same vocabulary and merges. */
#include "common/hash.h"
#include "worker/text/tokenizer/state.h"

static void hash_text(Hash *hash, Text text)
{
    hash_size(hash, text.size);
    hash_bytes(hash, text.data, text.size);
}

static void hash_ids(Hash *hash, const IdList *ids)
{
    hash_size(hash, ids->count);
    for (size_t index = 0; index < ids->count; index++) {
        hash_size(hash, ids->items[index]);
    }
}

static void hash_added_tokens(Hash *hash, const TokenList *list)
{
    hash_size(hash, token_list_count(list));
    for (size_t index = 0; index < token_list_count(list); index++) {
        const ListedToken *token = token_list_at(list, index);
        const bool flags[] = {token->is_special, token->is_normalized, token->match.single_word,
                              token->match.strip_left, token->match.strip_right};

        hash_size(hash, token->match.id);
        hash_text(hash, token->content);
        hash_bytes(hash, flags, sizeof flags);
    }
}

static void hash_normalizer(Hash *hash, const Normalizer *normalizer)
{
    hash_size(hash, normalizer->count);
    for (size_t index = 0; index < normalizer->count; index++) {
        hash_size(hash, normalizer->steps[index].kind);
        hash_text(hash, text_of_buffer(&normalizer->steps[index].pattern));
        hash_text(hash, text_of_buffer(&normalizer->steps[index].content));
    }
}

static void hash_pretokenizer(Hash *hash, const Pretokenizer *pretokenizer)
{
    hash_size(hash, pretokenizer->count);
    for (size_t index = 0; index < pretokenizer->count; index++) {
        hash_size(hash, pretokenizer->steps[index].kind);
        hash_size(hash, pretokenizer->steps[index].prefix);
        hash_text(hash, text_of_buffer(&pretokenizer->steps[index].pattern));
        hash_text(hash, text_of_buffer(&pretokenizer->steps[index].mark));
    }
}

Status tokenizer_make_digest(Tokenizer *tokenizer)
{
    Hash hash = hash_start();

    hash_added_tokens(&hash, &tokenizer->list);
    hash_normalizer(&hash, &tokenizer->normalizer);
    hash_pretokenizer(&hash, &tokenizer->pretokenizer);
    hash_size(&hash, tokenizer->bpe.ignore_merges);
    hash_size(&hash, tokenizer->bpe.fuse_unknown);
    hash_size(&hash, tokenizer->bpe.unknown);
    hash_size(&hash, tokenizer->bpe.byte_tokens[0]);
    hash_ids(&hash, &tokenizer->template.before);
    hash_ids(&hash, &tokenizer->template.after);
    hash_size(&hash, tokenizer->decoding.strips_leading_space);
    return hash_finish(&hash, &tokenizer->digest);
}

const Digest *tokenizer_digest(const Tokenizer *tokenizer)
{
    return &tokenizer->digest;
}
