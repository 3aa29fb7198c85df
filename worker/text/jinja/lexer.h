/* Cuts a template into lexemes, and trims the text around tags: trim_blocks and lstrip_blocks. */
#pragma once

#include "worker/text/jinja/values.h"

typedef enum {
    LEXEME_END, /* The end of the template. */
    LEXEME_TEXT,
    LEXEME_PRINT, /* {{ */
    LEXEME_TAG,   /* {% */
    LEXEME_CLOSE, /* }} or %} */
    LEXEME_NAME,
    LEXEME_SYMBOL,
    LEXEME_LITERAL, /* A string or a number. */
} LexemeKind;

typedef struct {
    LexemeKind kind;
    size_t line;
    const Value *value; /* A literal's value, or the spelling of a text, a name or a symbol. */
} Lexeme;

/* Fills `lexemes` with Lexeme structs, the last of which is LEXEME_END. */
void lex(Jinja *jinja, Text source, Buffer *lexemes);
