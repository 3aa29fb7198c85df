/* Packs rows into a Plan. */
#pragma once

#include "kernels/operands.h"
#include "scheduler/sequence.h"

/* The next tokens of one sequence, whose pages are reserved. */
typedef struct {
    Sequence *sequence;
    size_t token_count;

    bool wants_output; /* Of its last token. */
    SamplerSettings sampler;
    float *logits; /* Host memory to copy that token's logits to, or NULL. */

    size_t tag; /* The caller's, to know the row by: rows get reordered. */
    Sampled sampled;
} PassRow;

/* A plan's arrays, sized once for the largest pass. */
typedef struct {
    uint32_t *token_ids;
    uint32_t *positions;
    uint32_t *page_tables;
    uint32_t *pages;
    uint32_t *output_tokens;
    Segment *token_segments;
    Segment *output_segments;
    SamplerSettings *samplers;
} PlanStorage;

/* Destroy it whether or not this succeeds. */
Status plan_storage_create(const PassLimits *limits, PlanStorage *storage);
void plan_storage_destroy(PlanStorage *storage);

/* Brings rows of one adapter together, so that each adapter becomes one segment. */
void plan_sort_rows(PassRow *rows, size_t count);

/* The plan lasts until `storage` is used again. Its outputs are in row order. */
Plan plan_build(const PlanStorage *storage, const PassRow *rows, size_t count);
