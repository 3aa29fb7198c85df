/* The proto's Chat. */
#pragma once

#include "loader/chat/format.h"
#include "proto/worker.pb-c.h"
#include "worker/rpc/charge.h"

/* The chat starts zeroed. Free it, and then release the charge, whether or not this succeeds. */
Status chat_from_wire(const Wire__Chat *wire, Charge *charge, Chat *chat);
