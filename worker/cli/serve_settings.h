/* The flags of polylora serve. */
#pragma once

#include "worker/cli/address.h"
#include "worker/cli/startup.h"
#include "worker/serving/security.h"
#include "worker/serving/sizing.h"
#include "worker/serving/usage.h"

/* An address without a host was not given. */
typedef struct {
    Startup startup;
    Address grpc;
    Address http;
    Address health;
    float grpc_connection_age;
    float http_idle_timeout;
    const char *model_name;
    bool returns_routed_experts;
    float sequence_ttl;
    float stall_timeout;
    SizingOptions sizing;
    UsageOptions usage_table;
    bool has_public_adapter_metrics;

    Address controller;
    Address advertised;
    const char *worker_id;
    float drain_timeout;

    Security *security;
    Strings cors_origins;
    bool is_insecure;
} ServeSettings;

/* The caller frees the settings even if this fails. */
Status serve_settings_read(int count, char **arguments, ServeSettings *settings);
void serve_settings_free(ServeSettings *settings);
