/* What an engine has done since it started. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    HISTOGRAM_BOUNDS = 18
};

/* The buckets' upper bounds for times, in seconds, and for lengths, in tokens. */
static const double histogram_bounds[HISTOGRAM_BOUNDS] = {
    0.001, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08, 0.15, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 600,
};

static const double histogram_token_bounds[HISTOGRAM_BOUNDS] = {
    1, 2, 5, 10, 20, 50, 100, 200, 500, 1e3, 2e3, 5e3, 1e4, 2e4, 5e4, 1e5, 2e5, 5e5,
};

typedef struct {
    size_t counts[HISTOGRAM_BOUNDS + 1]; /* The count between each bound and the one before it. */
    size_t count;
    double sum;
} Histogram;

void histogram_add(Histogram *histogram, double seconds);

typedef enum {
    FINISH_NONE, /* The answer goes on. As an ending, it means that it was cancelled. */
    FINISH_STOP,
    FINISH_LENGTH,
    FINISH_ERROR,
    FINISH_KINDS,
} Finish;

/* The tokens and times of one prompt so far. The times count from its arrival. */
typedef struct {
    size_t prompt_tokens; /* This is zero until all of them are computed or found in the cache. */
    size_t cached_tokens;
    size_t generated_tokens;
    Finish finish;

    double queue_seconds; /* The time until the prompt's first pass. */
    double first_token_seconds;
    double last_token_seconds;
} AnswerUsage;

static inline bool is_whole_answer(const AnswerUsage *usage)
{
    return usage->finish == FINISH_STOP || usage->finish == FINISH_LENGTH;
}

typedef struct {
    size_t prompt_tokens;
    size_t cached_tokens; /* The prompt tokens that came from the prefix cache. */
    size_t sampled_tokens;
    size_t preemptions;
    size_t endings[FINISH_KINDS];

    size_t drafts; /* The drafts that a pass has checked. */
    size_t draft_tokens;
    size_t accepted_draft_tokens;

    size_t adapter_loads;
    size_t adapter_evictions;
    size_t adapter_reloads;
    size_t adapter_host_reloads; /* The reloads that needed no file. */
    size_t adapter_failures;
    size_t adapter_moved_bytes;

    Histogram first_token;
    Histogram next_token;
    Histogram whole_answer;
    Histogram pass;
    Histogram adapter_read;

    /* These count only answers that finished. The lengths use histogram_token_bounds. */
    Histogram queue;
    Histogram prefill;
    Histogram decode;
    Histogram mean_next_token;
    Histogram prompt_length;
    Histogram answer_length;
} Statistics;

void statistics_count_first_token(Statistics *statistics, const AnswerUsage *usage);
void statistics_count_ending(Statistics *statistics, const AnswerUsage *usage);
