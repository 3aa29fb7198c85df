/*
 * Parses PEFT's adapter_config.json. Each of PEFT's fields is applied, known to be harmless, or
 * refused by name. Any other field is taken for a tool's label, unless the file was saved by a
 * newer PEFT than this code knows.
 */
#pragma once

#include "common/json/json.h"

#define MERGE_INSTEAD "merge the adapter into its base with PEFT, and serve that model"

/* A zeroed config stands for a bare file: a .safetensors file with no config beside it. */
typedef struct {
    json_t *fields; /* The whole JSON object, from which adapter_targets.h selects modules. */
    size_t rank;
    double alpha;       /* For a bare file, 0 makes each module's alpha equal to its rank. */
    bool is_classifier; /* The task_type is SEQ_CLS. */
    bool use_rslora;
    bool use_dora;
    bool lora_bias;
    bool ensure_weight_tying;
} AdapterConfig;

/* The caller frees the config whether or not these succeed. */
Status adapter_config_read(json_t *object, AdapterConfig *config);
Status adapter_config_parse(const char *name, Text text, AdapterConfig *config);
void adapter_config_free(AdapterConfig *config);

/* Whether "peft_version" names a release such as "0.19.1", or anything after it. */
bool adapter_config_is_since(const AdapterConfig *config, const char *release);

/* Logs one warning that lists the fields which PEFT does not have. `file` is the config's name. */
void adapter_config_warn_of_labels(const AdapterConfig *config, const char *file);
