/* Merges a word: its symbols are a linked list, and the possible merges wait in a heap. */
#include "common/utf8.h"
#include "worker/text/tokenizer/bpe.h"

#define NO_SYMBOL UINT32_MAX

typedef struct {
    uint32_t token; /* The token is NO_TOKEN once the symbol has merged into its left neighbour. */
    uint32_t previous;
    uint32_t next;
} Symbol;

typedef struct {
    const Bpe *bpe;
    const Vocabulary *avoided;
    Symbol *symbols;
    uint32_t count;

    /* A min-heap of `rank << 32 | symbol index`, so that ties go to the leftmost. */
    uint64_t *queue;

    size_t queued;
} Word;

static void add_symbol(Word *word, uint32_t token)
{
    uint32_t index = word->count++;

    word->symbols[index] = (Symbol){token, index > 0 ? index - 1 : NO_SYMBOL, NO_SYMBOL};
    if (index > 0) {
        word->symbols[index - 1].next = index;
    }
}

static bool add_as_bytes(Word *word, Text character)
{
    const uint32_t *byte_tokens = word->bpe->byte_tokens;

    for (size_t index = 0; index < character.size; index++) {
        if (byte_tokens[(uint8_t)character.data[index]] == NO_TOKEN) {
            return false;
        }
    }
    for (size_t index = 0; index < character.size; index++) {
        add_symbol(word, byte_tokens[(uint8_t)character.data[index]]);
    }
    return true;
}

/* A character with no token, no bytes to fall back on and no unknown token just vanishes. */
static Status add_characters(Word *word, Text text)
{
    const Bpe *bpe = word->bpe;
    bool owes_unknown = false;

    for (size_t offset = 0, turn = 0; offset < text.size; turn++) {
        TRY_CANCELLATION(turn);

        Text character = {text.data + offset,
                          utf8_first(text.data + offset, text.size - offset).length};
        uint32_t token = bpe_find(bpe, character);
        offset += character.size;

        if (token == NO_TOKEN && add_as_bytes(word, character)) {
            continue;
        }
        if (owes_unknown && (token != NO_TOKEN || !bpe->fuse_unknown)) {
            add_symbol(word, bpe->unknown);
        }
        if (token != NO_TOKEN) {
            add_symbol(word, token);
        }
        owes_unknown = token == NO_TOKEN && bpe->unknown != NO_TOKEN;
    }

    if (owes_unknown) {
        add_symbol(word, bpe->unknown);
    }
    return success();
}

/* Returns the merge of the symbol at `index` with the next one, or NULL if there is none. */
static const Merge *merge_at(const Word *word, uint32_t index)
{
    const Symbol *symbol = index != NO_SYMBOL ? &word->symbols[index] : NULL;
    if (symbol == NULL || symbol->token == NO_TOKEN || symbol->next == NO_SYMBOL) {
        return NULL;
    }

    /* An adapter's own token for an unknown character may lie past the tables that it borrows. */
    if (symbol->token >= word->bpe->id_count) {
        return NULL;
    }

    const Merge *merges = word->bpe->merges;
    uint32_t right = word->symbols[symbol->next].token;
    uint32_t low = word->bpe->first_merge[symbol->token];
    uint32_t end = word->bpe->first_merge[symbol->token + 1];

    for (uint32_t high = end; low < high;) {
        uint32_t middle = low + (high - low) / 2;
        if (merges[middle].right < right) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low < end && merges[low].right == right ? &merges[low] : NULL;
}

static bool is_avoided(const Vocabulary *avoided, uint32_t token)
{
    return avoided != NULL && vocabulary_entry(avoided, token).special_size > 0;
}

static void offer_merge(Word *word, uint32_t index)
{
    const Merge *merge = merge_at(word, index);
    if (merge == NULL || is_avoided(word->avoided, merge->result)) {
        return;
    }

    uint64_t entry = (uint64_t)merge->rank << 32 | index;
    size_t slot = word->queued++;

    for (; slot > 0 && word->queue[(slot - 1) / 2] > entry; slot = (slot - 1) / 2) {
        word->queue[slot] = word->queue[(slot - 1) / 2];
    }
    word->queue[slot] = entry;
}

static uint64_t take_best(Word *word)
{
    uint64_t best = word->queue[0];
    uint64_t last = word->queue[--word->queued];
    size_t slot = 0;

    for (size_t child = 1; child < word->queued; child = 2 * slot + 1) {
        if (child + 1 < word->queued && word->queue[child + 1] < word->queue[child]) {
            child++;
        }
        if (last <= word->queue[child]) {
            break;
        }
        word->queue[slot] = word->queue[child];
        slot = child;
    }
    word->queue[slot] = last;
    return best;
}

static Status merge_all(Word *word)
{
    for (uint32_t index = 0; index < word->count; index++) {
        TRY_CANCELLATION(index);
        offer_merge(word, index);
    }

    for (size_t turn = 0; word->queued > 0; turn++) {
        TRY_CANCELLATION(turn);

        uint64_t entry = take_best(word);
        uint32_t index = (uint32_t)entry;
        const Merge *merge = merge_at(word, index);

        /* The entry is stale if an earlier merge has used one of its two symbols. */
        if (merge == NULL || merge->rank != entry >> 32) {
            continue;
        }

        Symbol *left = &word->symbols[index];
        Symbol *right = &word->symbols[left->next];
        left->token = merge->result;
        left->next = right->next;
        right->token = NO_TOKEN;
        if (left->next != NO_SYMBOL) {
            word->symbols[left->next].previous = index;
        }

        offer_merge(word, left->previous);
        offer_merge(word, index);
    }
    return success();
}

Status bpe_encode(const Bpe *bpe, Text text, const Vocabulary *avoided, BpeScratch *scratch,
                  IdList *tokens)
{
    uint32_t whole = bpe->ignore_merges ? bpe_find(bpe, text) : NO_TOKEN;
    if (whole != NO_TOKEN && !is_avoided(avoided, whole)) {
        return id_list_push(tokens, whole);
    }

    /* A byte makes one symbol at most, and each merge adds one entry more than it takes. */
    TRY(buffer_reserve(&scratch->symbols, text.size * sizeof(Symbol)));
    TRY(buffer_reserve(&scratch->queue, 2 * text.size * sizeof(uint64_t)));

    Word word = {.bpe = bpe,
                 .avoided = avoided,
                 .symbols = (Symbol *)scratch->symbols.data,
                 .queue = (uint64_t *)scratch->queue.data};
    TRY(add_characters(&word, text));
    TRY(merge_all(&word));

    for (uint32_t index = 0; index < word.count; index = word.symbols[index].next) {
        TRY_CANCELLATION(tokens->count);
        TRY(id_list_push(tokens, word.symbols[index].token));
    }
    return success();
}

void bpe_scratch_free(BpeScratch *scratch)
{
    buffer_free(&scratch->symbols);
    buffer_free(&scratch->queue);
}
