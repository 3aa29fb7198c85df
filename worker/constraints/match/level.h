/*
 * Follows one value of a schema, byte by byte, and stops at the first byte after which no valid
 * value is left.
 *
 * The state is a stack with a level for each value that is open: for {"a": [1, "x it has the root,
 * the object, the array and the string. Each level lists its candidates, which are the shapes that
 * its value can still have. A level that ends tells the one around it which of these it had, so the
 * parts of an `anyOf` are followed side by side without multiplying.
 *
 * A level never changes, and reading a byte makes new ones. So a token is tried out by reading it
 * and then rewinding the scratch memory.
 */
#pragma once

#include "worker/constraints/match/characters.h"
#include "worker/constraints/match/frame.h"
#include "worker/constraints/schema/shape.h"
#include "worker/text/output/call_format.h"

enum {
    MAX_WHITESPACE = 12, /* Between two tokens of JSON. That is enough to indent. */
    MAX_SUCCESSORS = 3,
};

/* How a string or a key is delimited. */
typedef struct {
    const char *opening;
    const char *closing; /* If this is empty, the tag around the string ends it. */
    const char *stop;    /* The string's bytes never include this. It may be empty. */
    bool is_json;
} Quoting;

typedef struct Notation {
    Quoting key;
    Quoting string;
    bool is_tagged;               /* The members stand in XML's tags, without braces or commas. */
    const struct Notation *inner; /* This serves the arrays and objects inside. */
} Notation;

typedef struct {
    const Shape *shape;
    union {
        /* For a string or a key. */
        struct {
            union {
                TextPlace place;
                WordSpan span;
            };
            uint32_t owner; /* The index of a key's object among the outer level's candidates. */
        };

        /* For the root, an array or an object. */
        struct {
            const Schema *expected; /* The schema of the member that is being read. */
            const uint8_t *seen;    /* A bit for each name that has come, or NULL for none. */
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

/* A key or an item that has come, and must not come again. */
typedef struct Taken {
    ShapeKind kind; /* It is SHAPE_TEXT for any string. */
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
    struct Level *outer; /* It is NULL at the root. */
    const Notation *notation;
    const Candidate *candidates;
    Taken *taken;
    const char *pending; /* Fixed bytes that come before the phase goes on, or NULL. */
    struct Level *copy;  /* See level_copy. */

    uint32_t candidate_count;
    uint32_t count; /* An array's or an object's members, or the bytes of a string's text. */
    uint32_t start; /* Where a string or a number starts in the answer. */
    uint8_t phase;
    uint8_t spaces;
    uint8_t partial_size; /* The bytes of a string's character that is not whole yet. */
    uint8_t stop_size;    /* How much of its quoting's `stop` the string ends with. */
} Level;

typedef struct {
    Workspace *workspace;
    Text answer; /* The last byte is the one that is being read. */

    /* A byte has several results only where a string has no quotes or no escapes. */
    Level *successors[MAX_SUCCESSORS];
    size_t successor_count;
} LevelReader;

/* levels.c */

Level *level_start(Workspace *workspace, const Schema *schema, NotationKind notation);

/* A copy with another phase and other candidates. NULL if there are none. */
Level *level_with(Workspace *workspace, const Level *level, Phase phase, Candidates candidates);

/* Adds the levels that the answer's last byte leads to, if any, to the reader's successors. */
void level_read(LevelReader *reader, Level *level);

/* Whether the value is whole if the answer ends after its last byte. */
bool level_can_end(const LevelReader *reader, const Level *level);

/* Whether the value is whole, and no byte can be added to it. */
bool level_is_closed(const Level *level);

/* Whether two ways to read a tag's value have led to the same place. The first one counts. */
bool levels_meet(const Level *first, const Level *second);

/* Copies a stack into scratch memory. The originals note their copies, so that these are shared. */
Level *level_copy(Workspace *workspace, Level *level);

/* candidates.c decides what the shapes allow, whatever the notation. */

Candidates candidates_allocate(Workspace *workspace, size_t room);

/* Each gives the candidates that a step leaves. With none, the step cannot be taken. */
Candidates candidates_of_value(Workspace *workspace, const Level *outer, ShapeKind kind);
Candidates candidates_of_key(Workspace *workspace, const Level *object);
Candidates candidates_before_item(Workspace *workspace, const Level *array);
Candidates candidates_at_closing(Workspace *workspace, const Level *container);
Candidates candidates_after_key(Workspace *workspace, const Level *object, Candidates keys);
Candidates candidates_after_value(Workspace *workspace, const Level *outer, Candidates values);

/* For a number with this text, which is either all of it or its start. */
Candidates candidates_of_number(Workspace *workspace, const Level *number, Text text,
                                bool is_whole);

uint8_t *copy_seen(Workspace *workspace, const Candidate *object);
bool may_write_name(const Level *object, const Candidate *owner, size_t name);
bool is_taken(Workspace *workspace, const Level *container, ShapeKind kind, Text text);

/* strings.c does the same for the characters of a string or a key. */

static inline bool level_is_string(const Level *level)
{
    return level->phase == PHASE_IN_KEY || level->phase == PHASE_IN_STRING;
}

static inline const Quoting *level_quoting(const Level *string)
{
    return string->phase == PHASE_IN_KEY ? &string->notation->key : &string->notation->string;
}

/* What the string says, if its bytes end at `end` in the answer. */
Text string_text(const LevelReader *reader, const Level *string, size_t end);

/* Whether some candidate has so few strings that they could all be taken. */
bool string_may_run_out(const Level *string);

/* Whether a candidate that has read nothing has a string left. */
bool string_can_start(Workspace *workspace, const Level *outer, const Candidate *candidate,
                      bool is_key);

Candidates candidates_after_character(const LevelReader *reader, const Level *string,
                                      const Character *character);
Candidates candidates_at_string_end(const LevelReader *reader, const Level *string);
