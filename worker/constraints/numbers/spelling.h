/* Reads the start of a JSON number, and tells which values it can still become. */
#pragma once

#include <limits.h>

#include "common/buffer.h"
#include "worker/constraints/numbers/decimal.h"

enum {
    MAX_EXPONENT_DIGITS = 4,
    MAX_EXPONENT = 9999,
    ALL_DIGITS = INT_MAX,
};

/* In "-0.0250e-1", the digits are "250", the point is -1, and the exponent is 1 with the sign -1.
 */
typedef struct {
    bool is_negative;
    bool is_complete; /* The text is a whole JSON number. */
    bool is_plain;    /* The text has neither a fraction nor an exponent. */
    bool has_exponent;
    int exponent_sign; /* The sign is 0 until the byte after the `e` has come. */
    int exponent;
    int point;
    int count;
    char digits[MAX_DIGITS];
} Spelling;

/*
 * Returns false if no JSON number starts with the text. The leading zeros, and the digits after
 * them, are each limited to MAX_DIGITS, which still leaves a way to write every value.
 */
bool spelling_read(Text text, Spelling *spelling);

/* Returns the value without its sign. The result points into `spelling`. */
Decimal spelling_value(const Spelling *spelling);

/*
 * The values that the start of a number can still become: those that begin with certain digits, and
 * have their decimal point in one of a few ranges.
 */
typedef struct {
    Decimal start; /* The point of `start` does not count. */
    int settled;   /* This many leading digits are fixed: those of `start`, and then zeros. */
    int range_count;
    struct {
        int first;
        int last;
    } points[MAX_EXPONENT_DIGITS];
} Completions;

#define EVERY_VALUE ((Completions){.settled = 0})

Completions completions_of_value(Decimal value);

/* Returns what the spelling can become with any further bytes. */
Completions completions_of(const Spelling *spelling);

/* Returns what the spelling can become with further digits alone. */
Completions completions_of_plain(const Spelling *spelling);

bool completions_include(const Completions *completions, Decimal value);

/* Moves the cut up to the next completion, unless it is at one. Returns false if none is left. */
bool completions_advance(const Completions *completions, Cut *cut);
