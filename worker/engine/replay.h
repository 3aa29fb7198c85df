/*
 * Recomputes Step sequences that were preempted while their owner was silent: see owners.h.
 *
 * This happens between step_begin and step_admit, for the sequences that the step goes on with, and
 * takes as many passes as their tokens need. A row whose sequence cannot have its pages or its
 * adapter back fails, and the sequence stays as it was.
 */
#pragma once

#include "worker/engine/step.h"

typedef enum {
    REPLAY_DONE,
    REPLAY_WAITING,   /* An adapter is still being read. */
    REPLAY_SCHEDULED, /* Run the engine's pass, call replay_settle, and then schedule again. */
} ReplayState;

ReplayState replay_schedule(Engine *engine, Step *step);
void replay_settle(Engine *engine, Step *step);
