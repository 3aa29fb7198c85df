/*
 * The text that a rendering writes, and which of its bytes are trusted to spell special tokens.
 *
 * The template's own bytes are trusted, and those of a chat are not. Trust is recorded by memory
 * address, so a slice of a string keeps it, and every function that copies bytes passes it on.
 * Memory is untrusted until trust_text is called for it. In `'<s>' + message.content | trim`, only
 * "<s>" is trusted.
 */
#pragma once

#include "worker/text/jinja/rendering.h"

/* A zeroed Writing is empty. */
typedef struct Writing {
    Buffer text;
    Spans trusted;
} Writing;

void writing_free(Writing *writing);

/* These two functions append to a writing outside a rendering. */
Status writing_add(Writing *writing, Text text, bool is_trusted);
Status writing_add_writing(Writing *writing, const Writing *other);

/* Marks a text's memory as trusted. That memory must last as long as the rendering. */
void trust_text(Jinja *jinja, Text text);

/* Takes off and returns the longest prefix of `text` that is all trusted or all untrusted. */
Text take_run(const Jinja *jinja, Text *text, bool *is_trusted);

/* Copies a text, with its trust, into memory of the rendering's own. */
void copy_text(Jinja *jinja, char *copy, Text text);

/* These two functions keep the trust of `text`. */
void append_text(Jinja *jinja, Writing *writing, Text text);
void append_repeated(Jinja *jinja, Writing *writing, Text text, int64_t count);

/* These two functions append trusted text, which the template or the interpreter has made up. */
void append_own(Jinja *jinja, Writing *writing, Text text);
void append_string(Jinja *jinja, Writing *writing, const char *string);
