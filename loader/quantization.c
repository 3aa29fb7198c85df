#include "loader/quantization.h"

#include <ctype.h>
#include <strings.h>

#include "common/log.h"
#include "common/weight_format.h"

#define REMEDY "use the unquantised model, or one in fp8, compressed-tensors, awq or gptq"

static Status check_bits(const json_t *object, const char *name, Scheme *scheme)
{
    TRY(json_get_size(object, name, 64, &scheme->bits));

    if (scheme->bits == 8 || (scheme->bits == 4 && !scheme->is_float)) {
        return success();
    }
    return json_unsupported_field(
        object, name, scheme->is_float ? "floats must have 8 bits" : "it must be 4 or 8");
}

/* `size` is the field `name`, or is in it. -1 stands for a whole row. */
static Status parse_group(const json_t *object, const char *name, const json_t *size,
                          Scheme *scheme)
{
    size_t columns = 0;

    if (size == NULL) {
        return success();
    }
    if (json_number_value(size) != -1 &&
        (!json_as_index(size, (size_t)1 << WHOLE_ROW_SHIFT, &columns) || columns < SMALLEST_GROUP ||
         (columns & (columns - 1)) != 0)) {
        return json_unsupported_field(object, name,
                                      "a group must be a whole row, or a power of two from 32 on");
    }
    scheme->group_columns = columns;
    return success();
}

static Status parse_block(const json_t *object, const char *name, Scheme *scheme)
{
    const json_t *block = json_field(object, name);

    if (json_array_size(block) != 2 ||
        !json_as_index(json_array_get(block, 0), UINT32_MAX, &scheme->group_rows) ||
        scheme->group_rows == 0) {
        return json_wrong_field(object, name, "a list of a block's rows and columns");
    }
    return parse_group(object, name, json_array_get(block, 1), scheme);
}

/* Fails unless the field is missing, or one of `choices` in either case. */
static Status check_word(const json_t *object, const char *name, const char *choices,
                         const char *remedy)
{
    Text word = json_text(json_field(object, name));
    char lower[32] = "";

    for (size_t index = 0; index < word.size && word.size < sizeof lower; index++) {
        lower[index] = (char)tolower((unsigned char)word.data[index]);
    }
    return json_field(object, name) == NULL || name_in(lower, choices)
               ? success()
               : json_unsupported_field(object, name, remedy);
}

static Status check_unset(const json_t *object, const char *name, const char *remedy)
{
    return json_is_unset(json_field(object, name)) ? success()
                                                   : json_unsupported_field(object, name, remedy);
}

static void warn_of_unquantized(const char *what)
{
    log_warning("config.json: 'quantization_config' asks for quantised %s, but only weights are "
                "quantised here; that loses no accuracy",
                what);
}

static Status parse_fp8(const json_t *object, Quantization *quantization)
{
    Scheme *scheme = &quantization->schemes[quantization->scheme_count++];

    *scheme = (Scheme){.is_float = true, .bits = 8, .is_symmetric = true};
    TRY(check_word(object, "fmt", "e4m3", "it must be \"e4m3\""));
    if (json_field(object, "weight_block_size") != NULL) {
        TRY(parse_block(object, "weight_block_size", scheme));
    }
    warn_of_unquantized("activations");
    return success();
}

static Status parse_awq(const json_t *object, Quantization *quantization)
{
    static const char remedy[] = "it must be \"gemm\"";
    Scheme *scheme = &quantization->schemes[quantization->scheme_count++];

    *scheme = (Scheme){.bits = 4, .group_columns = 128};
    TRY(json_get_size(object, "bits", 64, &scheme->bits));
    if (scheme->bits != 4) {
        return json_unsupported_field(object, "bits", "it must be 4");
    }
    if (json_is_false(json_field(object, "zero_point"))) {
        return json_unsupported_field(object, "zero_point", "it must be true");
    }

    TRY(check_word(object, "version", "gemm", remedy));
    TRY(check_word(object, "format", "gemm", remedy));
    if (json_field_is(object, "backend", "llm-awq") ||
        json_field_is(object, "backend", "llm_awq")) {
        return json_unsupported_field(object, "backend", "save the model in AutoAWQ's layout");
    }
    return parse_group(object, "group_size", json_field(object, "group_size"), scheme);
}

static Status parse_gptq(const json_t *object, Quantization *quantization)
{
    const char *format =
        json_field(object, "checkpoint_format") != NULL ? "checkpoint_format" : "format";
    Scheme *scheme = &quantization->schemes[quantization->scheme_count++];

    *scheme = (Scheme){.group_columns = 128};
    TRY(check_bits(object, "bits", scheme));
    TRY(check_word(object, format, "gptq gptq_v2", "it must be \"gptq\" or \"gptq_v2\""));
    TRY(check_unset(object, "is_marlin_format", "save the model in GPTQ's own layout"));
    TRY(check_unset(object, "dynamic", "all quantised modules must have the same settings"));
    TRY(check_unset(object, "adapter", "quantise the model without one"));
    TRY(check_unset(object, "rotation", "quantise the model without one"));

    quantization->zeros_lack_one =
        strcasecmp(json_text(json_field(object, format)).data, "gptq_v2") != 0;
    return parse_group(object, "group_size", json_field(object, "group_size"), scheme);
}

static Status parse_weights(const json_t *weights, Scheme *scheme)
{
    bool has_groups =
        json_field_is(weights, "strategy", "group") || json_field(weights, "strategy") == NULL;

    *scheme = (Scheme){json_field_is(weights, "type", "float"), .bits = 8, .is_symmetric = true};
    TRY(check_word(weights, "type", "int float", "it must be \"int\" or \"float\""));
    TRY(check_bits(weights, "num_bits", scheme));
    TRY(json_get_bool(weights, "symmetric", &scheme->is_symmetric));
    TRY(check_word(weights, "strategy", "tensor channel group block",
                   "it must be tensor, channel, group or block"));

    if (scheme->is_float && !scheme->is_symmetric) {
        return json_unsupported_field(weights, "symmetric", "floats have no zero points");
    }
    if (json_field_is(weights, "strategy", "block")) {
        return parse_block(weights, "block_structure", scheme);
    }
    return parse_group(weights, "group_size", has_groups ? json_field(weights, "group_size") : NULL,
                       scheme);
}

static Status check_format(const json_t *object)
{
    return check_word(
        object, "format",
        "pack-quantized int-quantized float-quantized naive-quantized mixed-precision",
        "it must be pack-quantized, int-quantized or float-quantized");
}

static Status parse_config_group(const json_t *group, Quantization *quantization)
{
    const json_t *weights = json_field(group, "weights");

    if (weights == NULL) {
        return success();
    }
    if (quantization->scheme_count == MAX_SCHEMES) {
        return failure(STATUS_UNIMPLEMENTED, "there are over %d such groups", MAX_SCHEMES);
    }
    TRY(check_format(group));
    return parse_weights(weights, &quantization->schemes[quantization->scheme_count++]);
}

static Status parse_compressed_tensors(const json_t *object, Quantization *quantization)
{
    const char *name = NULL;
    json_t *group = NULL;
    bool rounds_activations = false;

    TRY(check_format(object));
    TRY(check_unset(object, "transform_config", "quantise the model without rotations"));
    TRY(status_within("sparsity_config", check_word(json_field(object, "sparsity_config"), "format",
                                                    "dense", "it must be \"dense\"")));

    json_object_foreach (json_field(object, "config_groups"), name, group) {
        TRY(status_within(name, parse_config_group(group, quantization)));
        rounds_activations |= json_field(group, "input_activations") != NULL ||
                              json_field(group, "output_activations") != NULL;
    }

    if (rounds_activations) {
        warn_of_unquantized("activations");
    }
    if (json_field(object, "kv_cache_scheme") != NULL) {
        warn_of_unquantized("keys and values");
    }
    return success();
}

static const struct {
    const char *name;
    Status (*parse)(const json_t *object, Quantization *quantization);
} methods[] = {
    [METHOD_FP8] = {"fp8", parse_fp8},
    [METHOD_COMPRESSED_TENSORS] = {"compressed-tensors", parse_compressed_tensors},
    [METHOD_AWQ] = {"awq", parse_awq},
    [METHOD_GPTQ] = {"gptq", parse_gptq},
};

static Status parse_method(const json_t *object, Quantization *quantization)
{
    for (QuantizationMethod method = METHOD_FP8; method < COUNT_OF(methods); method++) {
        if (json_field_is(object, "quant_method", methods[method].name)) {
            quantization->method = method;
            return methods[method].parse(object, quantization);
        }
    }
    return json_unsupported_field(object, "quant_method", REMEDY);
}

Status quantization_parse(const json_t *config, Quantization *quantization)
{
    const json_t *object = json_field(config, "quantization_config");

    *quantization = (Quantization){0};
    return json_is_unset(object)
               ? success()
               : status_within("quantization_config", parse_method(object, quantization));
}

const char *quantization_name(const Quantization *quantization)
{
    return methods[quantization->method].name;
}
