#include "common/cancellation.h"

#include <stddef.h>

#include "common/system.h"

#define SECONDS_BETWEEN_CHECKS 0.01

static _Thread_local Cancellation current;
static _Thread_local double next_check;

Cancellation cancellation_set(Cancellation cancellation)
{
    Cancellation previous = current;

    current = cancellation;
    next_check = system_seconds() + SECONDS_BETWEEN_CHECKS;
    return previous;
}

Status cancellation_check(void)
{
    if (current.check == NULL || system_seconds() < next_check) {
        return success();
    }

    /* After a failure `next_check` stays in the past, so every later check fails too. */
    TRY(current.check(current.context));
    next_check = system_seconds() + SECONDS_BETWEEN_CHECKS;
    return success();
}
