/* The proto's Chat. */
#pragma once

#include "proto/worker.pb-c.h"
#include "worker/constraints/answer_rules.h"

/* The chat starts zeroed. Free it whether or not this succeeds. */
Status chat_from_wire(const Wire__Chat *wire, Chat *chat);

/* What the chat asks of its answer. The shape points into the message. */
Status chat_shape_from_wire(const Wire__Chat *wire, AnswerShape *shape);
