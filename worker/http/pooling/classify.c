/* vLLM's /classify. */
#include "worker/http/fields.h"
#include "worker/http/pooling/floats.h"
#include "worker/http/pooling/input_field.h"

static Status read_fields(PoolingCall *call)
{
    TRY(fields_refuse_others(call->body, APPLIED_WITH_INPUT(call->body, "")));
    return input_field_read(call);
}

static Status append_item(const PoolingCall *call, size_t index, Buffer *body)
{
    const PoolingResults *results = &call->results;
    DefaultLabel spare;
    json_t *item =
        json_pack("{sI ss sI}", "index", (json_int_t)index, "label",
                  pooling_label(results, index, &spare), "num_classes", (json_int_t)results->width);

    TRY(append_open_object(body, item, "probs"));
    TRY(append_float_list(body, pooling_values(results, index), results->width));
    return buffer_append_string(body, "}");
}

const PoolingDialect classify_dialect = {TASK_CLASSIFY, "classify-", "data", read_fields,
                                         append_item};
