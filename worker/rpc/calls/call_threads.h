/* Gives each of a server's calls a thread, within the budget. Health calls have their own limit. */
#pragma once

#include "worker/rpc/calls/call.h"

#define STOPPING "the worker is stopping"

enum {
    /* This many health calls may have threads outside the budget, and as many checks may queue. */
    MAX_PROBES = 256
};

typedef enum {
    CALL_WORK,
    CALL_WATCH, /* A health watch, which needs no place or thread from the budgets. */
    CALL_CHECK, /* A health check, which is served even if no thread can be started. */
} CallKind;

typedef struct {
    /* Serves a call, and returns its status. */
    Status (*handle)(const Serving *serving, Call *call);
    CallKind (*classify)(Text method);
    const char *(*name_route)(Text method); /* Returns the route for the call's RequestRecord. */
    bool is_for_probes;                     /* See relay_start. */
} Service;

typedef struct CallThreads CallThreads;

/* A call that has been accepted, with the details and metadata that gRPC gave for it. */
typedef struct Accepted {
    Call call;
    grpc_call_details details;
    grpc_metadata_array metadata;

    CallThreads *threads;
    Budget *budget; /* The budget that its thread is charged to, or NULL. */
    TAILQ_ENTRY(Accepted) link;
} Accepted;

/* Returns NULL if out of memory. */
Accepted *accepted_create(const Serving *serving);
void accepted_destroy(Accepted *accepted);

Status call_threads_create(const Service *service, const Serving *serving, CallThreads **threads);

/* Waits for all handlers to return. Accepts NULL. */
void call_threads_destroy(CallThreads *threads);

/* If this succeeds, the call is run to its end and destroyed. */
Status call_threads_run(CallThreads *threads, Accepted *accepted, CallKind kind);

void call_threads_wake(CallThreads *threads);

/* Aborts the calls that are waiting for a message. Returns whether any call is left. */
bool call_threads_end_idle(CallThreads *threads);
