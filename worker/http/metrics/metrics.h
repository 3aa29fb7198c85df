/* The sections of the /metrics page, each of which has its own file. */
#pragma once

#include "worker/http/metrics/prometheus.h"
#include "worker/serving/serving.h"

/*
 * A copy of the engine's and the callers' figures, so that nobody waits while the page is written.
 */
typedef struct {
    const Serving *serving;
    bool names_adapters; /* False for a caller that may not learn which adapters there are. */
    EngineLoad load;
    Statistics done;
    AdapterList adapters;
    Buffer accounts; /* An array of AdapterAccount. */
    Buffer routes;   /* An array of RouteAccount. */
} Snapshot;

static const char *const finish_labels[FINISH_KINDS] = {"cancelled", "stop", "length", "error"};

void write_vllm_metrics(FILE *page, const Snapshot *snapshot);
void write_tenant_metrics(FILE *page, const Snapshot *snapshot);
void write_budget_metrics(FILE *page, const Budgets *budgets);
