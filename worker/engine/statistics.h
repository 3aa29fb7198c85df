/* What an engine has done since it started. */
#pragma once

#include <stddef.h>

enum {
    HISTOGRAM_BOUNDS = 18
};

/* In seconds. */
static const double histogram_bounds[HISTOGRAM_BOUNDS] = {
    0.001, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08, 0.15, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 600,
};

typedef struct {
    size_t counts[HISTOGRAM_BOUNDS + 1]; /* Between each bound and the one before it. */
    size_t count;
    double sum;
} Histogram;

static inline void histogram_add(Histogram *histogram, double seconds)
{
    size_t index = 0;

    while (index < HISTOGRAM_BOUNDS && seconds > histogram_bounds[index]) {
        index++;
    }
    histogram->counts[index]++;
    histogram->count++;
    histogram->sum += seconds;
}

typedef enum {
    FINISH_NONE, /* More follows. As an ending: it was cancelled. */
    FINISH_STOP,
    FINISH_LENGTH,
    FINISH_ERROR,
    FINISH_KINDS,
} Finish;

typedef struct {
    size_t prompt_tokens;
    size_t cached_tokens; /* Of those. */
    size_t sampled_tokens;
    size_t preemptions;
    size_t endings[FINISH_KINDS];

    size_t adapter_loads;
    size_t adapter_evictions;
    size_t adapter_reloads;
    size_t adapter_host_reloads; /* Those of them that read no file. */
    size_t adapter_failures;
    size_t adapter_moved_bytes;

    Histogram first_token;
    Histogram next_token;
    Histogram whole_answer;
    Histogram pass;
    Histogram adapter_read;
} Statistics;
