/* Gives each of a server's calls a thread, within the budget. Health checks need none to be free.
 */
#pragma once

#include "worker/rpc/calls/call.h"

#define STOPPING "the worker is stopping"

enum {
    MAX_PROBES = 256 /* Health calls that have a thread outside the budget; and as many wait. */
};

typedef enum {
    CALL_WORK,
    CALL_WATCH, /* A probe: it is served on a spare connection, and outside the budget. */
    CALL_CHECK, /* A brief probe, which is served even when no thread can be started. */
} CallKind;

typedef struct {
    Status (*handle)(const Serving *serving, Call *call); /* Gives a whole call's final status. */
    CallKind (*classify)(Text method);
    const char *(*name_route)(Text method); /* As a RequestRecord has it. */
    bool is_for_probes;                     /* See relay_start. */
} Service;

typedef struct CallThreads CallThreads;

/* A call, with what gRPC has said of it. */
typedef struct Accepted {
    Call call;
    grpc_call_details details;
    grpc_metadata_array metadata;

    CallThreads *threads;
    Budget *budget; /* That which pays for its thread; or NULL. */
    TAILQ_ENTRY(Accepted) link;
} Accepted;

/* NULL if there is no memory. */
Accepted *accepted_create(const Serving *serving);
void accepted_destroy(Accepted *accepted);

Status call_threads_create(const Service *service, const Serving *serving, CallThreads **threads);

/* Waits for all handlers to return. Accepts NULL. */
void call_threads_destroy(CallThreads *threads);

/* If this succeeds, the call is run to its end and destroyed. */
Status call_threads_run(CallThreads *threads, Accepted *accepted, CallKind kind);

void call_threads_wake(CallThreads *threads);

/* Ends the calls that owe their clients nothing. Says whether any call is left. */
bool call_threads_end_idle(CallThreads *threads);
