/*
 * The thread that owns an engine. Other threads hand it jobs and steps.
 *
 * In each turn it runs one waiting step and then one batch of generation, so neither Step nor
 * Generate can starve the other. With nothing to do it sleeps. Every pass has the same stages:
 *
 *   schedule, launch, deliver the last pass's tokens and run jobs, collect, settle
 */
#pragma once

#include "worker/engine/generation/output_thread.h"
#include "worker/engine/step.h"

typedef struct Loop Loop;

/* Jobs and observers must not wait for files, locks or clients, and must not run a pass. */
typedef Status (*LoopJob)(Engine *engine, void *argument);
typedef Status (*LoopObserver)(const Engine *engine, void *argument);

/* These times are in seconds, and zero means never. */
typedef struct {
    double sequence_ttl;  /* Step sequences that are idle for this long are released. */
    double stall_timeout; /* See loop_check_progress. */
} LoopOptions;

Status loop_start(Engine *engine, const LoopOptions *options, Loop **loop);

/* No call may be in progress. Afterwards the caller may use the engine directly again. */
void loop_stop(Loop *loop);

/*
 * These run a job or a step on the engine's thread, and wait for the result. A step that is
 * cancelled before its turn is not run: see cancellation.h.
 */
Status loop_call(Loop *loop, LoopJob job, void *argument);
Status loop_step(Loop *loop, Step *step);

/*
 * Frees an owner and all its Step sequences, without waiting for the engine. The owner must have no
 * step in progress. If memory is short, the sequences are left to expire.
 */
void loop_forget_owner(Loop *loop, const char *name);

/* Lets the calling thread read the engine. It does not wait for a forward pass to end. */
Status loop_observe(Loop *loop, LoopObserver observer, void *argument);

/*
 * Runs a job on the calling thread, under the same lock as an observer, and then wakes the engine's
 * thread. So it does not wait for a pass either. The job may change nothing but adapters.
 */
Status loop_interject(Loop *loop, LoopJob job, void *argument);

/* Returns the thread that notifies the readers of new output. */
OutputThread *loop_output_thread(const Loop *loop);

/*
 * Fails while the engine's thread is stuck: it has work, and for the stall timeout it has finished
 * neither a turn nor a matrix product of a pass. It takes no lock.
 */
Status loop_check_progress(const Loop *loop);
