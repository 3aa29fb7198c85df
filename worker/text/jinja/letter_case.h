/* Python's changes of case, which may change a string's length: 'ß'.upper() is 'SS'. */
#pragma once

#include "worker/text/jinja/values.h"

typedef enum {
    CASE_UPPER,
    CASE_LOWER,
    CASE_FOLDED,
    CASE_SWAPPED,
    CASE_CAPITALIZED,
    CASE_TITLE,
} LetterCase;

const Value *change_case(Jinja *jinja, Text text, LetterCase wanted);

bool is_lowercase(int32_t character);
bool is_uppercase(int32_t character);

/* Whether a character is lowercase, uppercase, or titlecase like 'ǅ'. */
bool is_cased(int32_t character);
