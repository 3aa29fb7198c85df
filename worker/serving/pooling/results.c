#include "worker/serving/pooling/results.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/memory_tracker.h"

/* As in torch.nn.functional.normalize, so that a vector of zeros stays one. */
#define SMALLEST_LENGTH 1e-12

void pooling_results_free(PoolingResults *results)
{
    tracked_free(results->values);
    tracked_free(results->best_labels);
    tracked_free(results->ranking);
    text_format_release(results->format);
    *results = (PoolingResults){0};
}

static Status plan_embeddings(const EmbedOptions *options, const PoolingModel *model,
                              PoolingResults *results)
{
    size_t hidden_size = engine_info(model->base->engine)->model.config.hidden_size;

    if (options->dimensions > hidden_size) {
        return status_about("dimensions",
                            failure(STATUS_INVALID_ARGUMENT,
                                    "'dimensions' is %zu, but this model's embeddings have %zu",
                                    options->dimensions, hidden_size));
    }
    results->width = options->dimensions > 0 ? options->dimensions : hidden_size;
    results->normalizes = options->normalizing == NORMALIZE_AS_SAVED
                              ? text_format_embedding(model->format)->normalizes
                              : options->normalizing == NORMALIZE_ALWAYS;
    return success();
}

/* A reranker ignores `problem_type`: transformers marks every head with one label a regression. */
static Status plan_relevance(const PoolingModel *model, ScoreFunction *function)
{
    RelevanceFunction saved = model->label_count > 0
                                  ? text_format_classifier(model->format)->relevance
                                  : RELEVANCE_SIGMOID;

    if (saved == RELEVANCE_UNSUPPORTED) {
        return status_about("model", failure(STATUS_FAILED_PRECONDITION,
                                             "this CrossEncoder's 'activation_fn' is neither "
                                             "Sigmoid nor Identity; ask for raw scores"));
    }
    *function = saved == RELEVANCE_RAW ? SCORE_IDENTITY : SCORE_SIGMOID;
    return success();
}

static Status plan_scores(const PoolingRequest *request, const PoolingModel *model,
                          PoolingResults *results)
{
    if (request->task == TASK_CLASSIFY && model->label_count == 0) {
        return status_about("model", failure(STATUS_FAILED_PRECONDITION,
                                             "this model has no score head, so it cannot classify; "
                                             "name an adapter whose task_type is SEQ_CLS"));
    }
    if (model->label_count > 0) {
        TRY(classifier_labels(text_format_classifier(model->format), model->label_count,
                              &results->labels));
    }

    if (request->wants_raw_scores) {
        results->labels.function = SCORE_IDENTITY;
    } else if (request->task == TASK_RERANK) {
        TRY(plan_relevance(model, &results->labels.function));
    }
    results->width = request->task == TASK_RERANK ? 1 : model->label_count;
    return success();
}

Status pooling_results_plan(const PoolingRequest *request, const PoolingModel *model,
                            PoolingResults *results)
{
    return request->task == TASK_EMBED ? plan_embeddings(&request->embed, model, results)
                                       : plan_scores(request, model, results);
}

Status pooling_results_reserve(const PoolingRequest *request, PoolingResults *results)
{
    size_t count = results->count = request->inputs.count;

    results->values = tracked_calloc(count, results->width * sizeof *results->values);
    results->best_labels = tracked_calloc(count, sizeof *results->best_labels);
    results->ranking = tracked_calloc(count, sizeof *results->ranking);
    return results->values != NULL && results->best_labels != NULL && results->ranking != NULL
               ? success()
               : out_of_memory("the results");
}

static void normalize(float *values, size_t count)
{
    double squares = 0;

    for (size_t index = 0; index < count; index++) {
        squares += (double)values[index] * (double)values[index];
    }

    double length = fmax(sqrt(squares), SMALLEST_LENGTH);
    for (size_t index = 0; index < count; index++) {
        values[index] = (float)((double)values[index] / length);
    }
}

/* Of equal scores the first is the best. */
static size_t find_best(const float *scores, size_t count)
{
    size_t best = 0;

    for (size_t index = 1; index < count; index++) {
        best = scores[index] > scores[best] ? index : best;
    }
    return best;
}

static void softmax(float *scores, size_t count)
{
    double highest = (double)scores[find_best(scores, count)];
    double sum = 0;

    for (size_t index = 0; index < count; index++) {
        sum += exp((double)scores[index] - highest);
    }
    for (size_t index = 0; index < count; index++) {
        scores[index] = (float)(exp((double)scores[index] - highest) / sum);
    }
}

static void activate(ScoreFunction function, float *scores, size_t count)
{
    if (function == SCORE_SOFTMAX) {
        softmax(scores, count);
    }
    for (size_t index = 0; function == SCORE_SIGMOID && index < count; index++) {
        scores[index] = (float)(1 / (1 + exp(-(double)scores[index])));
    }
}

Status pooling_results_put(const PoolingRequest *request, size_t index, const Buffer *raw,
                           PoolingResults *results)
{
    size_t width = results->width;
    float *values = results->values + index * width;

    if (raw->size < width * sizeof *values) {
        return failure(STATUS_INTERNAL, "the model gave fewer than %zu values", width);
    }
    memcpy(values, raw->data, width * sizeof *values);

    if (request->task != TASK_EMBED) {
        float first_score = values[0];

        results->best_labels[index] = find_best(values, width);
        activate(results->labels.function, values, width);
        results->ranking[index] = (RankedDocument){index, values[0], first_score};
    } else if (results->normalizes) {
        normalize(values, width);
    }
    return success();
}

static int compare_documents(const void *first_item, const void *second_item)
{
    const RankedDocument *first = first_item;
    const RankedDocument *second = second_item;

    if (first->raw_score != second->raw_score) {
        return first->raw_score > second->raw_score ? -1 : 1;
    }
    return (first->index > second->index) - (first->index < second->index);
}

void pooling_results_finish(const PoolingRequest *request, PoolingResults *results)
{
    size_t top_n = request->rerank.top_n;

    if (request->task == TASK_RERANK) {
        qsort(results->ranking, results->count, sizeof *results->ranking, compare_documents);
        results->count = top_n > 0 ? smaller(top_n, results->count) : results->count;
    }
}
