#include "worker/text/tokenizer/token_bound.h"

#include "worker/text/tokenizer/byte_level.h"

#define WHOLE_TOKEN 65536

static uint32_t share_of(size_t longest_token)
{
    return longest_token > 0 ? (uint32_t)(WHOLE_TOKEN / longest_token) : 0;
}

/* Returns the sum of the shares of a character's bytes, or zero if the character is not a token. */
static uint32_t share_of_character(const Bpe *bpe, Text character)
{
    uint32_t share = 0;

    if (bpe_find(bpe, character) == NO_TOKEN) {
        return 0;
    }
    for (size_t index = 0; index < character.size; index++) {
        share += share_of(bpe->longest_with[(uint8_t)character.data[index]]);
    }
    return share;
}

static bool has_every_byte_token(const Bpe *bpe)
{
    return !ids_contain(bpe->byte_tokens, COUNT_OF(bpe->byte_tokens), NO_TOKEN);
}

/* Returns the share of a byte that reaches BPE unchanged, without the byte-level alphabet. */
static uint32_t share_of_byte(const Bpe *bpe, uint8_t byte)
{
    uint32_t share = byte < 0x80 ? share_of_character(bpe, (Text){(const char *)&byte, 1}) : 0;

    if (share > 0 || !has_every_byte_token(bpe)) {
        return share;
    }

    /* The byte ends up in a token either as itself or spelled like "<0xE6>". */
    return share_of(larger(bpe->longest_with[byte], bpe->longest_with['<']));
}

/* Gives a space the share of the mark that this step replaces it with. */
static void undo_marking(const PretokenizerStep *step, TokenBound *bound)
{
    uint32_t share = 0;

    for (size_t index = 0; index < step->mark.size; index++) {
        share += bound->shares[(uint8_t)step->mark.data[index]];
    }
    bound->shares[' '] = (uint32_t)smaller(share, WHOLE_TOKEN);
}

void token_bound_create(const Pretokenizer *pretokenizer, const Bpe *bpe, TokenBound *bound)
{
    size_t count = pretokenizer->count;
    bool spells_bytes = count > 0 && pretokenizer->steps[count - 1].kind == PRETOKENIZE_SPELL_BYTES;

    for (size_t byte = 0; byte < COUNT_OF(bound->shares); byte++) {
        char spelled[BYTE_LEVEL_MOST_BYTES];

        bound->shares[byte] =
            spells_bytes
                ? share_of_character(bpe, (Text){spelled, byte_level_spell((uint8_t)byte, spelled)})
                : share_of_byte(bpe, (uint8_t)byte);
    }

    /* Steps that only cut change no share. A step that may drop any text leaves no bound. */
    for (size_t index = count; index-- > 0;) {
        if (pretokenizer->steps[index].kind == PRETOKENIZE_MARK_SPACES) {
            undo_marking(&pretokenizer->steps[index], bound);
        } else if (pretokenizer->steps[index].kind == PRETOKENIZE_KEEP_MATCHES) {
            *bound = (TokenBound){0};
        }
    }
}

size_t token_bound_of(const TokenBound *bound, Text text)
{
    uint64_t sum = 0;

    for (size_t index = 0; index < text.size; index++) {
        sum += bound->shares[(uint8_t)text.data[index]];
    }
    return (size_t)(sum / WHOLE_TOKEN);
}
