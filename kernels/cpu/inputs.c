#include "kernels/cpu/inputs.h"

static size_t width_of(const Linear *linear)
{
    return linear->parts[0].columns;
}

static float *reordered_row(const Inputs *inputs, size_t part, size_t row)
{
    const Linear *linear = inputs->linear;

    return inputs->reordered + (part * linear->batch->count + row) * width_of(linear);
}

static const float *float_row(const Inputs *inputs, size_t part, size_t row)
{
    const Linear *linear = inputs->linear;

    return linear->input_orders[part] != NULL ? reordered_row(inputs, part, row)
                                              : linear->input + row * width_of(linear);
}

/* The parts that have no input order share one rounded copy. */
static RoundedRows rounded_row(const Inputs *inputs, size_t part, size_t row)
{
    const Linear *linear = inputs->linear;
    size_t copy = linear->input_orders[part] != NULL ? 1 + part : 0;
    size_t count = linear->batch->count;
    RoundedRows rows = {inputs->rounded + copy * rounded_size(count, width_of(linear)),
                        rounded_size(count, STRETCH_INPUTS)};

    return rounded_rows_from(rows, row);
}

static bool has_integer_part(const Linear *linear)
{
    for (size_t part = 0; part < linear->part_count; part++) {
        if (linear->parts[part].use == MATRIX_INTEGER) {
            return true;
        }
    }
    return false;
}

Inputs inputs_of(const Cpu *cpu, const Linear *linear, size_t rows_before)
{
    Inputs inputs = {linear, cpu->reordered};

    if (has_integer_part(linear)) {
        inputs.rounded = cpu->rounded + rounded_size(rows_before, width_of(linear));
    }
    return inputs;
}

bool inputs_need_preparing(const Linear *linear)
{
    for (size_t part = 0; part < linear->part_count; part++) {
        if (linear->input_orders[part] != NULL) {
            return true;
        }
    }
    return has_integer_part(linear);
}

static void prepare_row(const Inputs *inputs, const Routines *routines, size_t row)
{
    const Linear *linear = inputs->linear;
    size_t width = width_of(linear);
    const float *input = linear->input + row * width;
    bool has_rounded_input = false;

    for (size_t part = 0; part < linear->part_count; part++) {
        const uint32_t *order = linear->input_orders[part];

        for (size_t column = 0; order != NULL && column < width; column++) {
            reordered_row(inputs, part, row)[column] = input[order[column]];
        }
        if (linear->parts[part].use == MATRIX_INTEGER && (order != NULL || !has_rounded_input)) {
            routines->round_inputs(float_row(inputs, part, row), width,
                                   rounded_row(inputs, part, row));
            has_rounded_input |= order == NULL;
        }
    }
}

void inputs_prepare(const Inputs *inputs, const Routines *routines, Range rows)
{
    for (size_t row = rows.first; row < rows.end; row++) {
        prepare_row(inputs, routines, row);
    }
}

void inputs_point(const Inputs *inputs, size_t part, size_t first_row, Product *product)
{
    product->input = float_row(inputs, part, first_row);
    if (inputs->linear->parts[part].use == MATRIX_INTEGER) {
        product->rounded = rounded_row(inputs, part, first_row);
    }
}
