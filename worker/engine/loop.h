/*
 * The thread that owns an engine. Other threads hand it jobs and steps.
 *
 * It takes turns: one of the steps that are waiting, then one batch of generation. So neither Step
 * nor Generate can shut the other out. With nothing to do it sleeps. Every pass goes the same way:
 *
 *   schedule, launch, deliver the last pass's tokens and run jobs, collect, settle
 */
#pragma once

#include "worker/engine/generation/output_thread.h"
#include "worker/engine/step.h"

typedef struct Loop Loop;

/* Neither may wait for files, locks or clients. A pass may be in flight, so they run none. */
typedef Status (*LoopJob)(Engine *engine, void *argument);
typedef Status (*LoopObserver)(const Engine *engine, void *argument);

/* In seconds. Zero means never. */
typedef struct {
    double sequence_ttl;  /* Step sequences that are idle for so long are released. */
    double stall_timeout; /* See loop_check_progress. */
} LoopOptions;

Status loop_start(Engine *engine, const LoopOptions *options, Loop **loop);

/* No call may be in progress. The engine is the caller's again. */
void loop_stop(Loop *loop);

/*
 * Both run on the engine's thread, and wait for the result. A step whose caller goes before its
 * turn is not run: see cancellation.h.
 */
Status loop_call(Loop *loop, LoopJob job, void *argument);
Status loop_step(Loop *loop, Step *step);

/*
 * Has an owner of Step sequences freed, with all of them. No step of its own may be in progress.
 * This does not wait for the engine. If memory is short, the sequences are left to expire.
 */
void loop_forget_owner(Loop *loop, const char *name);

/* Lets the calling thread read the engine. It does not wait for a forward pass to end. */
Status loop_observe(Loop *loop, LoopObserver observer, void *argument);

/*
 * Runs a job on the calling thread, at a moment when an observer could read, and then wakes the
 * engine's thread. So it does not wait for a pass either. The job may change adapters alone.
 */
Status loop_interject(Loop *loop, LoopJob job, void *argument);

/* It gets the readers that a pass has a delta for. */
OutputThread *loop_output_thread(const Loop *loop);

/*
 * Fails while the engine's thread is stuck: it has work, and for the stall timeout it has finished
 * neither a turn nor a matrix product of a pass. It takes no lock.
 */
Status loop_check_progress(const Loop *loop);
