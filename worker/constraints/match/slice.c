#include "worker/constraints/match/slice.h"

#include <stdlib.h>

#include "common/hash.h"
#include "worker/constraints/match/characters.h"

enum {
    LEAST_LETTERS = 12, /* If fewer letters can come next, a plain walk meets few tokens anyway. */
    MOST_COST = UINT8_MAX,
};

typedef struct {
    size_t word_count;
    uint32_t *inside;
    TokenTrie exits;

    /*
     * If the rule has a maximum length, a token's cost is the number of characters by which it
     * lengthens the shortest string that can still be written. Costs are capped at MOST_COST.
     */
    uint8_t *costs;
    uint32_t greatest_cost;
} Slice;

bool slice_is_useful(const SliceQuery *query)
{
    const Automaton *automaton = query->rule->automaton;
    uint32_t state = query->place.state;
    size_t letters = 0;

    for (uint32_t letter = 'a'; letter <= 'z' && letters < LEAST_LETTERS; letter++) {
        letters += automaton_next(automaton, state, letter) != NO_STATE ||
                   automaton_next(automaton, state, letter - 'a' + 'A') != NO_STATE;
    }
    return query->place.length >= query->rule->settled_length &&
           (letters == LEAST_LETTERS ||
            automaton_distance_after(automaton, state, (Range){0x80, LAST_CODE_POINT}) !=
                UINT32_MAX);
}

/* The state of the walk over the trie, after some bytes of a token. */
typedef struct {
    uint32_t state;
    uint32_t length;
    uint32_t partial_size;
} Step;

typedef struct {
    const Lexicon *lexicon;
    const SliceQuery *query;
    Slice *slice;
    Step *steps; /* `steps` and `bytes` are indexed by depth in the trie. */
    char *bytes;
    bool is_exit[256];
    IdList exits;
} Builder;

static Status add_exits(Builder *builder, size_t first)
{
    const TrieNode *nodes = builder->lexicon->trie.nodes;

    for (size_t index = first; index < nodes[first].end; index++) {
        if (nodes[index].token != NO_TOKEN) {
            TRY(id_list_push(&builder->exits, nodes[index].token));
        }
    }
    return success();
}

static void add_inside(const Builder *builder, uint32_t token, uint32_t shortest)
{
    const SliceQuery *query = builder->query;
    Slice *slice = builder->slice;

    mask_set(slice->inside, token);
    if (slice->costs != NULL) {
        uint32_t cost = shortest - automaton_distance(query->rule->automaton, query->place.state);

        slice->costs[token] = (uint8_t)smaller(cost, MOST_COST);
        slice->greatest_cost = (uint32_t)larger(slice->greatest_cost, cost);
    }
}

/*
 * Reads a character. Returns the fewest characters that finish the string, counted from the token's
 * start, or UINT32_MAX if the string cannot be finished.
 */
static uint32_t take_step(const Automaton *automaton, const Character *character, Step *step)
{
    uint32_t distance = UINT32_MAX;

    if (character->kind == CHARACTER_PARTIAL) {
        distance = automaton_distance_after(automaton, step->state, character->ranges[0]);
        step->partial_size++;
        return distance != UINT32_MAX ? step->length + 1 + distance : distance;
    }

    *step = (Step){automaton_next(automaton, step->state, character->ranges[0].first),
                   step->length + 1};
    return step->state != NO_STATE ? step->length + automaton_distance(automaton, step->state)
                                   : distance;
}

static Status sort_tokens(Builder *builder)
{
    const TokenTrie *trie = &builder->lexicon->trie;
    const SliceQuery *query = builder->query;

    builder->steps[0] = (Step){query->place.state};
    for (size_t index = 0; index < trie->count;) {
        TrieNode node = trie->nodes[index];
        Step step = builder->steps[node.depth];
        Text bytes = {builder->bytes + node.depth - step.partial_size, step.partial_size + 1};

        builder->bytes[node.depth] = (char)node.byte;
        Character character = character_decode(bytes, query->is_json);
        bool is_exit = builder->is_exit[node.byte];
        bool is_read = !is_exit && character.kind != CHARACTER_INVALID;
        uint32_t shortest =
            is_read ? take_step(query->rule->automaton, &character, &step) : UINT32_MAX;

        if (shortest == UINT32_MAX) {
            if (is_exit || (is_read && query->exits_at_dead_ends)) {
                TRY(add_exits(builder, index));
            }
            index = node.end;
            continue;
        }
        if (node.token != NO_TOKEN) {
            add_inside(builder, node.token, shortest);
        }
        builder->steps[node.depth + 1] = step;
        index++;
    }
    return token_trie_build(builder->lexicon, &builder->exits, &builder->slice->exits);
}

static void destroy_slice(void *value)
{
    free(((Slice *)value)->exits.nodes);
    free(value);
}

static Status create_slice(void *context, void **value, size_t *size)
{
    Builder *builder = context;
    size_t words = divide_up(builder->lexicon->vocab_size, 32);
    size_t depths = builder->lexicon->trie.longest + 1;
    bool has_costs = builder->query->rule->most != UNBOUNDED;

    *size = sizeof(Slice) + words * (sizeof(uint32_t) + (has_costs ? 32 : 0));
    Slice *slice = builder->slice = calloc(1, *size);
    builder->steps = calloc(depths, sizeof(Step) + 1);
    if (slice == NULL || builder->steps == NULL) {
        free(slice);
        free(builder->steps);
        return out_of_memory("a constraint's mask");
    }

    *slice = (Slice){words, (uint32_t *)(slice + 1)};
    slice->costs = has_costs ? (uint8_t *)(slice->inside + words) : NULL;
    builder->bytes = (char *)(builder->steps + depths);
    for (const char *byte = builder->query->exit_bytes; *byte != '\0'; byte++) {
        builder->is_exit[(uint8_t)*byte] = true;
    }

    Status status = sort_tokens(builder);
    free(builder->steps);
    id_list_free(&builder->exits);
    if (failed(status)) {
        destroy_slice(slice);
        return status;
    }
    *value = slice;
    *size += slice->exits.count * sizeof(TrieNode);
    return success();
}

Status slice_get(Cache *cache, const Lexicon *lexicon, const SliceQuery *query, CacheEntry **entry)
{
    /* A slice is held only while a mask is made, so no more than a few are ever held. */
    static const CacheKind kind = {create_slice, destroy_slice, .is_essential = true};
    Hash hash = hash_start();
    Digest key;

    hash_string(&hash, "slice");
    hash_bytes(&hash, &lexicon->digest, sizeof(Digest));
    hash_bytes(&hash, automaton_digest(query->rule->automaton), sizeof(Digest));
    hash_size(&hash, query->place.state);
    hash_bytes(&hash,
               (bool[]){query->is_json, query->exits_at_dead_ends, query->rule->most == UNBOUNDED},
               3);
    hash_string(&hash, query->exit_bytes);
    TRY(hash_finish(&hash, &key));
    return cache_get(cache, &kind, &key, &(Builder){lexicon, query}, entry);
}

/* Returns a bit for each of 32 costs, which is set if that cost is at most `slack`. */
static uint32_t affordable_bits(const uint8_t *costs, uint8_t slack)
{
    uint8_t flags[32];
    uint32_t bits = 0;

    for (size_t index = 0; index < 32; index++) {
        flags[index] = costs[index] <= slack;
    }

    /* The multiplication gathers the lowest bits of eight bytes into the top byte. */
    for (size_t index = 0; index < 32; index += 8) {
        uint64_t eight = 0;

        memcpy(&eight, flags + index, sizeof eight);
        bits |= (uint32_t)(eight * 0x0102040810204080 >> 56) << index;
    }
    return bits;
}

bool slice_fill(const CacheEntry *entry, const SliceQuery *query, uint32_t *mask)
{
    const Slice *slice = cache_value(entry);
    const TextRule *rule = query->rule;
    uint32_t slack =
        rule->most - query->place.length - automaton_distance(rule->automaton, query->place.state);
    bool affords_all = slack >= slice->greatest_cost;

    if (!affords_all && slack >= MOST_COST) {
        return false;
    }
    for (size_t word = 0; word < slice->word_count; word++) {
        mask[word] |=
            slice->inside[word] &
            (affords_all ? UINT32_MAX : affordable_bits(slice->costs + 32 * word, (uint8_t)slack));
    }
    return true;
}

const TokenTrie *slice_exits(const CacheEntry *entry)
{
    return &((const Slice *)cache_value(entry))->exits;
}
