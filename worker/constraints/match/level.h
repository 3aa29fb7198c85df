/*
 * Matches one value of a schema, byte by byte, and rejects the first byte after which no valid
 * value can be finished.
 *
 * The state is a stack with a level for each value that is open: for {"a": [1, "x it has the root,
 * the object, the array and the string. Each level lists its candidates, which are the shapes (see
 * schema/shape.h) that its value can still have. When a value ends, the level around it keeps only
 * the candidates that expected one of the value's remaining shapes. So the parts of an `anyOf` are
 * followed side by side, and the states do not multiply.
 *
 * A level never changes: reading a byte makes new ones. So a token is tried out by reading it and
 * then rewinding the scratch memory.
 */
#pragma once

#include "worker/constraints/match/characters.h"
#include "worker/constraints/match/frame.h"
#include "worker/constraints/schema/shape.h"
#include "worker/text/output/call_format.h"

enum {
    MAX_SUCCESSORS = 3,
};

/* How a string or a key is delimited. */
typedef struct {
    const char *opening;
    const char *closing; /* If `closing` is empty, the end tag around the string ends it. */
    const char *stop;    /* The string's bytes never include this text, unless it is empty. */
    bool is_json;
} Quoting;

typedef struct Notation {
    Quoting key;
    Quoting string;
    bool is_tagged;               /* Members are written in XML tags, without braces or commas. */
    const struct Notation *inner; /* Nested arrays and objects use this notation. */
} Notation;

/* A shape that a level's value can still have, and how far the value has got in that shape. */
typedef struct {
    const Shape *shape;
    union {
        /* A string or a key uses these fields. */
        struct {
            union {
                TextPlace place;
                WordSpan span;
            };
            /* For a key, this is its object's index in the outer level's candidates. */
            uint32_t owner;
        };

        /* The root, an array or an object uses these fields. */
        struct {
            const Schema *expected; /* The schema of the member that is being read. */
            /* Has a bit for each named key so far. NULL means no bit is set. */
            const uint8_t *seen;
            uint32_t name_count;
            uint32_t required_count;
            uint32_t next_rank;
            bool lacks_witness;
        };
    };
} Candidate;

typedef struct {
    Candidate *items;
    uint32_t count;
} Candidates;

/* A key, or an item under `uniqueItems`, that has been written and must not be repeated. */
typedef struct Taken {
    ShapeKind kind; /* Every string counts as SHAPE_TEXT here. */
    Text text;
    struct Taken *next;
    struct Taken *copy; /* See level_copy. */
} Taken;

typedef enum {
    PHASE_OPENED, /* The first member or the closing bracket comes next. */
    PHASE_BEFORE_KEY,
    PHASE_BEFORE_COLON,
    PHASE_BEFORE_VALUE,
    PHASE_AFTER_VALUE,
    PHASE_IN_KEY,
    PHASE_IN_STRING,
    PHASE_IN_NUMBER,
} Phase;

typedef struct Level {
    struct Level *outer; /* The root has no outer level. */
    const Notation *notation;
    const Candidate *candidates;
    Taken *taken;
    const char *pending; /* NULL, or fixed bytes that must come first, such as the "ull" of null. */
    struct Level *copy;  /* See level_copy. */

    uint32_t candidate_count;
    /* Counts the members of an array or object so far, or a string's decoded bytes. */
    uint32_t count;
    uint32_t start; /* The offset in the answer at which a string or a number starts. */
    uint8_t phase;
    uint8_t spaces;
    uint8_t partial_size; /* The number of bytes read of a string's incomplete character. */
    /* The number of bytes of its quoting's `stop` that the string ends with. */
    uint8_t stop_size;
} Level;

typedef struct {
    Workspace *workspace;
    Text answer; /* The answer so far, whose last byte is the one that is being read. */

    /* A byte leads to several levels only where a string has no quotes or no escapes. */
    Level *successors[MAX_SUCCESSORS];
    size_t successor_count;
} LevelReader;

/* levels.c reads the syntax: brackets, commas, quotes and whitespace. */

Level *level_start(Workspace *workspace, const Schema *schema, NotationKind notation);

/* Copies a level with another phase and other candidates. Returns NULL if there are none. */
Level *level_with(Workspace *workspace, const Level *level, Phase phase, Candidates candidates);

/* Adds the levels that the answer's last byte leads to, if any, to the reader's successors. */
void level_read(LevelReader *reader, Level *level);

/* Whether the value would be complete if the answer ended here. */
bool level_can_end(const LevelReader *reader, const Level *level);

/* Whether the value is complete, and no byte can be added to it. */
bool level_is_closed(const Level *level);

/*
 * Whether two readings of an XML tag's value have reached the same place between tags. The matcher
 * then keeps only the first.
 */
bool levels_meet(const Level *first, const Level *second);

/*
 * Copies a stack of levels into the workspace's scratch memory, for garbage collection. Each
 * original remembers its copy in `copy`, so that what two stacks share is copied only once.
 */
Level *level_copy(Workspace *workspace, Level *level);

/* candidates.c decides what the shapes allow, whatever the notation. */

Candidates candidates_allocate(Workspace *workspace, size_t room);

/*
 * Each of these functions returns the candidates that remain after one step, such as starting a
 * value or closing a bracket. If none remain, the step is not allowed.
 */
Candidates candidates_of_value(Workspace *workspace, const Level *outer, ShapeKind kind);
Candidates candidates_of_key(Workspace *workspace, const Level *object);
Candidates candidates_before_item(Workspace *workspace, const Level *array);
Candidates candidates_at_closing(Workspace *workspace, const Level *container);
Candidates candidates_after_key(Workspace *workspace, const Level *object, Candidates keys);
Candidates candidates_after_value(Workspace *workspace, const Level *outer, Candidates values);

/* Returns the candidates that allow `text`, as a whole number or as the start of one. */
Candidates candidates_of_number(Workspace *workspace, const Level *number, Text text,
                                bool is_whole);

uint8_t *copy_seen(Workspace *workspace, const Candidate *object);
bool may_write_name(const Level *object, const Candidate *owner, size_t name);
bool is_taken(Workspace *workspace, const Level *container, ShapeKind kind, Text text);

/* strings.c decides what the shapes allow of the characters of a string or a key. */

static inline bool level_is_string(const Level *level)
{
    return level->phase == PHASE_IN_KEY || level->phase == PHASE_IN_STRING;
}

static inline const Quoting *level_quoting(const Level *string)
{
    return string->phase == PHASE_IN_KEY ? &string->notation->key : &string->notation->string;
}

/* Returns the string's decoded text, given that its bytes end at offset `end` of the answer. */
Text string_text(const LevelReader *reader, const Level *string, size_t end);

/* Whether some candidate has finitely many strings, so that earlier members may use them up. */
bool string_may_run_out(const Level *string);

/* Whether a candidate that has read nothing yet allows some string that is not taken. */
bool string_can_start(Workspace *workspace, const Level *outer, const Candidate *candidate,
                      bool is_key);

Candidates candidates_after_character(const LevelReader *reader, const Level *string,
                                      const Character *character);
Candidates candidates_at_string_end(const LevelReader *reader, const Level *string);
