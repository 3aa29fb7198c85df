#include "worker/serving/budget.h"

bool budget_take(Budget *budget, size_t amount)
{
    size_t limit = atomic_load(&budget->limit);
    size_t used = atomic_load(&budget->used);

    do {
        if (used > limit || amount > limit - used) {
            atomic_fetch_add(&budget->refusals, 1);
            return false;
        }
    } while (!atomic_compare_exchange_weak(&budget->used, &used, used + amount));
    return true;
}

void budget_give(Budget *budget, size_t amount)
{
    atomic_fetch_sub(&budget->used, amount);
}

bool bill_take(Bill *bill, size_t amount)
{
    if (!budget_take(bill->budget, amount)) {
        return false;
    }
    atomic_fetch_add(&bill->taken, amount);
    return true;
}

void bill_give(Bill *bill, size_t amount)
{
    atomic_fetch_sub(&bill->taken, amount);
    budget_give(bill->budget, amount);
}

bool bill_could_take(const Bill *bill, size_t amount)
{
    return atomic_load(&bill->taken) + amount <= atomic_load(&bill->budget->limit);
}
