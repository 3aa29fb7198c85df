/* The `input` or the `messages` of a request to embed or to classify. */
#pragma once

#include "worker/http/inputs.h"
#include "worker/http/pooling/pooling_call.h"

/* A dialect's own fields, with those of a request that has `input` or that has `messages`. */
#define APPLIED_WITH_INPUT(body, own_fields)                                      \
    (json_field(body, "messages") != NULL ? POOLING_FIELDS CHAT_INPUTS own_fields \
                                          : POOLING_FIELDS "input " own_fields)

/* Sets the inputs of the call's PoolingRequest. */
Status input_field_read(PoolingCall *call);
