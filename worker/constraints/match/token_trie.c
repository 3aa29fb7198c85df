#include "worker/constraints/match/token_trie.h"

#include <stdlib.h>

#include "common/hash.h"
#include "worker/constraints/match/characters.h"
#include "worker/constraints/words.h"
#include "worker/text/output/markers.h"
#include "worker/text/output/text_decoder.h"

/* Counts the nodes that a token shares with the token before it. Its last node is never shared. */
static size_t shared_size(Text previous, Text spelling)
{
    size_t most = smaller(previous.size, spelling.size - 1);
    size_t size = 0;

    while (size < most && previous.data[size] == spelling.data[size]) {
        size++;
    }
    return size;
}

/* Closes the open nodes at `depth` or deeper. An open node's `end` is its parent's index + 1. */
static size_t close_nodes(TokenTrie *trie, size_t open, size_t depth)
{
    while (open > 0 && trie->nodes[open - 1].depth >= depth) {
        TrieNode *node = &trie->nodes[open - 1];

        open = node->end;
        node->end = (uint32_t)trie->count;
    }
    return open;
}

Status token_trie_build(const Lexicon *lexicon, const IdList *tokens, TokenTrie *trie)
{
    Text previous = {0};
    size_t count = 0;
    size_t open = 0;

    for (size_t index = 0; index < tokens->count; index++) {
        Text spelling = lexicon->spellings[tokens->items[index]];

        count += spelling.size - shared_size(previous, spelling);
        previous = spelling;
    }
    *trie = (TokenTrie){calloc(count + 1, sizeof(TrieNode))};
    if (trie->nodes == NULL) {
        return out_of_memory("a trie of tokens");
    }

    previous = (Text){0};
    for (size_t index = 0; index < tokens->count; index++) {
        Text spelling = lexicon->spellings[tokens->items[index]];
        size_t depth = shared_size(previous, spelling);

        for (open = close_nodes(trie, open, depth); depth < spelling.size; depth++) {
            uint32_t token = depth + 1 == spelling.size ? tokens->items[index] : NO_TOKEN;

            trie->nodes[trie->count++] =
                (TrieNode){token, (uint32_t)open, depth & 0xFFFFFF, (uint8_t)spelling.data[depth]};
            open = trie->count;
        }
        trie->longest = larger(trie->longest, spelling.size);
        previous = spelling;
    }
    close_nodes(trie, open, 0);
    return success();
}

/* A special token has no bytes in an answer's text, unless it is a marker. */
static Status append_spelling(const Vocabulary *vocabulary, uint32_t token, Buffer *bytes)
{
    Text spelling = vocabulary_spelling(vocabulary, token);

    if (vocabulary_entry(vocabulary, token).special_size > 0) {
        if (marker_at(spelling).size < spelling.size) {
            return success();
        }
        TRY(buffer_append(bytes, &(char){MARKER_ESCAPE}, 1));
    } else if (spelling.size == 0 || memchr(spelling.data, MARKER_ESCAPE, spelling.size) != NULL) {
        return success();
    }
    return buffer_append(bytes, spelling.data, spelling.size);
}

static int compare_tokens(const void *first, const void *second, void *spellings)
{
    return text_compare(((Text *)spellings)[*(const uint32_t *)first],
                        ((Text *)spellings)[*(const uint32_t *)second]);
}

static Status read_tokens(Lexicon *lexicon, const Vocabulary *vocabulary, IdList *tokens)
{
    TRY(id_list_reserve(tokens, lexicon->vocab_size));
    TRY(buffer_reserve(&lexicon->bytes, lexicon->vocab_size));

    for (uint32_t token = 0; token < lexicon->vocab_size; token++) {
        size_t start = lexicon->bytes.size;

        TRY(append_spelling(vocabulary, token, &lexicon->bytes));
        lexicon->spellings[token].size = lexicon->bytes.size - start;
        TRY(lexicon->bytes.size > start ? id_list_push(tokens, token) : success());
    }
    for (size_t token = 0, offset = 0; token < lexicon->vocab_size; token++) {
        lexicon->spellings[token].data = lexicon->bytes.data + offset;
        offset += lexicon->spellings[token].size;
    }

    qsort_r(tokens->items, tokens->count, sizeof(uint32_t), compare_tokens, lexicon->spellings);
    return token_trie_build(lexicon, tokens, &lexicon->trie);
}

static void destroy_lexicon(void *value)
{
    Lexicon *lexicon = value;

    if (lexicon != NULL) {
        buffer_free(&lexicon->bytes);
        free(lexicon->spellings);
        free(lexicon->trie.nodes);
        free(lexicon);
    }
}

typedef struct {
    const Vocabulary *vocabulary;
    size_t vocab_size;
    Digest digest;
} LexiconOrder;

static Status create_lexicon(void *context, void **value, size_t *size)
{
    const LexiconOrder *order = context;
    Lexicon *lexicon = calloc(1, sizeof *lexicon);
    IdList tokens = {0};

    if (lexicon != NULL) {
        *lexicon = (Lexicon){order->digest, order->vocab_size,
                             .spellings = calloc(order->vocab_size, sizeof(Text))};
    }
    Status status = lexicon != NULL && lexicon->spellings != NULL
                        ? read_tokens(lexicon, order->vocabulary, &tokens)
                        : out_of_memory("a trie of tokens");
    id_list_free(&tokens);

    if (failed(status)) {
        destroy_lexicon(lexicon);
        return status;
    }
    *value = lexicon;
    *size = lexicon->bytes.capacity + lexicon->vocab_size * sizeof(Text) +
            lexicon->trie.count * sizeof(TrieNode);
    return success();
}

/* One model's vocabularies differ only in their added tokens, so the key hashes only those. */
Status lexicon_get(Cache *cache, const Vocabulary *vocabulary, size_t vocab_size,
                   CacheEntry **entry)
{
    static const CacheKind kind = {create_lexicon, destroy_lexicon, .is_essential = true};
    LexiconOrder order = {vocabulary, vocab_size};
    Hash hash = hash_start();

    hash_string(&hash, "lexicon");
    for (size_t index = 0; index < vocabulary->added.count; index++) {
        uint32_t token = vocabulary->added_ids[index];
        Text spelling = vocabulary_spelling(vocabulary, token);

        hash_size(&hash, token);
        hash_size(&hash, vocabulary_entry(vocabulary, token).special_size);
        hash_size(&hash, spelling.size);
        hash_bytes(&hash, spelling.data, spelling.size);
    }
    TRY(hash_finish(&hash, &order.digest));
    return cache_get(cache, &kind, &order.digest, &order, entry);
}
