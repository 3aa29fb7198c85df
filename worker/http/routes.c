#include "worker/http/routes.h"

#include <string.h>

#include "worker/http/anthropic/anthropic.h"
#include "worker/http/server/meter.h"

typedef struct {
    const char *path; /* With a slash at its end, it takes all that is below. */
    const char *methods;
    RouteHandler *handle;
    bool is_public;
} Route;

static Status route_health(const Serving *serving, HttpRequest *request, json_t *body)
{
    (void)body;

    TRY(serving_check_health(serving));
    return respond_with_json(request, json_pack("{ss}", "status", "ok"));
}

static const Route routes[] = {
    {"/v1/completions", "POST", route_completions},
    {"/v1/chat/completions", "POST", route_chat_completions},
    {"/v1/responses", "POST", route_responses},
    {"/v1/messages", "POST", route_messages},
    {"/v1/messages/count_tokens", "POST", route_count_tokens},
    {"/v1/embeddings", "POST", route_embeddings},
    {"/classify", "POST", route_classify},
    {"/v1/rerank", "POST", route_rerank},
    {"/v2/rerank", "POST", route_rerank},
    {"/rerank", "POST", route_rerank},
    {"/v1/models", "GET HEAD", route_models},
    {ONE_MODEL_PATH, "GET HEAD", route_one_model},
    {"/v1/load_lora_adapter", "POST", route_load_adapter},
    {"/v1/unload_lora_adapter", "POST", route_unload_adapter},
    {"/tokenize", "POST", route_tokenize},
    {"/detokenize", "POST", route_detokenize},
    {"/tokenizer_info", "GET HEAD", route_tokenizer_info},
    {"/health", "GET HEAD", route_health, .is_public = true},
    {"/metrics", "GET HEAD", route_metrics, .is_public = true},
};

static const Route *find_route(const char *path)
{
    for (const Route *route = routes; route < routes + COUNT_OF(routes); route++) {
        if (ends_with(route->path, "/") ? starts_with(path, route->path)
                                        : strcmp(path, route->path) == 0) {
            return route;
        }
    }
    return NULL;
}

static Status run_route(const Serving *serving, const Route *route, HttpRequest *request)
{
    json_t *body = NULL;

    TRY(serving_check_ready(serving));
    if (strcmp(route->methods, "POST") == 0) {
        TRY(read_json_body(request, &body));
    }
    http_free_body(request);

    Status status = meter_stop(route->handle(serving, request, body));
    json_decref(body);
    return status;
}

static unsigned code_of_refusal(Status refusal)
{
    return refusal.code == STATUS_INVALID_ARGUMENT ? HTTP_CONTENT_TOO_LARGE : http_code_of(refusal);
}

/* An error has the shape of the API that its path belongs to, even if there is no such route. */
static void respond_with_error(HttpRequest *request, unsigned http_code, Status status)
{
    json_t *error = starts_with(request->path, "/v1/messages")
                        ? anthropic_error(request, http_code, status)
                        : error_object(http_code, status);
    Buffer body = {0};

    record_note_failure(&request->record, &status);
    respond_with_body(request, http_code, append_json(&body, error), &body);
}

void routes_handle(HttpRequest *request)
{
    const Route *route = find_route(request->path);

    request->record.route = route != NULL ? route->path : UNKNOWN_ROUTE;
    if (cors_is_preflight(request->origins, request->handle, request->method)) {
        http_queue(request, MHD_HTTP_NO_CONTENT, NULL, cors_answer_preflight(request->handle));
    } else if (failed(request->access) && (route == NULL || !route->is_public)) {
        respond_with_error(request, http_code_of(request->access), request->access);
    } else if (route == NULL) {
        respond_with_error(request, MHD_HTTP_NOT_FOUND,
                           failure(STATUS_INVALID_ARGUMENT, "there is no %.200s", request->path));
    } else if (!name_in(request->method, route->methods)) {
        respond_with_error(
            request, MHD_HTTP_METHOD_NOT_ALLOWED,
            failure(STATUS_INVALID_ARGUMENT, "%s takes %s", route->path, route->methods));
    } else if (failed(request->refusal)) {
        respond_with_error(request, code_of_refusal(request->refusal), request->refusal);
    } else {
        Status status = run_route(request->serving, route, request);
        if (failed(status)) {
            respond_with_error(request, http_code_of(status), status);
        }
    }
}

bool routes_is_probe(const char *path)
{
    const Route *route = find_route(path);

    return route != NULL && route->is_public;
}
