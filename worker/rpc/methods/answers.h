/* Runs a Generate call's prompts, and sends their answers as they grow. */
#pragma once

#include "worker/rpc/calls/call.h"
#include "worker/serving/exchange.h"

/* Returns when all answers are sent. It sets the `wake` and `waiter` of `caller` itself. */
Status answers_stream(const Serving *serving, Call *call, Caller caller);
