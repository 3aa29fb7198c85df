#include "worker/rpc/methods/step_logits.h"

#include <stdlib.h>

#include "common/dtype.h"

Status step_logits_describe(const Wire__StepRequest *request, size_t outputs, size_t vocab_size,
                            StepLogits *logits)
{
    bool is_top = request->output == WIRE__STEP_REQUEST__OUTPUT__OUTPUT_TOP_LOGITS;
    Wire__Logits *wire = &logits->wire;

    if ((unsigned)request->output > WIRE__STEP_REQUEST__OUTPUT__OUTPUT_TOP_LOGITS) {
        return failure(STATUS_INVALID_ARGUMENT, "unknown 'output' %d", (int)request->output);
    }
    if (!is_top && request->top_logit_count != 0) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "'top_logit_count' needs an 'output' of OUTPUT_TOP_LOGITS");
    }
    TRY(is_top ? logits_check_top_count(request->top_logit_count, vocab_size) : success());
    if (request->output == WIRE__STEP_REQUEST__OUTPUT__OUTPUT_TOKENS) {
        return success();
    }

    wire__logits__init(wire);
    wire->rows = (uint32_t)outputs;
    wire->vocab = (uint32_t)vocab_size;
    wire->is_bf16 = request->output == WIRE__STEP_REQUEST__OUTPUT__OUTPUT_LOGITS_BF16;
    wire->top_count = request->top_logit_count;
    wire->top_tokens.len = outputs * wire->top_count * sizeof(uint32_t);

    logits->data_size = outputs * (is_top ? wire->top_count : vocab_size) *
                        dtype_size(wire->is_bf16 ? DTYPE_BF16 : DTYPE_F32);
    logits->bulk = (Bulk){&wire->base, "logits", "data"};
    return success();
}

static LogitsTarget target_from(const Wire__Logits *wire, void *data, size_t first_output)
{
    if (wire->top_count > 0) {
        size_t first = first_output * wire->top_count;

        return (LogitsTarget){.top_count = wire->top_count,
                              .top_tokens = (uint32_t *)wire->top_tokens.data + first,
                              .top_logits = (float *)data + first};
    }
    return wire->is_bf16 ? (LogitsTarget){.bf16 = (uint16_t *)data + first_output * wire->vocab}
                         : (LogitsTarget){.f32 = (float *)data + first_output * wire->vocab};
}

Status step_logits_place(StepLogits *logits, Step *step)
{
    Wire__Logits *wire = &logits->wire;

    if (logits->data_size == 0) {
        return success();
    }

    void *data = malloc(logits->data_size);
    if (data == NULL) {
        return out_of_memory("the logits");
    }
    logits->bulk.bytes = grpc_slice_new(data, logits->data_size, free);

    wire->top_tokens.data = malloc(wire->top_tokens.len + 1);
    if (wire->top_tokens.data == NULL) {
        return out_of_memory("the logits");
    }

    for (size_t index = 0, first_output = 0; index < step->row_count; index++) {
        step->rows[index].logits = target_from(wire, data, first_output);
        first_output += step_row_outputs(&step->rows[index]);
    }
    return success();
}

void step_logits_free(StepLogits *logits)
{
    grpc_slice_unref(logits->bulk.bytes);
    free(logits->wire.top_tokens.data);
}
