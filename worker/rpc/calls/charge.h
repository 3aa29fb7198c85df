/* Charges one gRPC message, with its copies, to the budget for requests in flight. */
#pragma once

#include "common/sizes.h"
#include "common/status.h"
#include "worker/serving/memory_account.h"

/* This much is not charged, so small calls go on while large ones have the whole budget. */
#define UNCHARGED_SIZE (128 * KIBIBYTE)

typedef struct {
    Bill *bill;
    size_t taken;
} Charge;

/* Raises the charge to cover `size` bytes in all, unless it already does. */
Status charge_cover(Charge *charge, size_t size);
void charge_release(Charge *charge);

/* Opens and starts an account for what a handler allocates. It too has UNCHARGED_SIZE for free. */
void charge_start_account(MemoryAccount *account, Bill *bill);
