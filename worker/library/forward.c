#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "worker/library/library.h"
#include "worker/model/step_values.h"

typedef struct {
    const pl_row *rows;
    size_t row_count;
    pl_adapter *const *adapters;
    bool uses_active;
    float *logits;
    pl_status *row_statuses;
} Request;

static Status check_top_logits(const pl_model *model, const pl_row *row)
{
    if (row->top_logit_count == 0) {
        return success();
    }
    TRY(require(row->top_tokens, "top_tokens"));
    TRY(require(row->top_logits, "top_logits"));
    return logits_check_top_count(row->top_logit_count,
                                  engine_info(model->model.engine)->limits.vocab_size);
}

static Status read_rows(const pl_model *model, const Request *request, StepRow *rows)
{
    for (size_t index = 0; index < request->row_count; index++) {
        const pl_adapter *own = request->adapters != NULL ? request->adapters[index] : NULL;
        const pl_adapter *adapter = request->uses_active ? model->active : own;
        pl_row row;

        TRY(read_struct(request->rows, index, "rows", &row, sizeof row));
        TRY(check_adapter(model, adapter));
        TRY(check_top_logits(model, &row));

        rows[index] = (StepRow){
            .sequence_id = row.sequence_id,
            .adapter_handle = adapter != NULL ? adapter->handle : 0,
            .position = row.position,
            .tokens = row.tokens,
            .token_count = row.tokens != NULL ? row.token_count : 0,
            .sampling = {row.temperature, row.top_k, row.top_p, row.min_p, row.use_seed, row.seed},
            .output_count = row.output_count,
            .logits = {NULL, row.bf16_logits, row.top_logit_count, row.top_tokens, row.top_logits},
            .experts = {row.routed_experts != NULL, row.routed_experts_start},
            .routed_experts = row.routed_experts,
            .has_activation = row.has_activation,
            .scope.activation = row.has_activation ? row.activation : 0,
        };
        TRY(step_readout_of((int)row.kind, row.no_output, &rows[index].readout));
    }
    return success();
}

static void write_results(const pl_row *given, const StepRow *row, const Sampled *outputs)
{
    size_t count = output_has_values(row->readout.kind) ? 0 : step_row_outputs(row);

    if (given->values != NULL) {
        memcpy(given->values, row->values, row->value_count * sizeof *row->values);
    }
    for (size_t index = 0; given->sampled_tokens != NULL && index < count; index++) {
        given->sampled_tokens[index] = outputs[index].token;
    }
    for (size_t index = 0; given->next_logprobs != NULL && index + 1 < count; index++) {
        given->next_logprobs[index] = outputs[index].scored.logprob;
    }
    if (given->cached_tokens != NULL) {
        *given->cached_tokens = row->cached_tokens;
    }
}

/* The caller has locked the model, and frees the step's outputs and `values`. */
static Status run_locked(pl_model *model, const Request *request, Step *step, float **values)
{
    Engine *engine = model->model.engine;
    size_t output_count = 0;

    TRY(read_rows(model, request, step->rows));
    TRY(step_count_outputs(engine, step, &output_count));

    step->outputs = calloc(larger(output_count, 1), sizeof *step->outputs);
    *values = malloc(larger(step_value_capacity(engine, step), 1) * sizeof **values);
    if (step->outputs == NULL || *values == NULL) {
        return out_of_memory("the outputs");
    }
    step_place_values(engine, step, *values);
    TRY(step_run(engine, step));

    for (size_t index = 0; index < step->row_count; index++) {
        const StepRow *row = &step->rows[index];
        pl_row given;

        TRY(read_struct(request->rows, index, "rows", &given, sizeof given));
        if (!failed(row->status)) {
            write_results(&given, row, step->outputs + row->first_output);
        }
    }
    return success();
}

static Status run_step(pl_model *model, const Request *request, StepRow *rows)
{
    Step step = {"", .rows = rows, .row_count = request->row_count, .logits = request->logits};
    float *values = NULL;

    TRY(lock_model(model));
    Status status = run_locked(model, request, &step, &values);
    unlock_model(model);

    free(step.outputs);
    free(values);
    return status;
}

static Status first_failure(const StepRow *rows, size_t count)
{
    for (size_t index = 0; index < count; index++) {
        if (failed(rows[index].status)) {
            char place[32];
            snprintf(place, sizeof place, "row %zu", index);
            return status_within(place, rows[index].status);
        }
    }
    return success();
}

static pl_status serve(pl_model *model, const Request *request)
{
    StepRow *rows = calloc(larger(request->row_count, 1), sizeof *rows);
    Status status = rows != NULL ? run_step(model, request, rows) : out_of_memory("the rows");

    for (size_t index = 0; request->row_statuses != NULL && index < request->row_count; index++) {
        request->row_statuses[index] = to_public(failed(status) ? status : rows[index].status);
    }
    if (!failed(status)) {
        status = first_failure(rows, request->row_count);
    }

    free(rows);
    return to_public(status);
}

pl_status pl_forward_with_adapters(pl_model *model, const pl_row *rows, pl_adapter *const *adapters,
                                   size_t row_count, float *logits, pl_status *row_statuses)
{
    return serve(model, &(Request){rows, row_count, adapters, false, logits, row_statuses});
}

pl_status pl_forward(pl_model *model, const pl_row *rows, size_t row_count, float *logits,
                     pl_status *row_statuses)
{
    return serve(model, &(Request){rows, row_count, NULL, true, logits, row_statuses});
}

pl_status pl_release_sequence(pl_model *model, uint64_t sequence_id)
{
    Status status = lock_model(model);

    if (!failed(status)) {
        Step step = {"", .release = &sequence_id, .release_count = 1};
        status = step_run(model->model.engine, &step);
        unlock_model(model);
    }
    return to_public(status);
}
