/*
 * PEFT's adapter_config.json. Every field of PEFT's is applied, known to be harmless, or refused by
 * name. Any other is a label, unless a newer PEFT than we know saved it.
 */
#pragma once

#include "common/json/json.h"

/* Zeroed, it stands for a bare file: the tensors speak for themselves. */
typedef struct {
    json_t *fields; /* For those that select modules; see adapter_targets.h. */
    size_t rank;
    double alpha;       /* For a bare file, zero means the rank. */
    bool is_classifier; /* The task_type is SEQ_CLS. */
    bool use_rslora;
    bool use_dora;
    bool lora_bias;
    bool ensure_weight_tying;
} AdapterConfig;

/* Free it whether or not these succeed. */
Status adapter_config_read(json_t *object, AdapterConfig *config);
Status adapter_config_parse(const char *name, Text text, AdapterConfig *config);
void adapter_config_free(AdapterConfig *config);

/* One line for all of them. `file` is the config's name. */
void adapter_config_warn_of_labels(const AdapterConfig *config, const char *file);
