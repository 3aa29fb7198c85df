/* The parts of /metrics. */
#pragma once

#include "worker/http/metrics/prometheus.h"
#include "worker/serving/serving.h"

/* All that the page says of the engine and of its callers, copied so that neither waits for it. */
typedef struct {
    const Serving *serving;
    bool names_adapters; /* False for a caller that may not learn which adapters there are. */
    EngineLoad load;
    Statistics done;
    AdapterList adapters;
    Buffer accounts; /* Of AdapterAccount. */
    Buffer routes;   /* Of RouteAccount. */
} Snapshot;

static const char *const finish_labels[FINISH_KINDS] = {"cancelled", "stop", "length", "error"};

void write_vllm_metrics(FILE *page, const Snapshot *snapshot);
void write_tenant_metrics(FILE *page, const Snapshot *snapshot);
void write_budget_metrics(FILE *page, const Budgets *budgets);
