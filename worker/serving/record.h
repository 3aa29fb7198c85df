/* What one request leaves in the metrics and in the log. It never has the request's text. */
#pragma once

#include "worker/serving/serving.h"

#define UNKNOWN_ROUTE "other"

enum {
    MAX_REQUEST_ID = 128
};

typedef struct {
    const Serving *serving;
    char id[MAX_REQUEST_ID + 1];
    const char *route; /* The route's label in the metrics: see usage_count_request. */
    bool is_probe;     /* A probe is counted, but not logged. */
    double start;

    /* The name that clients use for the adapter of the request's last prompt. */
    char adapter[MAX_ADAPTER_NAME + 1];

    size_t prompt_count; /* The number of prompts that were queued. */
    AnswerUsage usage;   /* All the prompts' tokens, and the time of the first token. */
    Status fault;        /* The request's first failure. */
} RequestRecord;

/*
 * Starts a record. The caller's `id` is replaced if it is empty, too long or not printable ASCII.
 */
void record_begin(RequestRecord *record, const Serving *serving, Text id);

/* `adapter` is empty for the base model. The worker must be ready. */
void record_name_adapter(RequestRecord *record, const char *adapter);
void record_add_answer(RequestRecord *record, const char *adapter, const AnswerUsage *usage);

/* Keeps the status if it is the request's first failure. */
void record_note_failure(RequestRecord *record, const Status *status);

/* Counts and logs the request. `status` is the transport's name for the outcome. */
void record_end(const RequestRecord *record, const char *status);
