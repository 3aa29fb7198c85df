/* The passes that the warm-up runs: a made-up prompt, with a made-up adapter or none. */
#pragma once

#include "kernels/cuda/state.h"

enum {
    /* Two whole tiles and a part of one, and more rows than share a reading of the weights. */
    TEST_PROMPT_TOKENS = 2 * TILE_TOKENS + 5
};

struct TestPasses {
    Cuda *cuda;
    const WarmUpPass *pass;
    size_t length; /* The tokens of the prompt, which the limits may have shortened. */

    /* A pass's result is this many logits, or a hidden state if the model has no lm_head. */
    size_t width;

    /* With recurrent layers, the pool's first pages hold one state and then its waiting inputs. */
    size_t state_pages;
    size_t input_pages;

    AdapterSite *host_sites; /* The sites of the adapter. */
    DeviceMemory sites;
    DeviceMemory noise; /* Its factors for quantised projections, whose own bytes are not floats. */
    uint32_t head_kind; /* Like most adapters, it has no LoRA for the head. */

    /* The plan of a pass points to these. */
    uint32_t token_ids[MAX_BUCKET];
    uint32_t positions[MAX_BUCKET];
    uint32_t page_tables[MAX_PAGE_TABLES * MAX_BUCKET];
    uint32_t *counting; /* It goes up to the limit on pages, and at least to MAX_BUCKET. */
    StateRow state_row;
    uint32_t last_token;
    SamplerSettings greedy[MAX_BUCKET];
    Segment token_segments[MAX_BUCKET];
    Segment output_segments[MAX_BUCKET];
    Read read;
};

/*
 * The back end knows the model only by its operations, so this watches those of one pass. It notes
 * the products that are to be pinned and the size of a state, and makes the adapter. Destroy
 * `passes` even if this fails.
 */
Status test_passes_create(Cuda *cuda, const WarmUpPass *pass, TestPasses *passes);
void test_passes_destroy(TestPasses *passes);

/*
 * Runs the prompt's last `count` tokens, and gives the last one's result. Each adaptation has a
 * different prompt, so that a kernel which reads too early does not find the right keys left over.
 * With recurrent layers, a run of several tokens starts from an empty state, and one of a single
 * token must follow such a run.
 */
Status test_passes_run(TestPasses *passes, Adaptation adaptation, size_t count, float *result);

/* Captures the graphs of decode passes without adapters, and with LoRA on all projections. */
void test_passes_capture_graphs(TestPasses *passes);
