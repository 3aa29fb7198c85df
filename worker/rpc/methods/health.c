/* grpc.health.v1. The empty name and the Worker service's mean readiness too. */
#include "proto/health.pb-c.h"
#include "worker/rpc/methods/methods.h"
#include "worker/rpc/methods/wire.h"

/* Nobody announces that the engine is stuck, so a watch also looks by itself. */
#define WATCH_SECONDS 0.5

#define SERVING_STATUS(name) WIRE__HEALTH_CHECK_RESPONSE__SERVING_STATUS__##name

static Wire__HealthCheckResponse health_of(const Serving *serving,
                                           const Wire__HealthCheckRequest *request)
{
    Wire__HealthCheckResponse response = WIRE__HEALTH_CHECK_RESPONSE__INIT;
    Text name = text_from_wire(request->service);
    bool is_liveness = text_equals(name, text_of("liveness"));

    if (!is_liveness && name.size > 0 && !text_equals(name, text_of("readiness")) &&
        !text_equals(name, text_of(WORKER_SERVICE))) {
        response.status = SERVING_STATUS(SERVICE_UNKNOWN);
    } else if (failed(is_liveness ? serving_check_life(serving) : serving_check_health(serving))) {
        response.status = SERVING_STATUS(NOT_SERVING);
    } else {
        response.status = SERVING_STATUS(SERVING);
    }
    return response;
}

Status handle_health_check(const Serving *serving, Call *call, const void *request)
{
    Wire__HealthCheckResponse response = health_of(serving, request);

    if (response.status == SERVING_STATUS(SERVICE_UNKNOWN)) {
        return failure(STATUS_NOT_FOUND, "unknown service; ask for liveness or readiness");
    }
    return call_reply(call, &response.base);
}

Status handle_health_watch(const Serving *serving, Call *call, const void *request)
{
    Wire__HealthCheckResponse sent = WIRE__HEALTH_CHECK_RESPONSE__INIT;

    atomic_store(&call->is_idle, true);
    for (;;) {
        Wire__HealthCheckResponse current = health_of(serving, request);
        if (current.status != sent.status) {
            sent = current;
            TRY(call_send(call, &sent.base));
        }
        TRY(call_wait(call, WATCH_SECONDS));
    }
}
