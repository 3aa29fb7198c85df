/* A batcher whose streams do no real work. Its clock advances by one second for each batch. */
#pragma once

#include "scheduler/batcher.h"
#include "tests/scheduler/resources.h"

enum {
    ROWS = 5,
    BUDGET = 6,
    OUTPUTS = ROWS + 1,
    LONGEST = PAGES * TOKENS_PER_PAGE,
};

typedef struct {
    Stream stream;
    uint32_t prompt[LONGEST];
    Buffer page_keys;
    size_t final_length;
    size_t last_count; /* The tokens that it got in the last batch. */
    size_t outputs_left;
    bool is_finished;
} Job;

extern Batcher batcher;
extern double now;
extern bool scores_prompts; /* For the jobs that are submitted next. */

void open_batcher(bool has_cache, size_t rows, size_t adapter_budget);
Job *submit(const char *adapter, size_t prompt, size_t final_length, int32_t priority);

void cancel(Job *job);

/* False if nothing could move. */
bool run_batch(void);

/* Runs the jobs that are left, and calls close_resources. */
void finish_all(void);

/* An adapter's name, which lasts until the next call. */
const char *name_of(size_t number);
