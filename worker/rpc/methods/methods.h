/* The handlers of the gRPC methods. Each gets one request, of the type that service.c lists. */
#pragma once

#include "worker/rpc/methods/service.h"

typedef Status Method(const Serving *serving, Call *call, const void *request);

Method handle_get_info;
Method handle_load_adapter;
Method handle_unload_adapter;
Method handle_step;
Method handle_step_of_stream;
Method handle_generate;
Method handle_embed;
Method handle_classify;
Method handle_rerank;
Method handle_tokenize;
Method handle_detokenize;
Method handle_health_check;
Method handle_health_watch;
Method handle_reflection;

#define WORKER_SERVICE "polylora.v1.Worker"
#define HEALTH_SERVICE "grpc.health.v1.Health"
#define REFLECTION_SERVICE "grpc.reflection.v1.ServerReflection"
#define OLD_REFLECTION_SERVICE "grpc.reflection.v1alpha.ServerReflection"
