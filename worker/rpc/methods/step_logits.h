/* The logits of a Step's response. The engine writes them into memory that gRPC then sends from. */
#pragma once

#include "proto/worker.pb-c.h"
#include "worker/engine/step.h"
#include "worker/rpc/calls/messages.h"

typedef struct {
    Wire__Logits wire; /* This has every field but `data`. */
    size_t data_size;
    Bulk bulk; /* This holds `data`. Its `parent` is NULL without logits. */
} StepLogits;

/* Checks what the request asks for, and finds the sizes. It allocates nothing. */
Status step_logits_describe(const Wire__StepRequest *request, size_t outputs, size_t vocab_size,
                            StepLogits *logits);

/* Allocates the logits, and gives each row its part of them. Free them even if this fails. */
Status step_logits_place(StepLogits *logits, Step *step);
void step_logits_free(StepLogits *logits);
