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
    const char *route; /* As for usage_count_request. */
    bool is_probe;     /* It is counted, and not logged. */
    double start;

    /* As clients call it; of the last prompt, if there are many. */
    char adapter[MAX_ADAPTER_NAME + 1];

    size_t prompt_count; /* Of those that were queued. */
    AnswerUsage usage;   /* Their tokens together, and their first token's time. */
    Status fault;        /* The first. */
} RequestRecord;

/* `id` is the caller's. If that is empty, too long or not printable ASCII, it gets a new one. */
void record_begin(RequestRecord *record, const Serving *serving, Text id);

/* `adapter` is empty for the base model. The worker must be ready. */
void record_name_adapter(RequestRecord *record, const char *adapter);
void record_add_answer(RequestRecord *record, const char *adapter, const AnswerUsage *usage);

/* Accepts success. */
void record_note_failure(RequestRecord *record, const Status *status);

/* `status` is in the transport's own words. */
void record_end(const RequestRecord *record, const char *status);
