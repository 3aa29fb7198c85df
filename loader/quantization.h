/* A config's "quantization_config": how a checkpoint that was saved quantised is to be read. */
#pragma once

#include "loader/json.h"

typedef enum {
    METHOD_NONE,
    METHOD_FP8,
    METHOD_COMPRESSED_TENSORS,
    METHOD_AWQ,
    METHOD_GPTQ,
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
    bool zeros_lack_one; /* GPTQ's first format stores each zero point less one. */

    /* A matrix has the one that fits its tensors, or is not quantised. */
    Scheme schemes[MAX_SCHEMES];
    size_t scheme_count;
} Quantization;

/* Refuses every other scheme by name. `config` is the model's. */
Status quantization_parse(const json_t *config, Quantization *quantization);

/* Its "quant_method", or NULL. */
const char *quantization_name(const Quantization *quantization);
