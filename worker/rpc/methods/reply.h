/* Sends an answer that has been parsed into reasoning, text and tool calls. */
#pragma once

#include "worker/rpc/calls/call.h"
#include "worker/rpc/methods/wire.h"
#include "worker/text/output/reply.h"

/* Adds what is new in the reply to `response`, and sends it with call_start_sending. */
Status reply_start_sending(Call *call, Reply *reply, Wire__GenerateResponse *response);
