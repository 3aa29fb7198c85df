#include "worker/text/tokenizer/added_tokens.h"

#include <utf8proc.h>

/* A node of the trie. Node 0 is the root, so a link of 0 means that there is no such node. */
typedef struct {
    uint32_t first_child;
    uint32_t next_sibling;
    char byte;
    bool has_token;
    AddedToken token;
} Node;

static Node *node_at(const AddedTokens *added, uint32_t index)
{
    return (Node *)added->nodes.data + index;
}

static uint32_t find_child(const AddedTokens *added, uint32_t parent, char byte)
{
    uint32_t child = node_at(added, parent)->first_child;

    while (child != 0 && node_at(added, child)->byte != byte) {
        child = node_at(added, child)->next_sibling;
    }
    return child;
}

Status added_tokens_insert(AddedTokens *added, Text content, AddedToken token)
{
    uint32_t index = 0;

    if (added->nodes.size == 0) {
        TRY(buffer_append(&added->nodes, &(Node){0}, sizeof(Node)));
    }

    for (size_t offset = 0; offset < content.size; offset++) {
        uint32_t child = find_child(added, index, content.data[offset]);
        if (child == 0) {
            Node node = {.next_sibling = node_at(added, index)->first_child,
                         .byte = content.data[offset]};
            child = (uint32_t)(added->nodes.size / sizeof node);
            TRY(buffer_append(&added->nodes, &node, sizeof node));
            node_at(added, index)->first_child = child;
        }
        index = child;
    }

    added->starts_token[(uint8_t)content.data[0]] = true;
    added->needs_trust |= token.needs_trust;
    node_at(added, index)->has_token = true;
    node_at(added, index)->token = token;
    return success();
}

void added_tokens_free(AddedTokens *added)
{
    buffer_free(&added->nodes);
}

static bool is_allowed(const AddedToken *token, Trust trust, size_t start, size_t end)
{
    if (trust.trusted == NULL || !token->needs_trust ||
        spans_cover(trust.trusted, (Span){start + token->prefix_size, end})) {
        return true;
    }
    *trust.has_left_text = true;
    return false;
}

/* Returns the longest allowed token that starts at `start` and sets `end`, or returns NULL. */
static const AddedToken *longest_at(const AddedTokens *added, Text text, Trust trust, size_t start,
                                    size_t *end)
{
    const AddedToken *longest = NULL;
    uint32_t index = 0;

    for (size_t offset = start; offset < text.size && added->nodes.size > 0; offset++) {
        index = find_child(added, index, text.data[offset]);
        if (index == 0) {
            break;
        }

        const Node *node = node_at(added, index);
        if (node->has_token && is_allowed(&node->token, trust, start, offset + 1)) {
            longest = &node->token;
            *end = offset + 1;
        }
    }
    return longest;
}

typedef struct {
    int32_t value; /* The code point, or zero past either end of the text. */
    size_t size;
} Character;

static Character character_after(Text text, size_t offset)
{
    Character character = {0};

    if (offset < text.size) {
        character.size =
            (size_t)utf8proc_iterate((const uint8_t *)text.data + offset,
                                     (utf8proc_ssize_t)(text.size - offset), &character.value);
    }
    return character;
}

static Character character_before(Text text, size_t offset)
{
    while (offset > 0) {
        if ((text.data[--offset] & 0xC0) != 0x80) {
            return character_after(text, offset);
        }
    }
    return (Character){0};
}

static bool is_space(Character character)
{
    utf8proc_category_t category = utf8proc_category(character.value);

    return (character.value >= '\t' && character.value <= '\r') || character.value == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* Matches Unicode's \w: letters, marks, digits, letter numbers, connectors and the two joiners. */
static bool is_word(Character character)
{
    utf8proc_category_t category = utf8proc_category(character.value);

    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || character.value == 0x200C ||
           character.value == 0x200D;
}

static bool touches_word(Text text, size_t start, size_t end)
{
    return is_word(character_before(text, start)) || is_word(character_after(text, end));
}

Status added_tokens_split(const AddedTokens *added, Piece piece, Trust trust,
                          Status (*found)(void *context, uint32_t token), PieceSink between)
{
    Text text = piece.text;
    size_t passed = 0;

    for (size_t offset = 0, turn = 0; offset < text.size;) {
        if (!added->starts_token[(uint8_t)text.data[offset]]) {
            offset++;
            continue;
        }
        TRY_CANCELLATION(turn);
        turn++;

        size_t start = offset;
        size_t end = offset + 1;
        const AddedToken *token = longest_at(added, text, trust, start, &end);

        offset = end;
        if (token == NULL || (token->single_word && touches_word(text, start, end))) {
            continue;
        }

        while (token->strip_left && start > passed && is_space(character_before(text, start))) {
            start -= character_before(text, start).size;
        }
        end = token->strip_right ? larger(end, passed) : end;
        while (token->strip_right && is_space(character_after(text, end))) {
            end += character_after(text, end).size;
        }

        TRY(pass_on(between, piece, passed, start));
        TRY(found(between.context, token->id));
        passed = end;
    }
    return pass_on(between, piece, passed, text.size);
}
