/* The proto's Chat. */
#pragma once

#include "proto/worker.pb-c.h"
#include "worker/constraints/answer_rules.h"
#include "worker/rpc/charge.h"

/* The chat starts zeroed. Free it, and then release the charge, whether or not this succeeds. */
Status chat_from_wire(const Wire__Chat *wire, Charge *charge, Chat *chat);

/* What the chat asks of its answer. The shape points into the message. */
Status chat_shape_from_wire(const Wire__Chat *wire, AnswerShape *shape);
