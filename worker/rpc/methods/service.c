#include "worker/rpc/methods/service.h"

#include "proto/health.pb-c.h"
#include "proto/reflection.pb-c.h"
#include "proto/worker.pb-c.h"
#include "worker/rpc/methods/methods.h"

#define WORKER "/" WORKER_SERVICE "/"
#define HEALTH "/" HEALTH_SERVICE "/"

/* The largest requests. */
#define UPLOAD_SIZE ((256 + 17) * MEBIBYTE) /* An inline adapter, with its config. */
#define BATCH_SIZE (128 * MEBIBYTE)         /* 4,096 rows, each with a mask of 256,000 tokens. */
#define NAME_SIZE (64 * KIBIBYTE)

typedef struct {
    const char *path;
    const ProtobufCMessageDescriptor *request_type;
    size_t largest_request;
    Method *handle;
    bool takes_stream; /* The handler then runs for each request. */
} Route;

static const Route routes[] = {
    {WORKER "Step", &wire__step_request__descriptor, BATCH_SIZE, handle_step},
    {WORKER "StepStream", &wire__step_request__descriptor, BATCH_SIZE, handle_step_of_stream, true},
    {WORKER "Generate", &wire__generate_request__descriptor, BATCH_SIZE, handle_generate},
    {WORKER "Embed", &wire__embed_request__descriptor, BATCH_SIZE, handle_embed},
    {WORKER "Classify", &wire__classify_request__descriptor, BATCH_SIZE, handle_classify},
    {WORKER "Rerank", &wire__rerank_request__descriptor, BATCH_SIZE, handle_rerank},
    {WORKER "GetInfo", &wire__get_info_request__descriptor, NAME_SIZE, handle_get_info},
    {WORKER "LoadAdapter", &wire__load_adapter_request__descriptor, UPLOAD_SIZE,
     handle_load_adapter},
    {WORKER "UnloadAdapter", &wire__unload_adapter_request__descriptor, NAME_SIZE,
     handle_unload_adapter},
    {WORKER "Tokenize", &wire__tokenize_request__descriptor, BATCH_SIZE, handle_tokenize},
    {WORKER "Detokenize", &wire__detokenize_request__descriptor, BATCH_SIZE, handle_detokenize},
    {HEALTH "Check", &wire__health_check_request__descriptor, NAME_SIZE, handle_health_check},
    {HEALTH "Watch", &wire__health_check_request__descriptor, NAME_SIZE, handle_health_watch},
    {"/" REFLECTION_SERVICE "/ServerReflectionInfo", &wire__server_reflection_request__descriptor,
     NAME_SIZE, handle_reflection, true},
    {"/" OLD_REFLECTION_SERVICE "/ServerReflectionInfo",
     &wire__server_reflection_request__descriptor, NAME_SIZE, handle_reflection, true},
};

static Status run_route(const Serving *serving, const Route *route, Call *call)
{
    if (!starts_with(route->path, HEALTH)) {
        TRY(security_check_token(serving->security, call->authorization, text_of("")));
    }
    if (starts_with(route->path, WORKER)) {
        TRY(serving_check_ready(serving));
    }

    do {
        ProtobufCMessage *request = NULL;
        TRY(call_receive(call, route->request_type, route->largest_request, &request));
        if (request == NULL) {
            return route->takes_stream ? success()
                                       : failure(STATUS_INVALID_ARGUMENT, "no request was sent");
        }

        Status status = route->handle(serving, call, request);
        call_release(call, request);
        TRY(status);
    } while (route->takes_stream);

    return success();
}

static const Route *find_route(Text method)
{
    for (const Route *route = routes; route < routes + COUNT_OF(routes); route++) {
        if (text_equals(method, text_of(route->path))) {
            return route;
        }
    }
    return NULL;
}

static const char *name_route(Text method)
{
    const Route *route = find_route(method);

    return route != NULL ? route->path : UNKNOWN_ROUTE;
}

/* Serves the routes that start with `prefix`. */
static Status dispatch(const Serving *serving, const char *prefix, Call *call)
{
    Text method = call->method;
    const Route *route = find_route(method);

    if (route == NULL || !starts_with(route->path, prefix)) {
        return failure(STATUS_UNIMPLEMENTED, "there is no method %.*s",
                       (int)smaller(method.size, 200), method.data);
    }
    return run_route(serving, route, call);
}

static Status handle_any(const Serving *serving, Call *call)
{
    return dispatch(serving, "", call);
}

static Status handle_health(const Serving *serving, Call *call)
{
    return dispatch(serving, HEALTH, call);
}

static CallKind classify(Text method)
{
    if (text_equals(method, text_of(HEALTH "Check"))) {
        return CALL_CHECK;
    }
    return text_equals(method, text_of(HEALTH "Watch")) ? CALL_WATCH : CALL_WORK;
}

const Service whole_service = {handle_any, classify, name_route};
const Service health_service = {handle_health, classify, name_route, .is_for_probes = true};
