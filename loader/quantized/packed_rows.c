#include "loader/quantized/packed_rows.h"

#include <stdlib.h>

enum {
    ROWS_AT_ONCE = 64,
    TILE_COLUMNS = 64,  /* Whichever way the codes are stored, a tile of them stays in cache. */
    SYMMETRIC_ZERO = 8, /* In 4 bits. */

    /* An MXFP4 scale is 2^(exponent - 127). 255 is NaN, and 6 * 2^126 is beyond float32. */
    LARGEST_EXPONENT = 252,
};

typedef struct {
    const Packed *packed;
    uint8_t *codes;
    uint8_t *scales;
    uint8_t *zeros;      /* NULL if the matrix has no zero points. */
    size_t *column_bits; /* Of each column's code. */
    void *rows;
} Reading;

/*
 * Adds one to each stored zero point. Like GPTQModel, it adds to whole words, because subtracting
 * one from a zero point of 0 borrowed from its neighbour.
 */
static void add_one_to_zeros(const Packed *packed, uint8_t *zeros)
{
    uint32_t ones = packed->zeros.bits == 4 ? 0x11111111 : 0x01010101;

    for (size_t offset = 0; offset < packed->parts[PART_ZEROS].entry->size; offset += sizeof ones) {
        uint32_t word = 0;

        memcpy(&word, zeros + offset, sizeof word);
        word += ones;
        memcpy(zeros + offset, &word, sizeof word);
    }
}

static Status check_values(const Reading *reading)
{
    const Packed *packed = reading->packed;
    const SafetensorsEntry *codes = packed->parts[PART_CODES].entry;
    Shape shape = packed->scale_shape;
    Tensor scales = {packed->stored_scale_dtype, shape.rows, shape.columns};

    if (packed->format.codes == CODES_FP8 && (memchr(reading->codes, 0x7F, codes->size) != NULL ||
                                              memchr(reading->codes, 0xFF, codes->size) != NULL)) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "tensor '%.200s' holds NaN; quantise the model again", codes->name);
    }
    return check_finite(packed->parts[PART_SCALES].entry->name, &scales,
                        (TensorRows){reading->scales, 0, shape.rows});
}

/* The kernels only multiply, so each divisor is replaced by its reciprocal. */
static Status invert_scales(Reading *reading)
{
    const Packed *packed = reading->packed;
    size_t count = packed->scale_shape.rows * packed->scale_shape.columns;
    float *reciprocals = calloc(count, sizeof *reciprocals);

    if (reciprocals == NULL) {
        return out_of_memory("a quantised matrix");
    }
    for (size_t index = 0; index < count; index++) {
        reciprocals[index] = 1 / dtype_load(packed->stored_scale_dtype, reading->scales, index);
    }
    free(reading->scales);
    reading->scales = (uint8_t *)reciprocals;

    return dtype_all_finite(DTYPE_F32, reciprocals, count)
               ? success()
               : failure(STATUS_INVALID_ARGUMENT,
                         "tensor '%.200s' holds a divisor of zero; quantise the model again",
                         packed->parts[PART_SCALES].entry->name);
}

/* Replaces MXFP4's exponents by their powers of two in bf16, where the smallest is subnormal. */
static Status raise_exponents(Reading *reading)
{
    const Packed *packed = reading->packed;
    size_t count = packed->scale_shape.rows * packed->scale_shape.columns;
    uint16_t *powers = calloc(count, sizeof *powers);
    bool is_finite = true;

    if (powers == NULL) {
        return out_of_memory("a quantised matrix");
    }
    for (size_t index = 0; index < count; index++) {
        uint8_t exponent = reading->scales[index];

        powers[index] = (uint16_t)(exponent > 0 ? exponent << 7 : 1 << 6);
        is_finite &= exponent <= LARGEST_EXPONENT;
    }
    free(reading->scales);
    reading->scales = (uint8_t *)powers;

    return is_finite ? success()
                     : failure(STATUS_INVALID_ARGUMENT,
                               "tensor '%.200s' holds NaN, or a scale with which weights overflow; "
                               "quantise the model again",
                               packed->parts[PART_SCALES].entry->name);
}

static Status read_parts(Reading *reading)
{
    const Packed *packed = reading->packed;
    Stored codes = packed->parts[PART_CODES];

    TRY(packed_read_part(packed, PART_CODES, &reading->codes));
    TRY(packed_read_part(packed, PART_SCALES, &reading->scales));
    if (packed->format.codes == CODES_FP4) {
        return status_within(codes.shard->file.path, raise_exponents(reading));
    }

    if (has_zeros(packed->format) && packed->parts[PART_ZEROS].entry != NULL) {
        TRY(packed_read_part(packed, PART_ZEROS, &reading->zeros));
        if (packed->zeros_lack_one) {
            add_one_to_zeros(packed, reading->zeros);
        }
    }
    TRY(status_within(codes.shard->file.path, check_values(reading)));
    return packed->divides_by_scales ? status_within(codes.shard->file.path, invert_scales(reading))
                                     : success();
}

static void fill_groups(const Reading *reading, size_t row, CodedRow coded)
{
    const Packed *packed = reading->packed;
    Shape shape = packed->scale_shape;
    size_t size = scale_size(packed->format);
    size_t scale_row = row / packed->group_rows;
    size_t row_bit = reading->zeros != NULL ? grid_row_bit(&packed->zeros, scale_row) : 0;

    for (size_t group = 0; group < shape.columns; group++) {
        size_t index = packed->has_transposed_scales ? group * shape.rows + scale_row
                                                     : scale_row * shape.columns + group;

        memcpy(coded.scales + group * size, reading->scales + index * size, size);
        if (reading->zeros != NULL) {
            coded.zeros[group] = grid_read(packed->zeros, reading->zeros,
                                           row_bit + grid_column_bit(&packed->zeros, group));
        } else if (has_zeros(packed->format)) {
            coded.zeros[group] = SYMMETRIC_ZERO;
        }
    }
}

static void fill_rows(const Reading *reading, size_t first_row, size_t count)
{
    BitGrid grid = reading->packed->codes;
    StackPlace place = reading->packed->place;
    size_t columns = grid.shape.columns;
    const uint8_t *stored = reading->codes;
    const size_t *column_bits = reading->column_bits;
    size_t row_bits[ROWS_AT_ONCE];
    CodedRow rows[ROWS_AT_ONCE];

    for (size_t index = 0; index < count; index++) {
        size_t row = place.first_row + (first_row + index) * place.row_step;

        row_bits[index] = grid_row_bit(&grid, row);
        rows[index] = coded_row(reading->packed->format, columns, reading->rows, index);
        fill_groups(reading, row, rows[index]);
    }

    for (size_t first = 0; first < columns; first += TILE_COLUMNS) {
        size_t end = smaller(first + TILE_COLUMNS, columns);

        for (size_t index = 0; index < count; index++) {
            for (size_t column = first; column < end; column++) {
                rows[index].codes[column] =
                    grid_read(grid, stored, row_bits[index] + column_bits[column]);
            }
        }
    }
}

static Status read_rows(Reading *reading, TensorSink sink)
{
    const Packed *packed = reading->packed;
    Shape shape = {packed->codes.shape.rows / packed->place.row_step, packed->codes.shape.columns};

    reading->column_bits = calloc(shape.columns, sizeof *reading->column_bits);
    reading->rows = calloc(ROWS_AT_ONCE, coded_row_size(packed->format, shape.columns));
    if (reading->column_bits == NULL || reading->rows == NULL) {
        return out_of_memory("a quantised matrix");
    }
    TRY(read_parts(reading));

    for (size_t column = 0; column < shape.columns; column++) {
        size_t input = packed->input_order != NULL ? packed->input_order[column] : column;

        reading->column_bits[column] = grid_column_bit(&packed->codes, input);
    }
    for (size_t first = 0; first < shape.rows; first += ROWS_AT_ONCE) {
        size_t count = smaller(ROWS_AT_ONCE, shape.rows - first);

        fill_rows(reading, first, count);
        TRY(sink.receive(sink.context, (TensorRows){reading->rows, first, count}));
    }
    return success();
}

Status packed_read_rows(const Packed *packed, TensorSink sink)
{
    Reading reading = {packed};
    Status status = read_rows(&reading, sink);

    free(reading.codes);
    free(reading.scales);
    free(reading.zeros);
    free(reading.column_bits);
    free(reading.rows);
    return status;
}
