/* A config's "quantization_config": how a checkpoint that was saved quantised is to be read. */
#pragma once

#include "common/json/json.h"

#define MODELOPT_CONFIG_FILE "hf_quant_config.json"

typedef enum {
    METHOD_NONE,
    METHOD_FP8,
    METHOD_COMPRESSED_TENSORS,
    METHOD_AWQ,
    METHOD_GPTQ,
    METHOD_MODELOPT,
} QuantizationMethod;

/* How some of the matrices were rounded. */
typedef struct {
    bool is_float;
    size_t bits;
    bool is_symmetric;
    size_t group_columns; /* That share a scale: a power of two, or zero for a whole row. */
    size_t group_rows;    /* Zero: each row has its own scales, or all share one. */
} Scheme;

enum {
    MAX_SCHEMES = 16
};

typedef struct {
    QuantizationMethod method;
    bool zeros_lack_one;    /* GPTQ's first format stores each zero point less one. */
    bool divides_by_scales; /* GPTQModel's FP8 stores the reciprocal of each scale. */

    /* A matrix has the one that fits its tensors, or is not quantised. */
    Scheme schemes[MAX_SCHEMES];
    size_t scheme_count;
} Quantization;

/* Refuses every other scheme, and every unknown field, by name. `config` is the model's. */
Status quantization_parse(const json_t *config, Quantization *quantization);

/* Older versions of ModelOpt write only their own file. This reads it, for json_use_file. */
Status quantization_parse_modelopt_file(void *quantization, json_t *file);

/* Its "quant_method", or NULL. */
const char *quantization_name(const Quantization *quantization);
