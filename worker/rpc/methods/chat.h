/* Reads the Chat message of worker.proto. */
#pragma once

#include "proto/worker.pb-c.h"
#include "worker/constraints/answer_rules.h"

/* The chat starts zeroed. Free it whether or not this succeeds. */
Status chat_from_wire(const Wire__Chat *wire, Chat *chat);

/* Reads the chat's choice of tools and its setting for reasoning. `shape` points into `wire`. */
Status chat_shape_from_wire(const Wire__Chat *wire, AnswerShape *shape);
