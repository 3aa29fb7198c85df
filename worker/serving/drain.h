/*
 * A draining worker admits no new sequences, and gives the live ones a time limit. One thread
 * manages the Drain.
 */
#pragma once

#include "worker/engine/loop.h"

typedef struct {
    Loop *loop;
    double timeout;

    bool is_on;
    bool is_complete; /* No sequence is left. */
    double deadline;  /* On the clock of system_seconds. */
} Drain;

/* Starts or ends a drain, and returns whether that changed anything. */
bool drain_switch(Drain *drain, bool is_on);

/* Call this often while the drain is on and not complete. At the deadline it ends all sequences. */
void drain_check(Drain *drain);
