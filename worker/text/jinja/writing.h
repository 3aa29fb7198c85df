/*
 * Text that a rendering writes, and which of its bytes are trusted.
 *
 * The template's own bytes are trusted, and those of a chat are not. Trust goes by address, so any
 * slice of a string has it without more ado, and whatever copies bytes passes it on. Memory that
 * nobody has declared is untrusted. In `'<s>' + message.content | trim` only "<s>" is trusted.
 */
#pragma once

#include "worker/text/jinja/rendering.h"

/* Zeroed, it is empty. */
typedef struct Writing {
    Buffer text;
    Spans trusted;
} Writing;

void writing_free(Writing *writing);

/* Both append outside a rendering. */
Status writing_add(Writing *writing, Text text, bool is_trusted);
Status writing_add_writing(Writing *writing, const Writing *other);

/* The text's memory must last as long as the rendering. */
void trust_text(Jinja *jinja, Text text);

/* Removes the longest start that is all trusted or all untrusted from a text, and gives it. */
Text take_run(const Jinja *jinja, Text *text, bool *is_trusted);

/* Copies a text, with its trust, into memory of the rendering's own. */
void copy_text(Jinja *jinja, char *copy, Text text);

/* Both keep the trust of `text`. */
void append_text(Jinja *jinja, Writing *writing, Text text);
void append_repeated(Jinja *jinja, Writing *writing, Text text, int64_t count);

/* Both are for text that the template or the interpreter has made up, which is trusted. */
void append_own(Jinja *jinja, Writing *writing, Text text);
void append_string(Jinja *jinja, Writing *writing, const char *string);
