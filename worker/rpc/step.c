/* Step and StepStream. */
#include <inttypes.h>
#include <stdlib.h>

#include "worker/engine/step.h"
#include "worker/rpc/methods.h"
#include "worker/rpc/wire.h"

/* Protobuf's own limit on a message, less room for the rows. */
#define MAX_LOGITS_SIZE (2040 * MEBIBYTE)

typedef Status (*Responder)(Call *call, const ProtobufCMessage *response);

/* A step, and the memory that its answer needs. It is all taken before the step changes anything.
 */
typedef struct {
    Step step;
    char owner[MAX_OWNER_NAME + 1];
    size_t logits_size;
    bool is_waiting;
    Wire__RowResult *results;
    Wire__RowResult **result_pointers;
} StepCall;

static Status check_request(const Serving *serving, const Wire__StepRequest *request)
{
    if (request->epoch != 0 && request->epoch != serving->epoch) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "epoch %" PRIu64 " is not this worker's, which is %" PRIu64
                       ": it has restarted, and its sequences are gone",
                       request->epoch, serving->epoch);
    }
    if ((unsigned)request->output > WIRE__STEP_REQUEST__OUTPUT__OUTPUT_LOGITS) {
        return failure(STATUS_INVALID_ARGUMENT, "unknown 'output' %d", (int)request->output);
    }
    if ((unsigned)request->execution > WIRE__STEP_REQUEST__EXECUTION__EXECUTION_SEQUENTIAL) {
        return failure(STATUS_INVALID_ARGUMENT, "unknown 'execution' %d", (int)request->execution);
    }
    return step_check_size(serving->model->engine, request->n_rows, 0);
}

static Status decode_step(const Serving *serving, const Wire__StepRequest *request,
                          StepCall *step_call)
{
    size_t count = request->n_rows;
    bool wants_logits = request->output == WIRE__STEP_REQUEST__OUTPUT__OUTPUT_LOGITS;

    TRY(check_request(serving, request));
    TRY(string_from_wire(request->owner, "owner", MAX_OWNER_NAME, step_call->owner));

    step_call->logits_size = count * serving->model->engine->limits.vocab_size * sizeof(float);
    if (wants_logits && step_call->logits_size > MAX_LOGITS_SIZE) {
        return failure(STATUS_RESOURCE_EXHAUSTED, "the logits of %zu rows do not fit a message",
                       count);
    }

    step_call->results = calloc(count + 1, sizeof *step_call->results);
    step_call->result_pointers = calloc(count + 1, sizeof(Wire__RowResult *));
    step_call->step = (Step){
        .owner = step_call->owner,
        .number = request->step_number,
        .release_all = request->release_all,
        .release = request->release,
        .release_count = request->n_release,
        .rows = calloc(count + 1, sizeof(StepRow)),
        .row_count = count,
        .sequential = request->execution == WIRE__STEP_REQUEST__EXECUTION__EXECUTION_SEQUENTIAL,
        .logits = wants_logits ? malloc(step_call->logits_size + 1) : NULL,
    };
    if (step_call->results == NULL || step_call->result_pointers == NULL ||
        step_call->step.rows == NULL || (wants_logits && step_call->step.logits == NULL)) {
        return out_of_memory("a step");
    }

    for (size_t index = 0; index < count; index++) {
        const Wire__Row *row = request->rows[index];
        step_call->step.rows[index] = (StepRow){
            .sequence_id = row->sequence_id,
            .adapter_handle = row->adapter_handle,
            .position = row->position,
            .tokens = row->tokens,
            .token_count = row->n_tokens,
            .sampling = sampling_from_wire(row->sampling),
            .allowed_tokens = text_from_wire(row->allowed_tokens),
        };
    }
    return success();
}

static Status answer_step(const Serving *serving, Call *call, const StepCall *step_call,
                          Responder respond)
{
    const Step *step = &step_call->step;

    for (size_t index = 0; index < step->row_count; index++) {
        const StepRow *row = &step->rows[index];
        Wire__RowResult *result = &step_call->results[index];

        wire__row_result__init(result);
        result->code = (int32_t)row->status.code;
        result->message = string_to_wire(row->status.message);
        result->length = (uint32_t)row->length;
        result->cached_tokens = (uint32_t)row->cached_tokens;
        result->token = row->sampled.token;
        result->logprob = row->sampled.logprob;
        step_call->result_pointers[index] = result;
    }

    Wire__Logits logits = WIRE__LOGITS__INIT;
    logits.rows = (uint32_t)step->row_count;
    logits.vocab = (uint32_t)serving->model->engine->limits.vocab_size;
    logits.data = (ProtobufCBinaryData){step_call->logits_size, (uint8_t *)step->logits};

    Wire__StepResponse response = WIRE__STEP_RESPONSE__INIT;
    response.n_rows = step->row_count;
    response.rows = step_call->result_pointers;
    response.logits = step->logits != NULL ? &logits : NULL;
    response.forward_passes = (uint32_t)step->forward_passes;
    response.free_pages = (uint32_t)step->free_pages;
    response.step_number = step->number;
    return respond(call, &response.base);
}

static Status begin_job(Engine *engine, void *argument)
{
    StepCall *step_call = argument;

    TRY(step_begin(engine, &step_call->step));
    step_call->is_waiting = !step_is_ready(&step_call->step);
    return step_call->is_waiting ? success() : step_finish(engine, &step_call->step);
}

static bool is_ready(void *step)
{
    return step_is_ready(step);
}

static Status finish_job(Engine *engine, void *step)
{
    return step_finish(engine, step);
}

static Status serve_step(const Serving *serving, Call *call, const Wire__StepRequest *request,
                         Responder respond)
{
    StepCall step_call = {0};
    Status status = decode_step(serving, request, &step_call);

    if (!failed(status)) {
        status = loop_call(serving->loop, begin_job, &step_call);
    }
    if (step_call.is_waiting) {
        status = loop_call_when(serving->loop, is_ready, finish_job, &step_call.step);
    }
    if (!failed(status)) {
        status = answer_step(serving, call, &step_call, respond);
    }

    free(step_call.step.rows);
    free(step_call.step.logits);
    free(step_call.results);
    free(step_call.result_pointers);
    return status;
}

Status handle_step(const Serving *serving, Call *call, const void *request)
{
    return serve_step(serving, call, request, call_reply);
}

Status handle_step_of_stream(const Serving *serving, Call *call, const void *request)
{
    return serve_step(serving, call, request, call_send);
}
