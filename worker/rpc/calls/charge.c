#include "worker/rpc/calls/charge.h"

Status charge_cover(Charge *charge, size_t size)
{
    if (size <= UNCHARGED_SIZE + charge->taken) {
        return success();
    }

    size_t due = size - UNCHARGED_SIZE;
    if (!budget_take(charge->budget, due - charge->taken)) {
        return failure(STATUS_RESOURCE_EXHAUSTED,
                       "the message takes %zu MiB with its copies, and all requests in flight "
                       "may take %zu MiB%s",
                       divide_up(size, MEBIBYTE), charge->budget->limit / MEBIBYTE,
                       due <= charge->budget->limit ? "; try again later" : "");
    }
    charge->taken = due;
    return success();
}

void charge_release(Charge *charge)
{
    if (charge->taken > 0) {
        budget_give(charge->budget, charge->taken);
        charge->taken = 0;
    }
}

void charge_start_account(MemoryAccount *account, Budget *budget)
{
    memory_account_open(account, budget, UNCHARGED_SIZE, STATUS_RESOURCE_EXHAUSTED);
    memory_account_start(account);
}
