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
    METHOD_MXFP4,
} QuantizationMethod;

/* One way of quantising a matrix. A checkpoint may use several. */
typedef struct {
    bool is_float; /* Floats of 4 bits are MXFP4. */
    size_t bits;
    bool is_symmetric;

    /* The number of columns that share a scale: a power of two, or 0 for a whole row. */
    size_t group_columns;

    /*
     * The number of rows that share a scale. With 0, each row has its own scales or all rows share
     * one.
     */
    size_t group_rows;
} Scheme;

enum {
    MAX_SCHEMES = 16
};

typedef struct {
    QuantizationMethod method;
    bool zeros_lack_one;    /* GPTQ's first format stores each zero point minus one. */
    bool divides_by_scales; /* GPTQModel's FP8 stores the reciprocal of each scale. */

    /* Each quantised matrix uses the scheme that fits its tensors. */
    Scheme schemes[MAX_SCHEMES];
    size_t scheme_count;
} Quantization;

/* Reads a model's config. Unsupported schemes and unknown fields are refused by name. */
Status quantization_parse(const json_t *config, Quantization *quantization);

/*
 * Reads MODELOPT_CONFIG_FILE, which is all that older versions of ModelOpt write. This is a
 * callback for json_use_file().
 */
Status quantization_parse_modelopt_file(void *quantization, json_t *file);

/* Returns the "quant_method", or NULL for a model that is not quantised. */
const char *quantization_name(const Quantization *quantization);
