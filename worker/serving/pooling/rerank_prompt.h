/* Joins a query and a document into the prompt that a reranker scores. */
#pragma once

#include "worker/serving/pooling/request.h"
#include "worker/serving/pooling/truncation.h"

/* What the prompts of one request share. It points into the request. */
typedef struct {
    const RerankOptions *options;
    const TextFormat *format;
    Text template; /* If this is empty, the query and the document are the tokenizer's pair. */
    Text instruction;
} RerankPrompt;

/*
 * Chooses how the documents are scored: by the score head if `label_count` is not 0, and otherwise
 * by the answer "yes" against "no".
 */
Status rerank_prompt_choose(const PoolingRequest *request, const TextFormat *format,
                            size_t label_count, RerankPrompt *prompt, Readout *readout);

/* Finds the tokens around each document. `surround` starts zeroed. */
Status rerank_prompt_surround(const RerankPrompt *prompt, bool with_special_tokens,
                              TokenLimits limits, Surround *surround);

/* Appends the tokens of a document's whole prompt. */
Status rerank_prompt_encode(const RerankPrompt *prompt, const Surround *surround, Text document,
                            TokenLimits limits, IdList *tokens);
