/*
 * Recomputes what a Step sequence lacks before its row's position. That is everything if it was
 * preempted while its owner was silent: see owners.h. After a rewind past the window of its sliding
 * layers, it is all since the last place whose window is still cached.
 *
 * This happens between step_begin and step_admit, and takes as many passes as the tokens need. A
 * row whose sequence cannot have its pages or its adapter back fails, and the sequence keeps its
 * tokens.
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
