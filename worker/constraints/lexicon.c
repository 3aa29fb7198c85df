#include "worker/constraints/lexicon.h"

#include <stdlib.h>
#include <string.h>

#include "common/utf8.h"
#include "loader/hash.h"
#include "worker/text/reply_syntax.h"

/* XGrammar's tables for one token, and its cache of rules. */
#define BYTES_PER_TOKEN 160
#define RULE_CACHE_SIZE (16 * MEBIBYTE)

/*
 * For each state, the start of a character that is in it. States 1 to 3 lack that many bytes, and
 * the other four restrict their second byte.
 */
static const char *const beginnings[] = {"",     "\xC2", "\xE1", "\xF1",
                                         "\xE0", "\xED", "\xF0", "\xF4"};

enum {
    STATE_COUNT = COUNT_OF(beginnings),
    INVALID = STATE_COUNT,
};

struct Lexicon {
    size_t vocab_size;
    XgCompiler *compiler;
    Utf8State *next_states; /* [token, state] */
    uint32_t *valid_tokens; /* A mask for each state. */
    IdList markers;
};

static size_t word_count(const Lexicon *lexicon)
{
    return divide_up(lexicon->vocab_size, 32);
}

static bool is_marker(const Vocabulary *vocabulary, uint32_t token)
{
    Text spelling = vocabulary_spelling(vocabulary, token);

    return vocabulary_entry(vocabulary, token).special_size > 0 &&
           marker_at(spelling).size == spelling.size;
}

/* A special token has no bytes in an answer's text, unless it is a marker. */
static Text bytes_of(const Vocabulary *vocabulary, uint32_t token)
{
    bool is_hidden =
        vocabulary_entry(vocabulary, token).special_size > 0 && !is_marker(vocabulary, token);

    return is_hidden ? text_of("") : vocabulary_spelling(vocabulary, token);
}

Status lexicon_digest(const Vocabulary *vocabulary, Digest *digest)
{
    Hash hash = hash_start();

    for (size_t index = 0; index < vocabulary->added.count; index++) {
        uint32_t token = vocabulary->added_ids[index];
        Text bytes = bytes_of(vocabulary, token);

        hash_size(&hash, token);
        hash_size(&hash, is_marker(vocabulary, token));
        hash_size(&hash, bytes.size);
        hash_bytes(&hash, bytes.data, bytes.size);
    }
    return hash_finish(&hash, digest);
}

static Utf8State state_after_byte(Utf8State state, char byte)
{
    char character[] = {beginnings[state][0], byte};
    uint8_t value = (uint8_t)byte;

    if (state > 0) {
        uint8_t lead = (uint8_t)character[0];
        Utf8State lacking = lead >= 0xF0 ? 2 : lead >= 0xE0;

        return utf8_first(character, 2).kind == UTF8_INVALID ? INVALID : lacking;
    }

    Utf8Kind kind = utf8_first(&byte, 1).kind;
    if (kind != UTF8_INCOMPLETE) {
        return kind == UTF8_VALID ? 0 : INVALID;
    }
    for (size_t restricted = 4; restricted < STATE_COUNT; restricted++) {
        if (beginnings[restricted][0] == byte) {
            return (Utf8State)restricted;
        }
    }
    return value >= 0xF0 ? 3 : value >= 0xE0 ? 2 : 1;
}

static void note_states(Lexicon *lexicon, size_t token, Text bytes)
{
    for (size_t first = 0; first < STATE_COUNT; first++) {
        Utf8State state = (Utf8State)first;

        for (size_t index = 0; index < bytes.size && state != INVALID; index++) {
            state = state_after_byte(state, bytes.data[index]);
        }
        lexicon->next_states[token * STATE_COUNT + first] = state;
        lexicon->valid_tokens[first * word_count(lexicon) + token / 32] |=
            (uint32_t)(state != INVALID) << token % 32;
    }
}

/* `escaped` has room for the spellings of the markers. */
static Status read_tokens(Lexicon *lexicon, const Vocabulary *vocabulary, Text *spellings,
                          Phrase *escaped)
{
    for (uint32_t token = 0; token < lexicon->vocab_size; token++) {
        Text bytes = spellings[token] = bytes_of(vocabulary, token);

        if (is_marker(vocabulary, token) && lexicon->markers.count < MAX_MARKERS) {
            char *text = escaped[lexicon->markers.count].text;

            text[0] = MARKER_ESCAPE;
            memcpy(text + 1, bytes.data, bytes.size);
            spellings[token] = (Text){text, bytes.size + 1};
            TRY(id_list_push(&lexicon->markers, token));
        }
        note_states(lexicon, token, spellings[token]);
    }
    return xg_compiler_create(spellings, lexicon->vocab_size, &lexicon->compiler);
}

Status lexicon_create(const Vocabulary *vocabulary, size_t vocab_size, Lexicon **created)
{
    Lexicon *lexicon = calloc(1, sizeof *lexicon);
    if (lexicon == NULL) {
        return out_of_memory("a grammar's vocabulary");
    }

    Text *spellings = calloc(vocab_size, sizeof *spellings);
    Phrase escaped[MAX_MARKERS];

    lexicon->vocab_size = vocab_size;
    lexicon->next_states = calloc(vocab_size, STATE_COUNT);
    lexicon->valid_tokens = calloc(STATE_COUNT * word_count(lexicon), sizeof(uint32_t));

    Status status =
        spellings != NULL && lexicon->next_states != NULL && lexicon->valid_tokens != NULL
            ? read_tokens(lexicon, vocabulary, spellings, escaped)
            : out_of_memory("a grammar's vocabulary");
    free(spellings);

    if (failed(status)) {
        lexicon_destroy(lexicon);
        return status;
    }
    *created = lexicon;
    return success();
}

void lexicon_destroy(Lexicon *lexicon)
{
    if (lexicon != NULL) {
        xg_compiler_destroy(lexicon->compiler);
        free(lexicon->next_states);
        free(lexicon->valid_tokens);
        id_list_free(&lexicon->markers);
        free(lexicon);
    }
}

XgCompiler *lexicon_compiler(const Lexicon *lexicon)
{
    return lexicon->compiler;
}

size_t lexicon_size(const Lexicon *lexicon)
{
    return lexicon->vocab_size * BYTES_PER_TOKEN + RULE_CACHE_SIZE;
}

void lexicon_filter(const Lexicon *lexicon, Utf8State state, const uint32_t *markers,
                    size_t marker_count, uint32_t *mask)
{
    size_t words = word_count(lexicon);
    const uint32_t *valid = lexicon->valid_tokens + state * words;

    for (size_t word = 0; word < words; word++) {
        mask[word] &= valid[word];
    }
    for (size_t index = 0; index < lexicon->markers.count; index++) {
        uint32_t token = lexicon->markers.items[index];

        if (!ids_contain(markers, marker_count, token)) {
            mask[token / 32] &= ~(1U << token % 32);
        }
    }
}

Utf8State lexicon_next_state(const Lexicon *lexicon, Utf8State state, uint32_t token)
{
    return lexicon->next_states[(size_t)token * STATE_COUNT + state];
}
