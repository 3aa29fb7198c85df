/* A parsed answer, on the wire. */
#pragma once

#include "worker/rpc/call.h"
#include "worker/rpc/wire.h"
#include "worker/text/reply.h"

/* Adds the reply's news to the response, and starts sending that. */
Status reply_start_sending(Call *call, Reply *reply, Wire__GenerateResponse *response);
