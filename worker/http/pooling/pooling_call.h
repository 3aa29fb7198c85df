/*
 * One HTTP request to embed, classify or rerank. The driver in pooling_call.c runs it, and a
 * PoolingDialect says what the request and the response look like.
 */
#pragma once

#include "worker/http/server/json_bodies.h"
#include "worker/serving/pooling/pooling.h"

/* The fields that the driver applies for every dialect. */
#define POOLING_FIELDS                                                  \
    "model priority cache_salt truncate_prompt_tokens truncation_side " \
    "add_special_tokens use_activation "

typedef struct PoolingCall PoolingCall;

/* A response is an object whose last field is a list, with an item for each result. */
typedef struct {
    PoolingTask task;
    const char *id_prefix;
    const char *list_field;

    /* Reads the dialect's own fields into `pooling`, and refuses those that nobody applies. */
    Status (*read_fields)(PoolingCall *call);
    Status (*append_item)(const PoolingCall *call, size_t index, Buffer *body);
} PoolingDialect;

extern const PoolingDialect embeddings_dialect; /* /v1/embeddings */
extern const PoolingDialect classify_dialect;   /* /classify */
extern const PoolingDialect rerank_dialect;     /* /v1/rerank */

struct PoolingCall {
    const PoolingDialect *dialect;
    HttpRequest *request;
    json_t *body;
    PoolingRequest pooling; /* It points into `body`. */

    Chat chat;            /* The one input of a request with `messages`. It points into `body`. */
    bool sends_base64;    /* For embeddings. */
    bool omits_documents; /* For a ranking. */

    PoolingResults results;
    Buffer unsent;        /* The part of the response that has been written and not yet sent. */
    size_t written_count; /* The results that have been written. */
};

/* Reads the body into `pooling`, once the first three fields are set. */
Status pooling_call_read(PoolingCall *call);

/* Reads a string field. `text` stays as it is if the field is missing. */
Status read_text(const json_t *body, const char *field, Text *text);
