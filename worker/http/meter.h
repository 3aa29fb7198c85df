/*
 * Counts a response's JSON against the budget while it is built, since a million logprobs make a
 * tree of hundreds of MiB. Past the budget, or once the caller has gone, Jansson gets no memory.
 */
#pragma once

#include "worker/http/request.h"

/* Both are about the calling thread. */
void meter_start(HttpRequest *request);

/*
 * Call once the tree is freed. It gives the reason why the tree got no memory, or else `status`.
 * It is harmless if the meter is not running.
 */
Status meter_stop(Status status);
