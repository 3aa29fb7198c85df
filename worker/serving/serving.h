/* The state of a worker that its gRPC and HTTP transports share. */
#pragma once

#include <stdatomic.h>

#include "common/system.h"
#include "worker/serving/budget.h"
#include "worker/serving/catalogue/catalogue.h"
#include "worker/serving/security.h"
#include "worker/serving/usage.h"

/* Fill the struct in, then set `is_ready`. Until then only the first group of fields is read. */
typedef struct {
    atomic_bool is_ready;
    const Security *security;
    Budgets *budgets;
    UsageTable *usage_table;
    bool has_public_adapter_metrics; /* /metrics names adapters to callers without the token too. */
    _Atomic(const char *)
        fault; /* A fault that only a restart can cure, such as a dead listener; or NULL. */
    _Atomic double drain_deadline; /* On the clock of system_seconds. Zero outside a drain. */

    const Model *model;
    Loop *loop;
    Catalogue *catalogue;

    bool returns_routed_experts; /* Completions and chats have them unless they decline. */

    uint64_t epoch;
    int64_t start_time;    /* In seconds since 1970. */
    const char *worker_id; /* These three are valid UTF-8. */
    const char *address;
    const char *model_name;
} Serving;

static inline Status serving_check_ready(const Serving *serving)
{
    return atomic_load(&serving->is_ready)
               ? success()
               : failure(STATUS_UNAVAILABLE, "the worker is still starting");
}

/* Fails once a drain has timed out. A transport's Cancellation calls this. */
static inline Status serving_check_deadline(const Serving *serving)
{
    double deadline = atomic_load(&serving->drain_deadline);

    return deadline > 0 && system_seconds() >= deadline
               ? failure(STATUS_UNAVAILABLE, "the worker's drain has timed out")
               : success();
}

static inline const EngineInfo *serving_engine_info(const Serving *serving)
{
    return engine_info(serving->model->engine);
}

/* Fails if only a restart can help. */
static inline Status serving_check_life(const Serving *serving)
{
    const char *fault = atomic_load(&serving->fault);

    if (fault != NULL) {
        return failure(STATUS_UNAVAILABLE, "%s", fault);
    }
    if (!atomic_load(&serving->is_ready)) {
        return success();
    }
    TRY(serving->model->backend->health(serving->model->backend));
    return loop_check_progress(serving->loop);
}

/* Fails if the worker should be sent no new work. */
static inline Status serving_check_health(const Serving *serving)
{
    TRY(serving_check_ready(serving));
    TRY(serving_check_life(serving));
    return engine_check_admission(serving->model->engine);
}

/* Returns clients' name for an adapter. "" and "@FINGERPRINT" stand for the base model. */
static inline const char *serving_model_name(const Serving *serving, const char *adapter)
{
    bool is_base = adapter[0] == '\0' || fingerprint_suffix(adapter) == adapter;

    return is_base ? serving->model_name : adapter;
}

/* Returns the adapter that a client's model name stands for: the inverse of serving_model_name. */
static inline const char *adapter_of_model(const Serving *serving, const char *model)
{
    Text base = text_of(serving->model_name);
    const char *suffix = fingerprint_suffix(model);

    if (text_equals(text_of(model), base)) {
        return "";
    }
    return suffix != NULL && text_equals((Text){model, (size_t)(suffix - model)}, base) ? suffix
                                                                                        : model;
}
