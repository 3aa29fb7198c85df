/* Packs rows into a Plan. */
#pragma once

#include "scheduler/sequence.h"
#include "worker/forward/logits.h"
#include "worker/forward/readout.h"
#include "worker/forward/sampling.h"

/* The next tokens of one sequence, whose pages are reserved. */
typedef struct {
    Sequence *sequence;
    size_t token_count;

    /* The row's last tokens give either logits or values, so at least one of these is zero. */
    size_t output_count;
    size_t read_count;
    const Readout *readout; /* The kind of values, if `read_count` is not zero. */

    /* An output also scores the token after it, if the sequence already has that token. */
    OutputSettings scoring; /* The settings of such outputs. They have no biases or adjustments. */
    OutputSettings newest;  /* The settings for the output of the sequence's last token. */

    /*
     * Guesses that follow the sequence's last token. `token_count` and `output_count` include them.
     */
    const DraftToken *draft;
    size_t draft_count;

    const LogitsTarget *logits; /* Where to copy the outputs' logits to, or NULL. */
    bool wants_experts;
    size_t tag; /* The caller's own label for the row, since the rows get reordered. */

    /* The pass fills in these. */
    Lease lease;
    const Sampled *outputs;
    size_t first_token; /* Where the row's tokens start among those of the pass. */
    size_t first_value; /* Where the row's values start among those of the pass. */
    size_t value_count; /* The values of all its reads together. */
} PassRow;

/* A plan's arrays, sized once for the largest pass. */
typedef struct {
    uint32_t *token_ids;
    uint32_t *positions;
    uint32_t *page_tables;
    uint32_t *pages;
    StateRow *state_rows;
    Segment *token_segments;

    uint32_t *output_tokens;
    Segment *output_segments;
    SamplerSettings *samplers;
    LogitAdjustment *adjustments;
    uint8_t *masks;
    size_t mask_size; /* The bytes in one output's mask. */

    Read *reads;
} PlanStorage;

/* Destroy the storage whether or not this succeeds. */
Status plan_storage_create(const PassLimits *limits, PlanStorage *storage);
void plan_storage_destroy(PlanStorage *storage);

/*
 * Sorts the rows so that each adapter becomes one segment, or more if it is activated within a row.
 * The outputs are in that order. The plan has its own copy of all that it reads on the host, and
 * lasts until `storage` is used again. With recurrent layers, it calls sequence_begin_row.
 */
Plan plan_build(const PlanStorage *storage, const ModelConfig *config, Resources *resources,
                PassRow *rows, size_t count);
