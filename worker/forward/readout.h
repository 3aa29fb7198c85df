/* The kinds of output that a row can ask the model for. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/pooling.h"
#include "loader/model/model_data.h"
#include "scheduler/adapter_version.h"

typedef enum {
    OUTPUT_TOKEN, /* A sampled token, and its logits if the caller has a place for them. */
    OUTPUT_NONE,  /* Nothing: the tokens are only computed, and perhaps scored. */

    /* These kinds give raw floats, which are called values. */
    OUTPUT_HIDDEN, /* `hidden_size` values: the hidden state after the final norm. */
    OUTPUT_SCORES, /* A value for each label, from the adapter's `score` head or else the base's. */
    OUTPUT_YES_NO, /* One value: the logit of `yes_token` minus the logit of `no_token`. */
} OutputKind;

static inline bool output_has_values(OutputKind kind)
{
    return kind == OUTPUT_HIDDEN || kind == OUTPUT_SCORES || kind == OUTPUT_YES_NO;
}

/* What is read out of the model for a prompt or a row. A zeroed Readout asks for tokens. */
typedef struct {
    OutputKind kind;
    Pooling pooling; /* Only OUTPUT_HIDDEN is pooled. The other kinds read the last token. */

    /* The two tokens that OUTPUT_YES_NO compares. */
    uint32_t yes_token;
    uint32_t no_token;
} Readout;

/* Fails unless the base model can give this kind of output. Any thread may call this. */
Status readout_check(const Readout *readout, const ModelConfig *config);

/*
 * Fails if scores are asked for, but neither the adapter (or NULL) nor the base has a score head.
 */
Status readout_check_head(const Readout *readout, const ModelConfig *config,
                          const AdapterVersion *adapter);

/* The number of values in one output: 0 for a kind without values. `adapter` may be NULL. */
size_t readout_width(const Readout *readout, const ModelConfig *config,
                     const AdapterVersion *adapter);

/* An upper bound on readout_width for any adapter. */
size_t readout_max_width(const Readout *readout, const ModelConfig *config);

/* Fails if the base was saved without an lm_head, so that it has no logits. */
Status check_has_lm_head(const ModelConfig *config);
