#include "loader/quantized/packed.h"

#include <stdlib.h>

#define WRONG_CONFIG "config.json and its 'quantization_config' do not belong to these weights"

static bool has_type(const SafetensorsEntry *entry, const char *types)
{
    return name_in(entry->dtype, types);
}

static bool has_qweight(const Quantization *quantization)
{
    return quantization->method == METHOD_AWQ || quantization->method == METHOD_GPTQ;
}

bool packed_find_part(const Quantization *quantization, const char *suffix,
                      const SafetensorsEntry *entry, PackedPart *part)
{
    static const char *const suffixes[][PART_COUNT] = {
        [METHOD_FP8] = {".weight", ".weight_scale .weight_scale_inv"},
        [METHOD_COMPRESSED_TENSORS] = {".weight .weight_packed", ".weight_scale",
                                       ".weight_zero_point", ".weight_g_idx"},
        [METHOD_AWQ] = {".qweight", ".scales", ".qzeros"},
        [METHOD_GPTQ] = {".qweight", ".scales", ".qzeros", ".g_idx", ".bias"},
        [METHOD_MODELOPT] = {".weight", ".weight_scale"},
        [METHOD_MXFP4] = {"_blocks", "_scales"},
    };

    if (strcmp(suffix, ".weight") == 0 && has_type(entry, "F32 F16 BF16")) {
        return false;
    }
    for (*part = 0; *part < PART_COUNT; (*part)++) {
        const char *names = suffixes[quantization->method][*part];

        if (names != NULL && name_in(suffix, names)) {
            return true;
        }
    }
    return false;
}

bool packed_is_unused(const Quantization *quantization, const char *name)
{
    const char *dot = strrchr(name, '.');

    return quantization->method != METHOD_NONE && dot != NULL &&
           name_in(dot + 1, "weight_shape input_scale input_zero_point output_scale "
                            "output_zero_point activation_scale q_scale k_scale v_scale kv_scale "
                            "k_zero_point v_zero_point");
}

const char *packed_name(const Packed *packed)
{
    for (PackedPart part = 0; part < PART_COUNT; part++) {
        if (packed->parts[part].entry != NULL) {
            return packed->parts[part].entry->name;
        }
    }
    return NULL;
}

static size_t part_size(const Packed *packed, PackedPart part)
{
    return packed->parts[part].entry->size / larger(packed->place.expert_count, 1);
}

size_t packed_stored_size(const Packed *packed)
{
    return part_size(packed, PART_CODES) / packed->place.row_step;
}

Status packed_read_part(const Packed *packed, PackedPart part, uint8_t **data)
{
    Stored stored = packed->parts[part];
    size_t size = part_size(packed, part);

    *data = malloc(larger(size, 1));
    return *data != NULL
               ? file_read(&stored.shard->file, stored.entry->offset + packed->place.expert * size,
                           size, *data)
               : out_of_memory("a quantised matrix");
}

static Status check_type(const SafetensorsEntry *entry, const char *types)
{
    return has_type(entry, types)
               ? success()
               : failure(STATUS_UNIMPLEMENTED, "tensor '%.200s' has type %.20s, and not one of: %s",
                         entry->name, entry->dtype, types);
}

static Status check_size(const SafetensorsEntry *entry, size_t size)
{
    return entry->size == size
               ? success()
               : failure(STATUS_INVALID_ARGUMENT,
                         "tensor '%.200s' has %zu bytes, which does not fit its shape and type",
                         entry->name, entry->size);
}

/* A scalar, and a vector of `expected.rows`, count as one column. */
static Status check_stored(const SafetensorsEntry *entry, const char *types, size_t element_size,
                           Shape expected)
{
    size_t sizes[2] = {1, 1};
    size_t count = json_array_size(entry->shape);
    bool is_valid = count <= COUNT_OF(sizes);

    TRY(check_type(entry, types));
    for (size_t index = 0; index < count && is_valid; index++) {
        is_valid = json_as_index(json_array_get(entry->shape, index), UINT32_MAX, &sizes[index]);
    }
    TRY(check_shape(entry->name, &(Tensor){.rows = is_valid ? sizes[0] : 0, .columns = sizes[1]},
                    expected, WRONG_CONFIG));
    return check_size(entry, expected.rows * expected.columns * element_size);
}

/* Checks a tensor with `group_size` bytes for each [expert, row, group]. */
static Status check_stacked(const Packed *packed, PackedPart part, size_t group_size)
{
    const SafetensorsEntry *entry = packed->parts[part].entry;
    size_t sizes[] = {packed->place.expert_count, packed->scale_shape.rows,
                      packed->scale_shape.columns, group_size};
    bool fits = json_array_size(entry->shape) == COUNT_OF(sizes) - (group_size == 1);

    TRY(check_type(entry, "U8"));
    for (size_t index = 0; fits && index < json_array_size(entry->shape); index++) {
        fits = json_number_value(json_array_get(entry->shape, index)) == (double)sizes[index];
    }
    if (!fits) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "tensor '%.200s' does not have the shape of %zu experts with %zu rows of "
                       "%zu blocks: %s",
                       entry->name, sizes[0], sizes[1], sizes[2], WRONG_CONFIG);
    }
    return check_size(entry, sizes[0] * sizes[1] * sizes[2] * group_size);
}

static Status check_grid(const SafetensorsEntry *entry, const BitGrid *grid, const char *byte_type)
{
    return check_stored(entry, grid->word_bits == 32 ? "I32" : byte_type, grid->word_bits / 8,
                        grid_stored_shape(grid));
}

static Status missing_part(const Packed *packed, const char *what)
{
    return failure(STATUS_INVALID_ARGUMENT,
                   "tensor '%.200s' comes without its %s; the checkpoint is incomplete, or "
                   "'quantization_config' does not belong to it",
                   packed_name(packed), what);
}

static Status settle_scales(Packed *packed, const Scheme *scheme, Shape shape)
{
    const SafetensorsEntry *entry = packed->parts[PART_SCALES].entry;
    WeightFormat *format = &packed->format;

    packed->stored_scale_dtype = has_type(entry, "F16")    ? DTYPE_F16
                                 : has_type(entry, "BF16") ? DTYPE_BF16
                                                           : DTYPE_F32;
    format->scale_dtype =
        (uint8_t)(packed->divides_by_scales ? DTYPE_F32 : packed->stored_scale_dtype);
    format->group_shift = scheme->group_columns > 0 ? (uint8_t)__builtin_ctzl(scheme->group_columns)
                                                    : WHOLE_ROW_SHIFT;

    size_t stored_size = dtype_size(packed->stored_scale_dtype);
    bool is_one_scale = scheme->group_columns == 0 && entry->size == stored_size;
    packed->group_rows = is_one_scale ? shape.rows : larger(scheme->group_rows, 1);
    packed->scale_shape =
        (Shape){divide_up(shape.rows, packed->group_rows), group_count(*format, shape.columns)};

    Shape stored = packed->scale_shape;
    return check_stored(entry, "F32 F16 BF16", stored_size,
                        packed->has_transposed_scales ? (Shape){stored.columns, stored.rows}
                                                      : stored);
}

/* AWQ and GPTQ store unsigned codes, transposed so that the stored rows run over the inputs. */
static void lay_out_qweight(Packed *packed, const Scheme *scheme, bool is_awq)
{
    packed->codes = (BitGrid){32, scheme->bits, .is_transposed = true, .packs_rows = is_awq,
                              .is_interleaved = is_awq};
    packed->zeros = packed->codes;
    packed->zeros.packs_rows = true;
    packed->format.codes = scheme->bits == 4 ? CODES_UINT4 : CODES_UINT8;
}

/*
 * The other methods store signed codes: as bytes, or packed into words with half their range added.
 */
static void lay_out_signed(Packed *packed, const Scheme *scheme)
{
    const SafetensorsEntry *zeros = packed->parts[PART_ZEROS].entry;
    bool has_words = has_type(packed->parts[PART_CODES].entry, "I32") && !scheme->is_float;
    size_t bits = has_words ? scheme->bits : 8;
    uint8_t half_range = (uint8_t)(1U << (bits - 1));

    packed->format.codes = scheme->is_float ? CODES_FP8
                           : bits == 4      ? CODES_UINT4
                           : zeros != NULL  ? CODES_UINT8
                                            : CODES_INT8;
    packed->codes = (BitGrid){has_words ? 32 : 8, bits,
                              .offset = has_words != has_zeros(packed->format) ? half_range : 0};
    packed->zeros = has_words && zeros != NULL && has_type(zeros, "I32")
                        ? (BitGrid){32, bits, .packs_rows = true}
                        : (BitGrid){8, 8, .offset = half_range};
}

/* MXFP4 has two codes in a byte, the first low, and a byte with the exponent of each scale. */
static Status fit_mxfp4(Packed *packed, Shape shape)
{
    packed->format = (WeightFormat){CODES_FP4, DTYPE_BF16, SMALLEST_GROUP_SHIFT};
    packed->codes = (BitGrid){8, 4, .shape = shape};
    packed->group_rows = 1;
    packed->scale_shape = (Shape){shape.rows, shape.columns / SMALLEST_GROUP};

    if (shape.columns % SMALLEST_GROUP != 0) {
        return failure(
            STATUS_INVALID_ARGUMENT,
            "tensor '%.200s' is in MXFP4, whose blocks of 32 do not make up %zu inputs: %s",
            packed_name(packed), shape.columns, WRONG_CONFIG);
    }
    if (packed->place.expert_count > 0) {
        TRY(check_stacked(packed, PART_CODES, SMALLEST_GROUP / 2));
        return check_stacked(packed, PART_SCALES, 1);
    }
    TRY(check_grid(packed->parts[PART_CODES].entry, &packed->codes, "U8"));
    return check_stored(packed->parts[PART_SCALES].entry, "U8", 1, packed->scale_shape);
}

static Status fit_scheme(Packed *packed, const Quantization *quantization, const Scheme *scheme,
                         Shape shape)
{
    const SafetensorsEntry *zeros = packed->parts[PART_ZEROS].entry;

    if (scheme->is_float && scheme->bits == 4) {
        return fit_mxfp4(packed, shape);
    }
    if (has_qweight(quantization)) {
        lay_out_qweight(packed, scheme, quantization->method == METHOD_AWQ);
    } else {
        lay_out_signed(packed, scheme);
    }

    packed->codes.shape = shape;
    TRY(check_grid(packed->parts[PART_CODES].entry, &packed->codes,
                   scheme->is_float ? "F8_E4M3" : "I8"));
    TRY(settle_scales(packed, scheme, shape));

    packed->zeros.shape = packed->scale_shape;
    if (zeros == NULL) {
        return scheme->is_symmetric ? success() : missing_part(packed, "zero points");
    }
    return has_zeros(packed->format) ? check_grid(zeros, &packed->zeros, "I8") : success();
}

/* Sorts the inputs stably by their groups, and checks that each group has the expected size. */
static Status sort_inputs(Packed *packed, const uint8_t *groups, size_t *counts)
{
    size_t columns = packed->codes.shape.columns;
    size_t group_size = (size_t)1 << packed->format.group_shift;

    for (size_t input = 0; input < columns; input++) {
        uint32_t group = 0;
        memcpy(&group, groups + input * sizeof group, sizeof group);

        if (group >= packed->scale_shape.columns || counts[group] == group_size ||
            group * group_size + counts[group] >= columns) {
            return failure(STATUS_INVALID_ARGUMENT,
                           "tensor '%.200s' does not put the inputs in groups of equal size; it is "
                           "damaged, or the 'group_size' is another",
                           packed->parts[PART_GROUPS].entry->name);
        }
        packed->input_order[group * group_size + counts[group]++] = (uint32_t)input;
    }
    return success();
}

static bool has_only(const uint8_t *bytes, size_t size, uint8_t value)
{
    return size == 0 || (bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static bool changes_nothing(const uint32_t *order, size_t count)
{
    for (size_t index = 0; index < count; index++) {
        if (order[index] != index) {
            return false;
        }
    }
    return true;
}

static Status use_groups(Packed *packed, const uint8_t *groups)
{
    size_t columns = packed->codes.shape.columns;

    /* compressed-tensors leaves -1 everywhere if it has not reordered anything. */
    if (has_only(groups, columns * sizeof(uint32_t), 0xFF)) {
        return success();
    }

    size_t *counts = calloc(packed->scale_shape.columns, sizeof *counts);
    packed->input_order = calloc(columns, sizeof *packed->input_order);
    Status status = counts != NULL && packed->input_order != NULL
                        ? sort_inputs(packed, groups, counts)
                        : out_of_memory("a quantised matrix");

    free(counts);
    if (!failed(status) && changes_nothing(packed->input_order, columns)) {
        packed_free(packed);
    }
    return status;
}

static Status settle_order(Packed *packed)
{
    Stored stored = packed->parts[PART_GROUPS];
    uint8_t *groups = NULL;

    TRY(check_stored(stored.entry, "I32", sizeof(uint32_t),
                     (Shape){packed->codes.shape.columns, 1}));

    Status status = packed_read_part(packed, PART_GROUPS, &groups);
    status = failed(status) ? status : use_groups(packed, groups);
    free(groups);
    return status;
}

static Status check_bias_is_empty(const Packed *packed, size_t rows)
{
    Stored stored = packed->parts[PART_EMPTY_BIAS];
    uint8_t *bias = NULL;

    TRY(check_stored(stored.entry, "F16 BF16", sizeof(uint16_t), (Shape){rows, 1}));

    Status status = packed_read_part(packed, PART_EMPTY_BIAS, &bias);
    if (!failed(status) && !has_only(bias, stored.entry->size, 0)) {
        status =
            failure(STATUS_INVALID_ARGUMENT,
                    "tensor '%.200s' is not zero, but config.json gives the model no such bias",
                    stored.entry->name);
    }
    free(bias);
    return status;
}

/* If no scheme fits the tensors, this reports why the first one does not. */
static Status fit_any_scheme(Packed *packed, const Quantization *quantization, Shape shape)
{
    Status first = missing_part(packed, "scheme");

    for (size_t index = 0; index < quantization->scheme_count; index++) {
        Status status = fit_scheme(packed, quantization, &quantization->schemes[index], shape);

        if (!failed(status)) {
            return status;
        }
        first = index == 0 ? status : first;
    }
    return first;
}

Status packed_settle(Packed *packed, const Quantization *quantization, Shape shape)
{
    const Stored *parts = packed->parts;

    if (parts[PART_CODES].entry == NULL || parts[PART_SCALES].entry == NULL) {
        return missing_part(packed,
                            parts[PART_CODES].entry == NULL ? "quantised weights" : "scales");
    }

    packed->zeros_lack_one = quantization->zeros_lack_one;
    packed->divides_by_scales = quantization->divides_by_scales;
    packed->has_transposed_scales = has_qweight(quantization);
    packed->place.row_step = larger(packed->place.row_step, 1);
    shape.rows *= packed->place.row_step;
    TRY(fit_any_scheme(packed, quantization, shape));
    TRY(parts[PART_EMPTY_BIAS].entry != NULL ? check_bias_is_empty(packed, shape.rows) : success());
    return parts[PART_GROUPS].entry != NULL ? settle_order(packed) : success();
}

void packed_free(Packed *packed)
{
    free(packed->input_order);
    packed->input_order = NULL;
}
