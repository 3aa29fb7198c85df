/* The worker's HTTP routes. routes.c has the table of their paths. */
#pragma once

#include "worker/http/server/json_bodies.h"
#include "worker/serving/serving.h"

/* These two are the callbacks in the server's HttpOptions. */
void routes_handle(HttpRequest *request);
bool routes_is_probe(const char *path);

/* A handler either responds, or fails and lets routes.c send the error. A GET's `body` is NULL. */
typedef Status RouteHandler(const Serving *serving, HttpRequest *request, json_t *body);

RouteHandler route_completions;
RouteHandler route_chat_completions;
RouteHandler route_responses;
RouteHandler route_messages;
RouteHandler route_count_tokens;
RouteHandler route_embeddings;
RouteHandler route_classify;
RouteHandler route_rerank;
RouteHandler route_models;
RouteHandler route_one_model;
RouteHandler route_load_adapter;
RouteHandler route_unload_adapter;
RouteHandler route_tokenize;
RouteHandler route_detokenize;
RouteHandler route_tokenizer_info;
RouteHandler route_metrics;

#define ONE_MODEL_PATH "/v1/models/"
