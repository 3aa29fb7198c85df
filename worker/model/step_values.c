#include "worker/model/step_values.h"

#include "common/sizes.h"

Status step_readout_of(int kind, bool no_output, Readout *readout)
{
    static const OutputKind kinds[] = {OUTPUT_TOKEN, OUTPUT_HIDDEN, OUTPUT_SCORES};

    if (kind < 0 || (size_t)kind >= COUNT_OF(kinds)) {
        return failure(STATUS_INVALID_ARGUMENT, "unknown 'kind' %d", kind);
    }
    *readout = (Readout){no_output ? OUTPUT_NONE : kinds[kind]};
    return success();
}

size_t step_value_capacity(const Engine *engine, const Step *step)
{
    size_t count = 0;

    for (size_t index = 0; index < step->row_count; index++) {
        count += step_row_value_capacity(engine, &step->rows[index]);
    }
    return count;
}

void step_place_values(const Engine *engine, Step *step, float *values)
{
    for (size_t index = 0; index < step->row_count; index++) {
        step->rows[index].values = values;
        values += step_row_value_capacity(engine, &step->rows[index]);
    }
}
