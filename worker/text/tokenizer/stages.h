/* What the stages of a tokenizer have in common. */
#pragma once

#include "common/cancellation.h"
#include "common/json/json.h"

enum {
    MAX_TOKEN_ID = (1 << 22) - 1,
    MAX_STEPS = 16,
};

/* Checks for cancellation once in 4,096 turns, for a loop too tight to read the clock in each. */
#define TRY_CANCELLATION(turn)         \
    do {                               \
        if ((turn) % 4096 == 4095) {   \
            TRY(cancellation_check()); \
        }                              \
    } while (0)

/* A stretch of the text on its way through the stages. It is valid UTF-8 and never empty. */
typedef struct {
    Text text;
    bool starts_text;
} Piece;

typedef struct {
    Status (*receive)(void *context, Piece piece);
    void *context;
} PieceSink;

/* Passes on bytes [start, end) of a piece, unless there are none. */
static inline Status pass_on(PieceSink sink, Piece piece, size_t start, size_t end)
{
    if (start >= end) {
        return success();
    }
    Piece part = {{piece.text.data + start, end - start}, piece.starts_text && start == 0};
    return sink.receive(sink.context, part);
}

/* The steps of one stage, with every "Sequence" flattened. They belong to the parsed file. */
typedef struct {
    const json_t *items[MAX_STEPS];
    size_t count;
} Steps;

/* Appends the steps of `stage`, which may be NULL. A Sequence lists its steps under `list_name`. */
Status steps_collect(const json_t *stage, const char *list_name, Steps *steps);

/* Copies a string field, which must not be empty. */
Status copy_string_field(const json_t *object, const char *name, Buffer *copy);

/* Appends `text` with every `pattern`, which is not empty, replaced. */
Status append_replacing(Buffer *output, Text text, Text pattern, Text replacement);
