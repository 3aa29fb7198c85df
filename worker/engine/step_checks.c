#include "worker/engine/step_checks.h"

#include <inttypes.h>

#include "common/sizes.h"
#include "worker/engine/state.h"

Status step_check_rows(const Engine *engine, size_t row_count)
{
    if (row_count > engine->info.limits.rows) {
        return failure(STATUS_RESOURCE_EXHAUSTED, "%zu rows is over the limit of %zu in a step",
                       row_count, engine->info.limits.rows);
    }
    return success();
}

Status step_count_outputs(const Engine *engine, const Step *step, size_t *output_count)
{
    const PassLimits *limits = &engine->info.limits;
    size_t tokens = 0;
    size_t outputs = 0;

    TRY(step_check_rows(engine, step->row_count));
    for (size_t index = 0; index < step->row_count; index++) {
        /* The C library's counts could wrap the sums around. */
        tokens += smaller(step->rows[index].token_count, UINT32_MAX);
        outputs += smaller(step_row_outputs(&step->rows[index]), UINT32_MAX);
    }

    if (tokens > limits->tokens) {
        return failure(STATUS_RESOURCE_EXHAUSTED,
                       "%zu tokens is over the limit of %zu in a step; send a prompt in chunks",
                       tokens, limits->tokens);
    }
    if (outputs > limits->outputs) {
        return failure(STATUS_RESOURCE_EXHAUSTED,
                       "%zu outputs is over the limit of %zu in a step; send a prompt in chunks, "
                       "or raise --max-step-outputs",
                       outputs, limits->outputs);
    }
    *output_count = outputs;
    return success();
}

size_t step_row_value_capacity(const Engine *engine, const StepRow *row)
{
    return step_row_outputs(row) * readout_max_width(&row->readout, &engine->info.model.config);
}

static Status check_unique(const Step *step, const StepRow *row)
{
    for (const StepRow *other = step->rows; other < step->rows + step->row_count; other++) {
        if (other != row && other->sequence_id == row->sequence_id) {
            return failure(STATUS_INVALID_ARGUMENT,
                           "duplicate sequence id %" PRIu64 ": another row of this step has it",
                           row->sequence_id);
        }
    }
    return success();
}

static Status check_outputs(const StepRow *row)
{
    if (row->readout.kind == OUTPUT_NONE && row->output_count > 0) {
        return failure(STATUS_INVALID_ARGUMENT, "the row has both 'no_output' and 'output_count'");
    }
    if (row->output_count > row->token_count) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "'output_count' is %zu, which is more than the row's %zu tokens",
                       row->output_count, row->token_count);
    }
    return success();
}

static Status check_place(const Engine *engine, const StepRow *row, const Sequence *sequence)
{
    size_t context = engine->info.max_context;
    size_t length = tokens_count(&sequence->tokens);

    if (row->position > length) {
        return failure(STATUS_OUT_OF_RANGE,
                       "position %zu is past the end of sequence %" PRIu64 ", whose length is %zu",
                       row->position, row->sequence_id, length);
    }
    if (row->position > 0 && row->adapter_handle != handle_of(sequence->adapter)) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "sequence %" PRIu64 " began with adapter %" PRIu64
                       "; restart it at position 0 to change the adapter",
                       row->sequence_id, handle_of(sequence->adapter));
    }
    if (row->position + row->token_count > context) {
        return failure(STATUS_OUT_OF_RANGE,
                       "%zu tokens at position %zu reach past the model's context of %zu",
                       row->token_count, row->position, context);
    }
    return success();
}

static Status check_activation(const StepRow *row, const AdapterVersion *adapter,
                               const Sequence *sequence)
{
    bool is_activated = adapter != NULL && adapter->content.is_activated;

    if (row->position == 0 && is_activated && !row->has_activation) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "the adapter is an activated LoRA, so a row at position 0 needs "
                       "'activation': where the prompt's last invocation starts");
    }
    if (!is_activated && row->scope.activation > 0) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "'activation' is %zu, but the row's adapter is not an activated LoRA",
                       row->scope.activation);
    }
    if (row->position > 0 && row->has_activation &&
        row->scope.activation != sequence->scope.activation) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "sequence %" PRIu64 " began with 'activation' %zu; restart it at position 0 "
                       "to change that",
                       row->sequence_id, sequence->scope.activation);
    }
    return success();
}

const Sequence *step_sequence_of(const Step *step, const StepRow *row)
{
    static const Sequence none;
    const OwnedSequence *owned = owner_find(step->sequences, row->sequence_id);

    return owned != NULL ? &owned->sequence : &none;
}

Status step_check_row(const Engine *engine, const Step *step, const StepRow *row,
                      AdapterVersion **adapter)
{
    const ModelConfig *config = &engine->info.model.config;
    const Sequence *sequence = step_sequence_of(step, row);

    TRY(check_unique(step, row));
    TRY(engine_check_tokens(engine, row->tokens, row->token_count));
    TRY(check_outputs(row));
    TRY(readout_check(&row->readout, config));
    TRY(row->experts.is_wanted ? check_has_experts(config) : success());
    TRY(sampling_check(&row->sampling));
    TRY(sampling_check_mask(row->allowed_tokens, engine->info.limits.vocab_size));

    /* A live sequence may continue or restart with its adapter, even if that has lost its name. */
    *adapter = sequence->adapter;
    if (row->adapter_handle != handle_of(*adapter)) {
        TRY(adapter_registry_find_handle(&engine->resources.adapters, row->adapter_handle,
                                         adapter));
    }
    TRY(readout_check_head(&row->readout, config, *adapter));
    TRY(check_place(engine, row, sequence));
    return check_activation(row, *adapter, sequence);
}
