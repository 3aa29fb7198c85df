/* What one message, with its copies, has taken of the budget for bytes in flight. */
#pragma once

#include "common/sizes.h"
#include "common/status.h"
#include "worker/serving/memory_account.h"

/* So much is not counted, so small calls go on while large ones have the whole budget. */
#define UNCHARGED_SIZE (128 * KIBIBYTE)

typedef struct {
    Budget *budget;
    size_t taken;
} Charge;

/* Makes it cover `size` bytes in all, unless it does already. */
Status charge_cover(Charge *charge, size_t size);
void charge_release(Charge *charge);

/* Opens and starts an account for what a handler allocates. It too has UNCHARGED_SIZE for free. */
void charge_start_account(MemoryAccount *account, Budget *budget);
