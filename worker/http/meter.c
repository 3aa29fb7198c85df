#include "worker/http/meter.h"

#include "common/cancellation.h"
#include "loader/json_memory.h"

#define MALLOC_OVERHEAD 16

typedef struct {
    HttpRequest *request; /* NULL while it is not running. */
    size_t used;
    size_t held;
    Status refusal;
} Meter;

static _Thread_local Meter meter;

static Status hold_what_is_used(void)
{
    TRY(cancellation_check());
    TRY(http_hold(meter.request, meter.used - meter.held));
    meter.held = meter.used;
    return success();
}

static bool allows(size_t size)
{
    meter.used += size + MALLOC_OVERHEAD;

    if (!failed(meter.refusal) && meter.used - meter.held > SMALL_RESPONSE_SIZE) {
        meter.refusal = hold_what_is_used();
    }
    return !failed(meter.refusal);
}

void meter_start(HttpRequest *request)
{
    meter = (Meter){request};
    json_memory_ask(allows);
}

Status meter_stop(Status status)
{
    if (meter.request == NULL) {
        return status;
    }

    json_memory_ask(NULL);
    http_release(meter.request, meter.held);
    meter.request = NULL;
    return failed(meter.refusal) ? meter.refusal : status;
}
