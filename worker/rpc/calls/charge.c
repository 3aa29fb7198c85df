#include "worker/rpc/calls/charge.h"

Status charge_cover(Charge *charge, size_t size)
{
    if (size <= UNCHARGED_SIZE + charge->taken) {
        return success();
    }

    Bill *bill = charge->bill;
    size_t more = size - UNCHARGED_SIZE - charge->taken;

    if (!budget_take(bill->budget, more)) {
        size_t total = atomic_load(&bill->taken) + more;

        return failure(STATUS_RESOURCE_EXHAUSTED,
                       "the call's messages take %zu MiB with their copies, and all requests in "
                       "flight may take %zu MiB%s",
                       divide_up(total, MEBIBYTE), bill->budget->limit / MEBIBYTE,
                       total <= bill->budget->limit ? "; try again later" : "");
    }
    atomic_fetch_add(&bill->taken, more);
    charge->taken += more;
    return success();
}

void charge_release(Charge *charge)
{
    if (charge->taken > 0) {
        budget_give(charge->bill->budget, charge->taken);
        atomic_fetch_sub(&charge->bill->taken, charge->taken);
        charge->taken = 0;
    }
}

void charge_start_account(MemoryAccount *account, Bill *bill)
{
    memory_account_open(account, bill->budget, UNCHARGED_SIZE, STATUS_RESOURCE_EXHAUSTED);
    account->held_elsewhere = atomic_load(&bill->taken);
    memory_account_start(account);
}
