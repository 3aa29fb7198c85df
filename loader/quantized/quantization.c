#include "loader/quantized/quantization.h"

#include <ctype.h>
#include <strings.h>

#include "common/log.h"
#include "common/weight_format.h"
#include "loader/quantized/quantization_fields.h"

#define REMEDY \
    "use the unquantised model, or one in fp8, compressed-tensors, modelopt, awq, gptq or mxfp4"

static Status check_bits(const json_t *object, const char *name, Scheme *scheme)
{
    TRY(json_get_size(object, name, 64, &scheme->bits));

    bool is_mxfp4 = json_number_value(json_field(object, "group_size")) == SMALLEST_GROUP &&
                    json_field_is(object, "strategy", "group");

    if (scheme->bits == 8 || (scheme->bits == 4 && (!scheme->is_float || is_mxfp4))) {
        return success();
    }
    return json_unsupported_field(object, name,
                                  scheme->is_float
                                      ? "floats must have 8 bits, or be MXFP4, with groups of 32"
                                      : "it must be 4 or 8");
}

/*
 * Reads a group size, where -1 means a whole row. `size` is the field `name` or an item of that
 * field.
 */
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

/*
 * An unknown field is allowed if it is null or empty. False is a real setting, as "zero_point"
 * shows.
 */
static Status check_fields_are_known(json_t *object, const char *known)
{
    const char *name = NULL;
    json_t *value = NULL;

    json_object_foreach (object, name, value) {
        if (!name_in(name, known) && (json_is_false(value) || !json_is_unset(value))) {
            return json_unsupported_field(object, name,
                                          "this field is not known, and may change how the weights "
                                          "are to be read; remove it if it does not");
        }
    }
    return success();
}

/* GPTQModel's "dynamic" maps patterns of modules to settings. "-:" before one leaves them out. */
static Status check_dynamic_only_excludes(const json_t *object)
{
    json_t *dynamic = json_field(object, "dynamic");
    const char *pattern = NULL;
    json_t *settings = NULL;
    bool only_excludes = json_is_object(dynamic) || json_is_unset(dynamic);

    json_object_foreach (dynamic, pattern, settings) {
        only_excludes &= starts_with(pattern, "-:") || json_is_unset(settings);
    }
    return only_excludes
               ? success()
               : json_unsupported_field(object, "dynamic",
                                        "it may leave modules out, but all quantised modules must "
                                        "have the same settings");
}

/* GPTQModel and AutoRound write these fields whatever the method. */
static Status check_shared_fields(const json_t *object)
{
    TRY(check_dynamic_only_excludes(object));
    TRY(check_unset(object, "is_marlin_format", "save the model in the method's own layout"));
    TRY(check_unset(object, "adapter", "quantise the model without one"));
    TRY(check_unset(object, "rotation", "quantise the model without one"));
    return check_word(object, "packing_format", "auto_round:auto_gptq auto_round:auto_awq",
                      "export the model as auto_gptq or auto_awq");
}

static void warn_of_unquantized(const char *what)
{
    log_warning("the model's config asks for quantised %s, but only weights are "
                "quantised here; that loses no accuracy",
                what);
}

static Scheme *add_fp8_scheme(Quantization *quantization)
{
    Scheme *scheme = &quantization->schemes[quantization->scheme_count++];

    *scheme = (Scheme){.is_float = true, .bits = 8, .is_symmetric = true};
    return scheme;
}

static Status parse_fp8(const json_t *object, Quantization *quantization)
{
    static const char types[] = "e4m3 float8_e4m3 float8_e4m3fn fp8";
    Scheme *scheme = add_fp8_scheme(quantization);

    TRY(check_shared_fields(object));
    TRY(check_word(object, "fmt", types, "it must be \"e4m3\""));
    TRY(check_word(object, "format", types, "it must be \"float8_e4m3fn\""));
    TRY(check_word(object, "weight_scale_method", "tensor row block",
                   "it must be tensor, row or block"));
    TRY(check_word(object, "weight_scale_semantics", "inverse", "it must be \"inverse\""));
    if (json_field(object, "weight_block_size") != NULL) {
        TRY(parse_block(object, "weight_block_size", scheme));
    }

    /*
     * Only GPTQModel writes either of these fields. It always divides by its scales, and never
     * quantises activations.
     */
    quantization->divides_by_scales = json_field(object, "weight_scale_semantics") != NULL ||
                                      json_field(object, "weight_scale_method") != NULL;
    if (!quantization->divides_by_scales) {
        warn_of_unquantized("activations");
    }
    return success();
}

static Status parse_mxfp4(const json_t *object, Quantization *quantization)
{
    (void)object;
    quantization->schemes[quantization->scheme_count++] = (Scheme){
        .is_float = true, .bits = 4, .is_symmetric = true, .group_columns = SMALLEST_GROUP};
    return success();
}

static Status parse_modelopt(const json_t *object, Quantization *quantization)
{
    TRY(check_word(object, "quant_algo", "fp8 fp8_per_channel_per_token",
                   "it must be FP8 or FP8_PER_CHANNEL_PER_TOKEN"));

    if (json_field(object, "quant_algo") != NULL) {
        add_fp8_scheme(quantization);
        warn_of_unquantized("activations");
    }
    if (json_field(object, "kv_cache_scheme") != NULL ||
        json_field(object, "kv_cache_quant_algo") != NULL) {
        warn_of_unquantized("keys and values");
    }
    return success();
}

/* Under "zero_point": false the zero points are stored all the same, each as 8. */
static Status parse_awq(const json_t *object, Quantization *quantization)
{
    static const char remedy[] = "it must be \"gemm\"";
    Scheme *scheme = &quantization->schemes[quantization->scheme_count++];

    *scheme = (Scheme){.bits = 4, .group_columns = 128};
    TRY(json_get_size(object, "bits", 64, &scheme->bits));
    if (scheme->bits != 4) {
        return json_unsupported_field(object, "bits", "it must be 4");
    }

    TRY(check_shared_fields(object));
    TRY(check_word(object, "version", "gemm", remedy));
    TRY(check_word(object, "format", "gemm", remedy));
    if (json_field_is(object, "backend", "llm-awq") ||
        json_field_is(object, "backend", "llm_awq")) {
        return json_unsupported_field(object, "backend", "save the model in AutoAWQ's layout");
    }
    return parse_group(object, "group_size", json_field(object, "group_size"), scheme);
}

static bool is_gptq_v2(const json_t *object, const char *name)
{
    return strcasecmp(json_text(json_field(object, name)).data, "gptq_v2") == 0;
}

static Status parse_gptq(const json_t *object, Quantization *quantization)
{
    const char *format =
        json_field(object, "checkpoint_format") != NULL ? "checkpoint_format" : "format";
    Scheme *scheme = &quantization->schemes[quantization->scheme_count++];

    *scheme = (Scheme){.group_columns = 128};
    TRY(check_bits(object, "bits", scheme));
    TRY(check_word(object, format, "gptq gptq_v2", "it must be \"gptq\" or \"gptq_v2\""));
    TRY(check_shared_fields(object));

    /*
     * The two fields must agree, since transformers reads one, GPTQModel reads the other, and the
     * tensors look the same.
     */
    if (json_field(object, "format") != NULL &&
        is_gptq_v2(object, "format") != is_gptq_v2(object, format)) {
        return json_wrong_field(object, "format", "the same as 'checkpoint_format'");
    }
    quantization->zeros_lack_one = !is_gptq_v2(object, format);

    if (json_field(object, "activation") != NULL) {
        warn_of_unquantized("activations");
    }
    return parse_group(object, "group_size", json_field(object, "group_size"), scheme);
}

static Status parse_weights(json_t *weights, Scheme *scheme)
{
    bool has_groups =
        json_field_is(weights, "strategy", "group") || json_field(weights, "strategy") == NULL;

    *scheme = (Scheme){json_field_is(weights, "type", "float"), .bits = 8, .is_symmetric = true};
    TRY(check_fields_are_known(weights, WEIGHTS_FIELDS));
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
        "pack-quantized int-quantized float-quantized naive-quantized mixed-precision "
        "mxfp4-pack-quantized",
        "it must be pack-quantized, int-quantized, float-quantized or mxfp4-pack-quantized");
}

/*
 * A group without "weights" quantises only activations, so its format, usually "dense", is ignored.
 */
static Status parse_config_group(const json_t *object, json_t *group, Quantization *quantization)
{
    json_t *weights = json_field(group, "weights");

    TRY(check_fields_are_known(group, CONFIG_GROUP_FIELDS));
    if (weights == NULL) {
        return success();
    }
    if (quantization->scheme_count == MAX_SCHEMES) {
        return failure(STATUS_UNIMPLEMENTED, "there are over %d such groups", MAX_SCHEMES);
    }
    TRY(check_format(object));
    TRY(check_format(group));
    return parse_weights(weights, &quantization->schemes[quantization->scheme_count++]);
}

static Status parse_compressed_tensors(const json_t *object, Quantization *quantization)
{
    const char *name = NULL;
    json_t *group = NULL;
    bool rounds_activations = false;

    TRY(check_unset(object, "transform_config", "quantise the model without rotations"));
    TRY(status_within("sparsity_config", check_word(json_field(object, "sparsity_config"), "format",
                                                    "dense", "it must be \"dense\"")));

    json_object_foreach (json_field(object, "config_groups"), name, group) {
        TRY(status_within(name, parse_config_group(object, group, quantization)));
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
    const char *fields;
} methods[] = {
    [METHOD_FP8] = {"fp8", parse_fp8, FP8_FIELDS},
    [METHOD_COMPRESSED_TENSORS] = {"compressed-tensors", parse_compressed_tensors,
                                   COMPRESSED_TENSORS_FIELDS},
    [METHOD_AWQ] = {"awq", parse_awq, GPTQ_AND_AWQ_FIELDS},
    [METHOD_GPTQ] = {"gptq", parse_gptq, GPTQ_AND_AWQ_FIELDS},
    [METHOD_MODELOPT] = {"modelopt", parse_modelopt, MODELOPT_FIELDS},
    [METHOD_MXFP4] = {"mxfp4", parse_mxfp4, MXFP4_FIELDS},
};

static Status parse_as(QuantizationMethod method, json_t *object, Quantization *quantization)
{
    quantization->method = method;
    TRY(methods[method].parse(object, quantization));
    return check_fields_are_known(object, methods[method].fields);
}

static Status parse_method(json_t *object, Quantization *quantization)
{
    for (QuantizationMethod method = METHOD_FP8; method < COUNT_OF(methods); method++) {
        if (json_field_is(object, "quant_method", methods[method].name)) {
            return parse_as(method, object, quantization);
        }
    }

    /* Some versions of ModelOpt name no method. */
    return json_field(object, "quant_method") == NULL && json_field(object, "quant_algo") != NULL
               ? parse_as(METHOD_MODELOPT, object, quantization)
               : json_unsupported_field(object, "quant_method", REMEDY);
}

Status quantization_parse(const json_t *config, Quantization *quantization)
{
    json_t *object = json_field(config, "quantization_config");

    *quantization = (Quantization){0};
    return json_is_unset(object)
               ? success()
               : status_within("quantization_config", parse_method(object, quantization));
}

Status quantization_parse_modelopt_file(void *quantization, json_t *file)
{
    json_t *object = json_field(file, "quantization");

    return json_is_object(object)
               ? status_within("quantization", parse_as(METHOD_MODELOPT, object, quantization))
               : json_wrong_field(file, "quantization", "an object");
}

const char *quantization_name(const Quantization *quantization)
{
    return methods[quantization->method].name;
}
