/* A parsed answer, on the wire. */
#pragma once

#include "worker/rpc/calls/call.h"
#include "worker/rpc/methods/wire.h"
#include "worker/text/output/reply.h"

/* Adds the reply's delta to the response, and starts sending that. */
Status reply_start_sending(Call *call, Reply *reply, Wire__GenerateResponse *response);
