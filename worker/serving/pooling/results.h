/* Turns the model's raw floats into embeddings, probabilities and rankings. */
#pragma once

#include "worker/serving/catalogue/fingerprint.h"
#include "worker/serving/pooling/inputs.h"

typedef struct {
    size_t index; /* The document's place in the request. */
    float score;
    float raw_score; /* The order goes by this, because the sigmoid rounds large scores to 1. */
} RankedDocument;

/* Zeroed, the results are empty. */
typedef struct {
    size_t count;        /* The inputs, or the documents that are kept in the ranking. */
    size_t width;        /* The floats of one input: its dimensions, its labels, or one score. */
    float *values;       /* [inputs, width], in the order of the request. */
    size_t *best_labels; /* For TASK_CLASSIFY, the label with each input's highest score. */
    RankedDocument *ranking; /* For TASK_RERANK, with the best document first. */

    bool normalizes; /* For TASK_EMBED. */
    Labels labels;   /* For the other tasks. */

    size_t prompt_tokens;
    size_t cached_tokens;
    Fingerprint fingerprint;
    TextFormat *format; /* The results hold a share of it, for its labels' names. */
} PoolingResults;

void pooling_results_free(PoolingResults *results);

static inline const float *pooling_values(const PoolingResults *results, size_t index)
{
    return results->values + index * results->width;
}

/* The name of an input's best label. It points into the results, or into `spare`. */
static inline const char *pooling_label(const PoolingResults *results, size_t index,
                                        DefaultLabel *spare)
{
    return label_name(&results->labels, results->best_labels[index], spare);
}

/* pooling.c calls the functions below, in this order. `raw` has the floats that the engine gave. */

Status pooling_results_plan(const PoolingRequest *request, const PoolingModel *model,
                            PoolingResults *results);
Status pooling_results_reserve(const PoolingRequest *request, PoolingResults *results);
Status pooling_results_put(const PoolingRequest *request, size_t index, const Buffer *raw,
                           PoolingResults *results);
void pooling_results_finish(const PoolingRequest *request, PoolingResults *results);
