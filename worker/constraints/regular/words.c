/* Builds the automaton of a list of words, by minimizing their trie. */
#include "worker/constraints/words.h"
#include "worker/constraints/regular/draft.h"
#include "worker/constraints/regular/unicode.h"

/* A node of the trie stands for the sorted words from `first` up to `end`, which share a prefix. */
typedef struct {
    uint32_t first;
    uint32_t end;
} TrieNode;

typedef struct {
    Text *rests; /* For each word, this is the part that the trie has not yet read. */
    Alphabet alphabet;
    LIST(TrieNode) nodes;
    Draft draft;
} Trie;

/* Each character of the words has a symbol of its own, and all others share one. */
static Alphabet alphabet_of_words(Workspace *workspace, const Words *words)
{
    Interner seen = {0};
    ValueList characters = {0};
    AlphabetBuilder builder = {0};
    uint32_t next = 0;

    for (size_t index = 0; index < words->count; index++) {
        for (Text rest = words->items[index]; rest.size > 0;) {
            uint32_t character = unicode_take(&rest);

            if (intern(workspace, &seen, VALUES(character)) == characters.count) {
                LIST_PUSH(workspace, characters, character);
            }
        }
    }
    sort_values(workspace, &characters);

    for (size_t index = 0; index < characters.count; index++) {
        uint32_t character = characters.items[index];

        if (next < character) {
            alphabet_add(workspace, &builder, (Range){next, character - 1}, (Values){0});
        }
        alphabet_add(workspace, &builder, (Range){character, character}, VALUES(character));
        next = character + 1;
    }
    alphabet_add(workspace, &builder, (Range){next, LAST_CODE_POINT}, (Values){0});
    return alphabet_built(&builder);
}

static void add_trie_state(Workspace *workspace, Trie *trie, TrieNode node)
{
    uint32_t previous = UINT32_MAX;

    workspace_spend(workspace, node.end - node.first);
    draft_add_state(workspace, &trie->draft, trie->rests[node.first].size == 0);
    for (uint32_t word = node.first; word < node.end; word++) {
        if (trie->rests[word].size == 0) {
            continue;
        }

        uint32_t interval = alphabet_find(&trie->alphabet, unicode_take(&trie->rests[word]));
        uint32_t symbol = trie->alphabet.intervals[interval].symbol;
        if (symbol != previous) {
            draft_add_edge(workspace, &trie->draft,
                           (Edge){symbol, symbol, (uint32_t)trie->nodes.count});
            LIST_PUSH(workspace, trie->nodes, (TrieNode){word});
        }
        trie->nodes.items[trie->nodes.count - 1].end = word + 1;
        previous = symbol;
    }
}

static const void *build_trie(Workspace *workspace, const void *input)
{
    const Words *words = input;
    Trie trie = {workspace_borrow(workspace, words->count, sizeof(Text)),
                 alphabet_of_words(workspace, words)};

    memcpy(trie.rests, words->items, words->count * sizeof(Text));
    sort_charged(workspace, trie.rests, words->count, sizeof(Text), compare_leading_texts);

    LIST_PUSH(workspace, trie.nodes, (TrieNode){0, (uint32_t)words->count});
    for (size_t state = 0; state < trie.nodes.count; state++) {
        add_trie_state(workspace, &trie, trie.nodes.items[state]);
    }
    return draft_finish(workspace, &trie.draft, trie.alphabet, 0);
}

const Automaton *automaton_of_words(Workspace *workspace, const Text *words, size_t count)
{
    return count > 0 ? build_in_scratch(workspace, build_trie, &(Words){words, count}) : NULL;
}
