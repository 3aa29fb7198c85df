#include "worker/rpc/calls/charge.h"

Status charge_cover(Charge *charge, size_t size)
{
    if (size <= UNCHARGED_SIZE + charge->taken) {
        return success();
    }

    Bill *bill = charge->bill;
    size_t more = size - UNCHARGED_SIZE - charge->taken;

    if (!bill_take(bill, more)) {
        return failure(STATUS_RESOURCE_EXHAUSTED,
                       "the call's messages take %zu MiB with their copies, and all requests in "
                       "flight may take %zu MiB%s",
                       divide_up(bill->taken + more, MEBIBYTE), bill->budget->limit / MEBIBYTE,
                       bill_could_take(bill, more) ? "; try again later" : "");
    }
    charge->taken += more;
    return success();
}

void charge_release(Charge *charge)
{
    if (charge->taken > 0) {
        bill_give(charge->bill, charge->taken);
        charge->taken = 0;
    }
}

void charge_start_account(MemoryAccount *account, Bill *bill)
{
    memory_account_open(account, bill, UNCHARGED_SIZE, STATUS_RESOURCE_EXHAUSTED);
    memory_account_start(account);
}
