#include "worker/text/tokenizer/added_tokens.h"

#include <utf8proc.h>

#include "common/characters.h"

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

/* Matches Unicode's White_Space, which lacks the U+001C to U+001F that is_space accepts. */
static bool is_white_space(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);

    return (character >= '\t' && character <= '\r') || character == 0x85 ||
           (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

/* Matches Unicode's \w: letters, marks, digits, letter numbers, connectors and the two joiners. */
static bool is_word(int32_t character)
{
    utf8proc_category_t category = utf8proc_category(character);

    return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
           category == UTF8PROC_CATEGORY_PC || character == 0x200C || character == 0x200D;
}

static bool touches_word(Text text, size_t start, size_t end)
{
    Text before = {text.data, start};
    Text after = text_after(text, end);

    return (before.size > 0 && is_word(take_last(&before))) ||
           (after.size > 0 && is_word(take_first(&after)));
}

/* Moves `start` back over white space, but not past `lowest`. */
static size_t start_of_spaces(Text text, size_t lowest, size_t start)
{
    for (Text before = {text.data, start}; start > lowest && is_white_space(take_last(&before));) {
        start = before.size;
    }
    return start;
}

/* Moves `end` forward over white space. */
static size_t end_of_spaces(Text text, size_t end)
{
    for (Text after = text_after(text, end);
         after.size > 0 && is_white_space(take_first(&after));) {
        end = text.size - after.size;
    }
    return end;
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

        start = token->strip_left ? start_of_spaces(text, passed, start) : start;
        end = token->strip_right ? end_of_spaces(text, larger(end, passed)) : end;

        TRY(pass_on(between, piece, passed, start));
        TRY(found(between.context, token->id));
        passed = end;
    }
    return pass_on(between, piece, passed, text.size);
}
