#include "worker/serving/memory_account.h"

#include <malloc.h>
#include <stdint.h>

#include "common/cancellation.h"

/* The budget is taken in steps of the first size. A surplus is returned at the second size. */
#define CHARGE_STEP (4 * KIBIBYTE)
#define LEAST_SURPLUS (64 * KIBIBYTE)

#define HEADROOM (64 * KIBIBYTE)
#define HEADROOM_PER_ANSWER 256

/* malloc gives a block of this size its own mapping, and keeps at most as much atop each arena. */
#define LARGE_BLOCK_SIZE MEBIBYTE
#define TRIMMED_SURPLUS (4 * MEBIBYTE)

/*
 * By default glibc raises the two thresholds up to 32 and 64 MiB. Each thread's arena would then
 * keep what its largest request took, after the budget has given that memory to other requests.
 */
static void make_malloc_return_memory(void)
{
    mallopt(M_MMAP_THRESHOLD, LARGE_BLOCK_SIZE);
    mallopt(M_TRIM_THRESHOLD, LARGE_BLOCK_SIZE);
}

static void update_granted(MemoryAccount *account)
{
    atomic_store(&account->granted, failed(account->refusal)
                                        ? PTRDIFF_MIN
                                        : (ptrdiff_t)(account->uncharged + account->taken));
}

static size_t amount_due(const MemoryAccount *account)
{
    ptrdiff_t due = atomic_load(&account->used) - (ptrdiff_t)account->uncharged;

    return due > 0 ? divide_up((size_t)due, CHARGE_STEP) * CHARGE_STEP : 0;
}

static Status take_what_is_due(MemoryAccount *account)
{
    size_t due = amount_due(account);

    if (due <= account->taken) {
        return success();
    }
    if (!bill_could_take(account->bill, due - account->taken)) {
        return failure(account->too_large_code,
                       "the request needs more than the %zu MiB that the worker has for all "
                       "requests in flight; send less or ask for less at once",
                       divide_up(account->bill->budget->limit, MEBIBYTE));
    }
    if (!bill_take(account->bill, due - account->taken)) {
        return out_of_memory("more requests in flight; try again");
    }
    account->taken = due;
    return success();
}

/* This is not inlined, so that its Status stays out of the frames of a template's recursion. */
__attribute__((noinline)) static bool grow(MemoryAccount *account)
{
    /* Checking here stops the building of a large response when its client has gone. */
    Status wanted = cancellation_check();

    pthread_mutex_lock(&account->mutex);
    if (!failed(account->refusal)) {
        account->refusal = failed(wanted) ? wanted : take_what_is_due(account);
    }
    bool has_grown = !failed(account->refusal);
    update_granted(account);
    pthread_mutex_unlock(&account->mutex);
    return has_grown;
}

static void adjust(MemoryTracker *tracker, ptrdiff_t change)
{
    atomic_fetch_add(&((MemoryAccount *)tracker)->used, change);
}

static bool take(MemoryTracker *tracker, size_t size)
{
    MemoryAccount *account = (MemoryAccount *)tracker;
    ptrdiff_t granted = atomic_load(&account->granted);

    if (granted == PTRDIFF_MIN) {
        return false;
    }
    if (atomic_fetch_add(&account->used, (ptrdiff_t)size) + (ptrdiff_t)size <= granted ||
        grow(account)) {
        return true;
    }
    adjust(tracker, -(ptrdiff_t)size);
    return false;
}

void memory_account_open(MemoryAccount *account, Bill *bill, size_t uncharged,
                         StatusCode too_large_code)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, make_malloc_return_memory);
    *account = (MemoryAccount){{take, adjust},
                               bill,
                               too_large_code,
                               .mutex = PTHREAD_MUTEX_INITIALIZER,
                               .uncharged = uncharged};
    update_granted(account);
}

/* Freed small blocks stay resident until malloc_trim, so trim before others use the budget. */
static void give_back(Bill *bill, size_t surplus)
{
    if (surplus >= TRIMMED_SURPLUS) {
        malloc_trim(0);
    }
    bill_give(bill, surplus);
}

void memory_account_close(MemoryAccount *account)
{
    give_back(account->bill, account->taken);
    pthread_mutex_destroy(&account->mutex);
}

Status memory_account_hold(MemoryAccount *account, size_t size)
{
    return take(&account->tracker, size)
               ? success()
               : memory_account_explain(account, out_of_memory("a request"));
}

void memory_account_release(MemoryAccount *account, size_t size)
{
    adjust(&account->tracker, -(ptrdiff_t)size);
    memory_account_settle(account);
}

void memory_account_settle(MemoryAccount *account)
{
    pthread_mutex_lock(&account->mutex);
    size_t needed = larger(amount_due(account), account->kept);
    size_t surplus = account->taken >= needed + LEAST_SURPLUS ? account->taken - needed : 0;

    account->taken -= surplus;
    update_granted(account);
    pthread_mutex_unlock(&account->mutex);

    if (surplus > 0) {
        give_back(account->bill, surplus);
    }
}

void memory_account_begin_answers(MemoryAccount *account, size_t answer_count)
{
    memory_account_settle(account);

    pthread_mutex_lock(&account->mutex);
    account->kept = account->taken;
    account->uncharged += HEADROOM + answer_count * HEADROOM_PER_ANSWER;
    update_granted(account);
    pthread_mutex_unlock(&account->mutex);
}

Status memory_account_explain(MemoryAccount *account, Status status)
{
    if (!failed(status)) {
        return status;
    }

    pthread_mutex_lock(&account->mutex);
    if (failed(account->refusal)) {
        status = account->refusal;
        account->refusal = success();
        update_granted(account);
    }
    pthread_mutex_unlock(&account->mutex);
    return status;
}

void memory_account_start(MemoryAccount *account)
{
    memory_tracker_set(&account->tracker);
}

Status memory_account_stop(Status status)
{
    MemoryAccount *account = (MemoryAccount *)memory_tracker_set(NULL);

    if (account == NULL) {
        return status;
    }
    memory_account_settle(account);
    return memory_account_explain(account, status);
}
