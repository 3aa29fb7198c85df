#include "worker/http/pooling/pooling_call.h"

#include <inttypes.h>
#include <stdlib.h>
#include <time.h>

#include "worker/http/parameters.h"
#include "worker/http/routes.h"
#include "worker/http/server/meter.h"
#include "worker/http/server/stream.h"

/*
 * A longer response is sent in pieces of about this size, as it is written. The JSON of 1,000
 * embeddings of 4,096 floats has over 50 MB.
 */
#define PIECE_SIZE (256 * KIBIBYTE)

static void destroy(void *argument)
{
    PoolingCall *call = argument;

    pooling_results_free(&call->results);
    buffer_free(&call->unsent);
    json_decref(call->body);
    free(call);
}

Status read_text(const json_t *body, const char *field, Text *text)
{
    const json_t *value = json_field(body, field);

    if (value != NULL && !json_is_string(value)) {
        return json_wrong_field(body, field, "a string");
    }
    *text = value != NULL ? json_text(value) : *text;
    return success();
}

static Status read_truncation(const json_t *body, PoolingRequest *pooling)
{
    const char *side = "truncation_side";

    pooling->truncates_left = json_field_is(body, side, "left");
    if (json_field(body, side) != NULL && !pooling->truncates_left &&
        !json_field_is(body, side, "right")) {
        return json_wrong_field(body, side, "\"left\" or \"right\"");
    }
    return parameters_read_truncation(body, &pooling->truncation);
}

Status pooling_call_read(PoolingCall *call)
{
    const json_t *body = call->body;
    PoolingRequest *pooling = &call->pooling;
    const char *model = "";
    bool adds_special_tokens = true;
    bool uses_activation = true;
    Digest certificate;

    TRY(read_name(body, "model", &model));
    pooling->task = call->dialect->task;
    pooling->settings.adapter = adapter_of_model(call->request->serving, model);
    TRY(http_certificate(call->request, &certificate));
    TRY(parameters_read_scheduling(body, &certificate, &pooling->settings));

    TRY(json_get_bool(body, "add_special_tokens", &adds_special_tokens));
    TRY(json_get_bool(body, "use_activation", &uses_activation));
    pooling->omits_special_tokens = !adds_special_tokens;
    pooling->wants_raw_scores = !uses_activation;
    TRY(read_truncation(body, pooling));
    return call->dialect->read_fields(call);
}

static Status wait_for_results(void *connection)
{
    return connection_wait(connection);
}

/* The output thread does none of this request's work: it only wakes the connection's thread. */
static bool decline(void *context)
{
    (void)context;
    return false;
}

static void wake(void *connection)
{
    connection_wake(connection, decline, NULL);
}

static Status run(PoolingCall *call)
{
    HttpRequest *request = call->request;
    PoolingCaller caller = {&request->record,    &request->memory, wait_for_results, wake,
                            request->connection, status_of_input};

    /* The name comes first, so that a refusal is counted for the adapter too. */
    record_name_adapter(&request->record, json_text(json_field(call->body, "model")).data);
    TRY(pooling_call_read(call));
    return pooling_run(request->serving, &call->pooling, &caller, &call->results);
}

static Status write_heading(PoolingCall *call)
{
    const PoolingResults *results = &call->results;
    json_int_t tokens = (json_int_t)results->prompt_tokens;
    char id[48];

    snprintf(id, sizeof id, "%s%016" PRIx64 "%016" PRIx64, call->dialect->id_prefix,
             system_random(), system_random());
    json_t *heading =
        json_pack("{ss ss sI ss ss s{sI sI s{sI}}}", "id", id, "object", "list", "created",
                  (json_int_t)time(NULL), "model",
                  serving_model_name(call->request->serving, call->pooling.settings.adapter),
                  "system_fingerprint", results->fingerprint.text, "usage", "prompt_tokens", tokens,
                  "total_tokens", tokens, "prompt_tokens_details", "cached_tokens",
                  (json_int_t)results->cached_tokens);

    TRY(append_open_object(&call->unsent, heading, call->dialect->list_field));
    return buffer_append_string(&call->unsent, "[");
}

static bool has_written_all(const PoolingCall *call)
{
    return call->written_count == call->results.count;
}

static Status write_piece(PoolingCall *call)
{
    while (!has_written_all(call) && call->unsent.size < PIECE_SIZE) {
        TRY(buffer_append(&call->unsent, ",", call->written_count > 0));
        TRY(call->dialect->append_item(call, call->written_count++, &call->unsent));
    }
    return has_written_all(call) ? buffer_append_string(&call->unsent, "]}") : success();
}

static Status send_pieces(PoolingCall *call)
{
    for (;;) {
        TRY(stream_send(call->request, text_of_buffer(&call->unsent)));
        TRY(stream_flush(call->request));
        if (has_written_all(call)) {
            return success();
        }
        call->unsent.size = 0;
        TRY(write_piece(call));
    }
}

static Status run_stream(void *argument)
{
    PoolingCall *call = argument;

    meter_start(call->request);
    Status status = meter_stop(send_pieces(call));

    if (failed(status)) {
        call->request->code = http_code_of(status);
        record_note_failure(&call->request->record, &status);
    }
    return status;
}

static Status write_first_piece(PoolingCall *call)
{
    TRY(run(call));
    TRY(write_heading(call));
    return write_piece(call);
}

static Status serve(const PoolingDialect *dialect, HttpRequest *request, json_t *body)
{
    PoolingCall *call = malloc(sizeof *call);
    if (call == NULL) {
        return out_of_memory("a request");
    }

    *call = (PoolingCall){dialect, request, json_incref(body)};
    meter_start(request);
    Status status = meter_stop(write_first_piece(call));

    if (!failed(status) && !has_written_all(call)) {
        http_respond_with_stream(request, "application/json",
                                 (HttpStream){run_stream, destroy, call});
        return success();
    }
    status = respond_with_body(request, MHD_HTTP_OK, status, &call->unsent);
    destroy(call);
    return status;
}

Status route_classify(const Serving *serving, HttpRequest *request, json_t *body)
{
    (void)serving;
    return serve(&classify_dialect, request, body);
}

Status route_embeddings(const Serving *serving, HttpRequest *request, json_t *body)
{
    (void)serving;
    return serve(&embeddings_dialect, request, body);
}

Status route_rerank(const Serving *serving, HttpRequest *request, json_t *body)
{
    (void)serving;
    return serve(&rerank_dialect, request, body);
}
