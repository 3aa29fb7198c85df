#include "worker/forward/pass.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/system.h"

enum {
    PREFETCH_DISTANCE = 8 /* This is a number of rows. */
};

/* No operation writes the experts of a dense layer, so those keep the zeros that they get here. */
static Status clear_routed_experts(const Pass *pass)
{
    Backend *backend = pass->forward.model->backend;
    size_t size = pass->limits.routed_experts * sizeof *pass->routed_experts;

    return size > 0 ? backend->upload(backend, pass->forward.work->routed_experts,
                                      pass->routed_experts, size)
                    : success();
}

Status pass_create(const Forward *forward, const PassLimits *limits, Pass *pass)
{
    *pass = (Pass){
        .limits = *limits,
        .forward = *forward,
        .rows = calloc(limits->rows, sizeof *pass->rows),
        .outputs = calloc(limits->outputs, sizeof *pass->outputs),
        .routed_experts = calloc(limits->routed_experts + 1, sizeof *pass->routed_experts),
    };
    pass->forward.plan = &pass->plan;

    if (pass->rows == NULL || pass->outputs == NULL || pass->routed_experts == NULL) {
        return out_of_memory("the forward pass");
    }
    TRY(clear_routed_experts(pass));
    return plan_storage_create(limits, &pass->storage);
}

void pass_destroy(Pass *pass)
{
    assert(pass->state == PASS_IDLE);
    plan_storage_destroy(&pass->storage);
    free(pass->rows);
    free(pass->outputs);
    free(pass->routed_experts);
}

Status pass_warm_up(Pass *pass)
{
    const ModelWeights *model = pass->forward.model;
    WarmUpPass warm_up = {forward_computation(&pass->forward),
                          &pass->plan,
                          model->table.site_count,
                          model->config.hidden_size,
                          pass->forward.kv->page_count,
                          model->config.lacks_lm_head};

    return model->backend->warm_up != NULL ? model->backend->warm_up(model->backend, &warm_up)
                                           : success();
}

void pass_begin(Pass *pass)
{
    assert(pass->state == PASS_IDLE);
    pass->row_count = 0;
    pass->token_count = 0;
    pass->output_count = 0;
    pass->adjustment_count = 0;
}

PassRow *pass_next_row(Pass *pass)
{
    assert(pass->state == PASS_IDLE && pass->row_count < pass->limits.rows);
    return &pass->rows[pass->row_count];
}

bool pass_add_row(Pass *pass)
{
    const PassRow *row = pass_next_row(pass);

    assert(row->token_count > 0 && row->output_count + row->read_count <= row->token_count);
    assert(count_adjustments(&row->scoring, pass->limits.vocab_size) == 0);

    size_t adjustments = count_adjustments(&row->newest, pass->limits.vocab_size);
    if (pass->adjustment_count + adjustments > pass->limits.adjustments) {
        return false;
    }
    pass->adjustment_count += adjustments;
    pass->token_count += row->token_count;
    pass->output_count += row->output_count;
    pass->row_count++;
    return true;
}

bool pass_add_draft_token(Pass *pass, PassRow *row)
{
    const PassLimits *limits = &pass->limits;
    size_t adjustments = count_adjustments(&row->newest, limits->vocab_size) +
                         (row->draft->is_penalized ? row->draft_count + 1 : 0);

    assert(pass->state == PASS_IDLE);
    if (pass->token_count == limits->tokens || pass->output_count == limits->outputs ||
        pass->adjustment_count + adjustments > limits->adjustments) {
        return false;
    }

    pass->adjustment_count += adjustments;
    pass->token_count++;
    pass->output_count++;
    row->token_count++;
    row->output_count++;
    row->draft_count++;
    return true;
}

bool pass_schedule(Pass *pass, Resources *resources)
{
    size_t tokens = 0;
    size_t outputs = 0;

    if (pass->row_count == 0) {
        return false;
    }

    pass->plan = plan_build(&pass->storage, &pass->forward.model->config, resources, pass->rows,
                            pass->row_count);
    pass->first_returned = pass->returned_count = pass->value_count = pass->routed_tokens = 0;

    for (PassRow *row = pass->rows; row < pass->rows + pass->row_count; row++) {
        lease_begin(&row->lease, row->sequence);
        row->outputs = pass->outputs + outputs;
        row->first_token = tokens;
        tokens += row->token_count;
        pass->routed_tokens = row->wants_experts ? tokens : pass->routed_tokens;

        if (row->logits != NULL) {
            pass->first_returned = pass->returned_count > 0 ? pass->first_returned : outputs;
            pass->returned_count = outputs + row->output_count - pass->first_returned;
        }
        outputs += row->output_count;
        pass->value_count += row->value_count;
    }
    pass->forward.returns_experts = pass->routed_tokens > 0;
    pass->state = PASS_SCHEDULED;
    return true;
}

void pass_launch(Pass *pass)
{
    Backend *backend = pass->forward.model->backend;
    Computation computation = forward_computation(&pass->forward);

    computation.logits += pass->first_returned * pass->limits.vocab_size;
    computation.logit_count = pass->returned_count * pass->limits.vocab_size;
    computation.value_count = pass->value_count;
    computation.routed_expert_count =
        pass->routed_tokens * routed_experts_width(&pass->forward.model->config);

    assert(pass->state == PASS_SCHEDULED);
    pass->state = PASS_IN_FLIGHT;
    pass->launch_time = system_seconds();
    backend->launch(backend, &computation);
}

static Status wait_for_results(Pass *pass)
{
    Backend *backend = pass->forward.model->backend;
    size_t vocab_size = pass->limits.vocab_size;

    if (pass->returned_count == 0) {
        return backend->collect(backend, pass->outputs);
    }

    /* A GPU is still computing, so the page faults of fresh memory cost no time here. */
    for (const PassRow *row = pass->rows; row < pass->rows + pass->row_count; row++) {
        if (row->logits != NULL) {
            logits_touch(row->logits, row->output_count, vocab_size);
        }
    }
    TRY(backend->collect(backend, pass->outputs));

    for (const PassRow *row = pass->rows; row < pass->rows + pass->row_count; row++) {
        if (row->logits != NULL && row->output_count > 0) {
            size_t index = (size_t)(row->outputs - pass->outputs) - pass->first_returned;

            logits_write(row->logits, backend->returned_logits + index * vocab_size,
                         row->output_count, vocab_size);
        }
    }
    return success();
}

RoutedExperts pass_row_experts(const Pass *pass, const PassRow *row)
{
    size_t width = routed_experts_width(&pass->forward.model->config);

    return (RoutedExperts){pass->routed_experts + row->first_token * width, row->token_count,
                           width};
}

/* The back end's copy lasts only until the next launch, and delivery comes after that. */
static void keep_routed_experts(Pass *pass)
{
    const ModelWeights *model = pass->forward.model;

    memcpy(pass->routed_experts, model->backend->returned_experts,
           pass->routed_tokens * routed_experts_width(&model->config) * sizeof(uint16_t));
}

void pass_collect(Pass *pass)
{
    assert(pass->state == PASS_IN_FLIGHT);
    pass->status = wait_for_results(pass);
    if (pass->routed_tokens > 0 && !failed(pass->status)) {
        keep_routed_experts(pass);
    }
    pass->seconds = system_seconds() - pass->launch_time;
    pass->state = PASS_COLLECTED;
}

void pass_release(Pass *pass, Resources *resources)
{
    assert(pass->state == PASS_COLLECTED);

    for (PassRow *row = pass->rows; row < pass->rows + pass->row_count; row++) {
        /* The sequences have left the processor's caches during the pass. */
        if (row + PREFETCH_DISTANCE < pass->rows + pass->row_count) {
            __builtin_prefetch(row[PREFETCH_DISTANCE].sequence);
        }
        row->sequence = lease_end(resources, &row->lease);
    }
    pass->state = PASS_IDLE;
}

const float *pass_row_values(const Pass *pass, const PassRow *row)
{
    return pass->forward.model->backend->returned_values + row->first_value;
}

static Status overflow(const Pass *pass, const char *results)
{
    bool may_be_kv = pass->forward.kv->dtype == DTYPE_F16;

    return failure(STATUS_INTERNAL,
                   "the %s are not finite: the activations overflowed; check the adapter's scale%s",
                   results, may_be_kv ? ", or use --kv-dtype bf16 or f32" : "");
}

static bool lacks_experts(const Pass *pass, const PassRow *row)
{
    RoutedExperts experts = pass_row_experts(pass, row);

    for (size_t index = 0; index < (row->token_count - row->draft_count) * experts.width; index++) {
        if (experts.ids[index] == NO_CHOICE) {
            return true;
        }
    }
    return false;
}

Status pass_row_status(const Pass *pass, const PassRow *row)
{
    if (failed(pass->status)) {
        return pass->status;
    }
    if (row->value_count > 0 &&
        !dtype_all_finite(DTYPE_F32, pass_row_values(pass, row), row->value_count)) {
        return overflow(pass, "outputs");
    }
    if (row->wants_experts && lacks_experts(pass, row)) {
        return overflow(pass, "router's logits");
    }

    for (size_t index = 0; index < row->output_count - row->draft_count; index++) {
        if (isnan(row->outputs[index].logprob)) {
            return overflow(pass, "logits");
        }
    }
    return success();
}
