#include "kernels/cpu/inputs.h"

static size_t width_of(const Linear *linear)
{
    return linear->parts[0].columns;
}

static float *reordered_row(const Cpu *cpu, const Linear *linear, size_t part, size_t row)
{
    return cpu->reordered + (part * linear->batch->count + row) * width_of(linear);
}

static const float *float_row(const Cpu *cpu, const Linear *linear, size_t part, size_t row)
{
    return linear->input_orders[part] != NULL ? reordered_row(cpu, linear, part, row)
                                              : linear->input + row * width_of(linear);
}

/* The parts that have no input order share one rounded copy. */
static RoundedRows rounded_row(const Cpu *cpu, const Linear *linear, size_t part, size_t row)
{
    size_t copy = linear->input_orders[part] != NULL ? 1 + part : 0;
    size_t count = linear->batch->count;
    RoundedRows rows = {cpu->rounded + copy * rounded_size(count, width_of(linear)),
                        rounded_size(count, STRETCH_INPUTS)};

    return rounded_rows_from(rows, row);
}

bool inputs_need_preparing(const Linear *linear)
{
    for (size_t part = 0; part < linear->part_count; part++) {
        if (linear->input_orders[part] != NULL || linear->parts[part].use == MATRIX_INTEGER) {
            return true;
        }
    }
    return false;
}

static void prepare_row(const Cpu *cpu, const Linear *linear, size_t row)
{
    size_t width = width_of(linear);
    const float *input = linear->input + row * width;
    bool has_rounded_input = false;

    for (size_t part = 0; part < linear->part_count; part++) {
        const uint32_t *order = linear->input_orders[part];

        for (size_t column = 0; order != NULL && column < width; column++) {
            reordered_row(cpu, linear, part, row)[column] = input[order[column]];
        }
        if (linear->parts[part].use == MATRIX_INTEGER && (order != NULL || !has_rounded_input)) {
            cpu->routines->round_inputs(float_row(cpu, linear, part, row), width,
                                        rounded_row(cpu, linear, part, row));
            has_rounded_input |= order == NULL;
        }
    }
}

void inputs_prepare(const Cpu *cpu, const Linear *linear, Range rows)
{
    for (size_t row = rows.first; row < rows.end; row++) {
        prepare_row(cpu, linear, row);
    }
}

void inputs_point(const Cpu *cpu, const Linear *linear, size_t part, size_t first_row,
                  Product *product)
{
    product->input = float_row(cpu, linear, part, first_row);
    if (linear->parts[part].use == MATRIX_INTEGER) {
        product->rounded = rounded_row(cpu, linear, part, first_row);
    }
}
