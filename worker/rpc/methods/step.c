/* Step and StepStream. */
#include <inttypes.h>
#include <stdlib.h>

#include "worker/model/prompts.h"
#include "worker/model/step_values.h"
#include "worker/rpc/methods/methods.h"
#include "worker/rpc/methods/routed_experts.h"
#include "worker/rpc/methods/step_logits.h"
#include "worker/rpc/methods/wire.h"

/* Protobuf's own limit on a message, less room for the rows. */
#define MAX_FLOATS_SIZE (2040 * MEBIBYTE)

/* The most bytes of a response for a row that succeeds, and for an output's token and logprob. */
#define ROW_RESULT_SIZE 48
#define OUTPUT_SIZE 9
#define EXPERTS_HEADER_SIZE 32 /* For all of a RoutedExperts but its ids. */

/* Encodes the response, and does not wait for the client to take it. */
typedef Status (*Responder)(Call *call, const ProtobufCMessage *response, const Bulk *bulk);

/* A step, and the memory for its answer, which is all taken before the step changes anything. */
typedef struct {
    Step step;
    char owner[MAX_OWNER_NAME + 1];
    size_t output_count;
    StepLogits logits;
    float *values;        /* The rows' hidden states and scores. */
    uint16_t *expert_ids; /* The routed experts of all rows. */
    Charge floats_charge; /* For what is copied into the response. */

    Wire__RowResult *results;
    Wire__RowResult **result_pointers;
    Wire__RoutedExperts *experts; /* One for each row, if any row asks. */
    uint32_t *tokens;             /* Both have a place for each output. */
    float *next_logprobs;
} StepCall;

static Status check_request(const Serving *serving, const Wire__StepRequest *request)
{
    if (request->epoch != 0 && request->epoch != serving->epoch) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "epoch %" PRIu64 " is not this worker's, which is %" PRIu64
                       ": it has restarted, and its sequences are gone",
                       request->epoch, serving->epoch);
    }
    if ((unsigned)request->execution > WIRE__STEP_REQUEST__EXECUTION__EXECUTION_SEQUENTIAL) {
        return failure(STATUS_INVALID_ARGUMENT, "unknown 'execution' %d", (int)request->execution);
    }
    return step_check_rows(serving->model->engine, request->n_rows);
}

static Status row_from_wire(const Call *call, const Wire__Row *wire, StepRow *row)
{
    *row = (StepRow){
        .sequence_id = wire->sequence_id,
        .adapter_handle = wire->adapter_handle,
        .position = wire->position,
        .tokens = wire->tokens,
        .token_count = wire->n_tokens,
        .sampling = sampling_from_wire(wire->sampling),
        .allowed_tokens = text_from_wire(wire->allowed_tokens),
        .output_count = wire->output_count,
        .experts = {wire->routing_case == WIRE__ROW__ROUTING_ROUTED_EXPERTS_START,
                    wire->routed_experts_start},
        .has_activation = wire->activating_case == WIRE__ROW__ACTIVATING_ACTIVATION,
        .scope.activation = wire->activation,
    };
    TRY(step_readout_of((int)wire->kind, wire->no_output, &row->readout));
    if (wire->position > 0) {
        return success();
    }
    TRY(salt_of(text_from_wire(wire->cache_salt), &row->scope.salt));
    return scope_set_caller(&row->scope, call_certificate(call), text_of(""));
}

/* A sequence that starts is a use of its adapter's names, which may have moved on by now. */
static Status use_adapters(const Serving *serving, const Step *step)
{
    for (const StepRow *row = step->rows; row < step->rows + step->row_count; row++) {
        TRY(row->position == 0 ? catalogue_use_handle(serving->catalogue, row->adapter_handle)
                               : success());
    }
    return success();
}

static Status decode_step(const Serving *serving, Call *call, const Wire__StepRequest *request,
                          StepCall *step_call)
{
    Step *step = &step_call->step;

    TRY(check_request(serving, request));
    TRY(string_from_wire(request->owner, "owner", MAX_OWNER_NAME, step_call->owner));
    if (step_call->owner[0] == '\0') {
        peer_become_owner(call->peer, serving->loop, step_call->owner);
    }

    *step = (Step){
        .owner = step_call->owner,
        .number = request->step_number,
        .release_all = request->release_all,
        .release = request->release,
        .release_count = request->n_release,
        .rows = calloc(request->n_rows + 1, sizeof(StepRow)),
        .row_count = request->n_rows,
        .sequential = request->execution == WIRE__STEP_REQUEST__EXECUTION__EXECUTION_SEQUENTIAL,
    };
    if (step->rows == NULL) {
        return out_of_memory("a step");
    }

    for (size_t index = 0; index < step->row_count; index++) {
        TRY(row_from_wire(call, request->rows[index], &step->rows[index]));
    }
    return step_count_outputs(serving->model->engine, step, &step_call->output_count);
}

/* Returns the most bytes that the rows' routed experts take in the response. */
static size_t size_of_experts(const Step *step, const ModelConfig *config)
{
    size_t token_size = routed_experts_width(config) * sizeof(uint16_t);
    size_t size = 0;

    for (const StepRow *row = step->rows; row < step->rows + step->row_count; row++) {
        size +=
            row->experts.is_wanted ? EXPERTS_HEADER_SIZE + step_row_routed(row) * token_size : 0;
    }
    return size;
}

/* Gives each row room for its experts, and a message that points there. */
static Status place_experts(StepCall *step_call, const ModelConfig *config, size_t size)
{
    Step *step = &step_call->step;
    size_t width = routed_experts_width(config);
    uint16_t *next = step_call->expert_ids = malloc(size);

    step_call->experts = calloc(step->row_count, sizeof *step_call->experts);
    if (step_call->expert_ids == NULL || step_call->experts == NULL) {
        return out_of_memory("a step");
    }

    for (size_t index = 0; index < step->row_count; index++) {
        size_t count = step_row_routed(&step->rows[index]);

        step->rows[index].routed_experts = next;
        step_call->experts[index] =
            routed_experts_to_wire((RoutedExperts){next, count, width}, config);
        next += count * width;
    }
    return success();
}

static Status reserve_answer(const Serving *serving, Call *call, StepCall *step_call)
{
    Step *step = &step_call->step;
    const ModelConfig *config = &serving_engine_info(serving)->model.config;
    size_t outputs = step_call->output_count;

    size_t experts_size = size_of_experts(step, config);
    size_t values_size = step_value_capacity(serving->model->engine, step) * sizeof(float);
    size_t copied_size = values_size + experts_size + step_call->logits.wire.top_tokens.len;
    size_t size = step_call->logits.data_size + copied_size;
    if (size > MAX_FLOATS_SIZE) {
        return failure(STATUS_RESOURCE_EXHAUSTED,
                       "the %s of %zu outputs are over the limit of %zu MiB in a message",
                       step_call->logits.data_size > 0 ? "logits" : "values", outputs,
                       MAX_FLOATS_SIZE / MEBIBYTE);
    }

    /* Values, experts and top tokens are held twice: as the pass leaves them, and in the response.
     */
    TRY(charge_cover(&step_call->floats_charge, copied_size));
    TRY(call_reserve(call, size + step->row_count * ROW_RESULT_SIZE + outputs * OUTPUT_SIZE));

    step->outputs = calloc(outputs + 1, sizeof *step->outputs);
    step_call->values = malloc(values_size + 1);
    step_call->results = calloc(step->row_count + 1, sizeof *step_call->results);
    step_call->result_pointers = calloc(step->row_count + 1, sizeof(Wire__RowResult *));
    step_call->tokens = calloc(outputs + 1, sizeof *step_call->tokens);
    step_call->next_logprobs = calloc(outputs + 1, sizeof *step_call->next_logprobs);

    if (step->outputs == NULL || step_call->results == NULL || step_call->result_pointers == NULL ||
        step_call->tokens == NULL || step_call->next_logprobs == NULL ||
        step_call->values == NULL) {
        return out_of_memory("a step");
    }
    step_place_values(serving->model->engine, step, step_call->values);
    TRY(experts_size > 0 ? place_experts(step_call, config, experts_size) : success());
    return step_logits_place(&step_call->logits, step);
}

static void row_to_wire(const StepCall *step_call, const StepRow *row, Wire__RowResult *result)
{
    const Sampled *outputs = step_call->step.outputs + row->first_output;
    size_t count = failed(row->status) ? 0 : step_row_outputs(row);

    wire__row_result__init(result);
    result->code = (int32_t)row->status.code;
    result->message = string_to_wire(row->status.message);
    result->length = (uint32_t)row->length;
    result->cached_tokens = (uint32_t)row->cached_tokens;
    result->n_values = row->value_count;
    result->values = row->values;
    if (row->experts.is_wanted && !failed(row->status)) {
        result->routed_experts = &step_call->experts[row - step_call->step.rows];
    }
    if (count == 0 || output_has_values(row->readout.kind)) {
        return;
    }

    result->token = outputs[count - 1].token;
    result->logprob = outputs[count - 1].logprob;
    result->n_tokens = count;
    result->tokens = step_call->tokens + row->first_output;
    result->n_next_logprobs = count - 1;
    result->next_logprobs = step_call->next_logprobs + row->first_output;

    for (size_t index = 0; index < count; index++) {
        result->tokens[index] = outputs[index].token;
        result->next_logprobs[index] = outputs[index].scored.logprob;
    }
}

static Status answer_step(Call *call, const StepCall *step_call, Responder respond)
{
    const Step *step = &step_call->step;

    for (size_t index = 0; index < step->row_count; index++) {
        row_to_wire(step_call, &step->rows[index], &step_call->results[index]);
        step_call->result_pointers[index] = &step_call->results[index];
        record_note_failure(&call->record, &step->rows[index].status);
    }

    Wire__StepResponse response = WIRE__STEP_RESPONSE__INIT;
    response.n_rows = step->row_count;
    response.rows = step_call->result_pointers;
    response.forward_passes = (uint32_t)step->forward_passes;
    response.free_pages = (uint32_t)step->free_pages;
    response.step_number = step->number;
    response.last_step_number = step->last_number;
    return respond(call, &response.base, &step_call->logits.bulk);
}

static Status run_step(const Serving *serving, Call *call, const Wire__StepRequest *request,
                       StepCall *step_call)
{
    size_t vocab_size = serving_engine_info(serving)->limits.vocab_size;

    TRY(decode_step(serving, call, request, step_call));
    TRY(step_logits_describe(request, step_call->output_count, vocab_size, &step_call->logits));
    TRY(use_adapters(serving, &step_call->step));
    TRY(reserve_answer(serving, call, step_call));
    return loop_step(serving->loop, &step_call->step);
}

static Status serve_step(const Serving *serving, Call *call, const Wire__StepRequest *request,
                         Responder respond)
{
    StepCall step_call = {.floats_charge = {&call->bill}};
    Status status = run_step(serving, call, request, &step_call);

    if (!failed(status)) {
        status = answer_step(call, &step_call, respond);
    }

    free(step_call.step.rows);
    free(step_call.step.outputs);
    step_logits_free(&step_call.logits);
    free(step_call.results);
    free(step_call.result_pointers);
    free(step_call.tokens);
    free(step_call.next_logprobs);
    free(step_call.values);
    free(step_call.expert_ids);
    free(step_call.experts);
    charge_release(&step_call.floats_charge);
    return status;
}

Status handle_step(const Serving *serving, Call *call, const void *request)
{
    return serve_step(serving, call, request, call_reply_with_bulk);
}

Status handle_step_of_stream(const Serving *serving, Call *call, const void *request)
{
    TRY(serve_step(serving, call, request, call_start_sending_with_bulk));
    return call_finish_sending(call);
}
