/* Runs a Generate call's prompts, and sends their answers as they grow. */
#pragma once

#include "worker/rpc/calls/call.h"
#include "worker/serving/exchange.h"

/* `caller` only says how to read the prompts. */
Status answers_stream(const Serving *serving, Call *call, Caller caller);
