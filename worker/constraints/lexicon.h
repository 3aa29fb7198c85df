/* A vocabulary, made ready for grammars. It never changes, so threads may share it. */
#pragma once

#include "common/digest.h"
#include "loader/vocabulary.h"
#include "worker/constraints/xgrammar/xgrammar.h"

/* How far a text is into a character of UTF-8. Zero is between two. */
typedef uint8_t Utf8State;

typedef struct Lexicon Lexicon;

/* Of one model's vocabularies, those with the same digest make the same lexicon. */
Status lexicon_digest(const Vocabulary *vocabulary, Digest *digest);

/* `vocab_size` is the model's. The lexicon does not point into the vocabulary. */
Status lexicon_create(const Vocabulary *vocabulary, size_t vocab_size, Lexicon **lexicon);
void lexicon_destroy(Lexicon *lexicon);

XgCompiler *lexicon_compiler(const Lexicon *lexicon);

/* About how much memory it can come to take. */
size_t lexicon_size(const Lexicon *lexicon);

/*
 * Takes two kinds of token out of a grammar's mask: markers, and those that would make the text
 * invalid UTF-8, which XGrammar lets through. `markers` are the ones to leave as they are.
 */
void lexicon_filter(const Lexicon *lexicon, Utf8State state, const uint32_t *markers,
                    size_t marker_count, uint32_t *mask);

/* For a token that the filter has let through. */
Utf8State lexicon_next_state(const Lexicon *lexicon, Utf8State state, uint32_t token);
