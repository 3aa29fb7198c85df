/* Shortens an input, and keeps the tokens that surround its content. */
#pragma once

#include "worker/text/tokenizer/tokenizer.h"

/*
 * The tokens that every input of a request has around its content: BOS and EOS, an embedding's
 * prompt, or all of a reranker's prompt but the document.
 */
typedef struct {
    IdList before;
    IdList after;
} Surround;

void surround_free(Surround *surround);

/* Puts the tokens of a whole input into an empty list, given that input's content. */
typedef Status ContentEncoder(const void *context, Text content, TokenLimits limits,
                              IdList *tokens);

/*
 * Encodes two inputs that differ only in their content, and takes what they start and end with.
 * Encoding the surround alone would not do, since a token may span its edge.
 */
Status surround_find(ContentEncoder *encode, const void *context, TokenLimits limits,
                     Surround *surround);

typedef struct {
    size_t most_tokens;  /* In the whole input. */
    size_t most_content; /* Between `before` and `after`. SIZE_MAX sets no limit in either. */
    bool cuts_left;      /* The content loses its start, and not its end. */
} Truncation;

/* Cuts the content of `tokens`. It fails if the surround leaves no room for any content. */
Status truncate_content(const Surround *surround, Truncation truncation, IdList *tokens);
