#include "worker/text/jinja/rendering.h"

#include <search.h>

#include "common/cancellation.h"
#include "common/memory_tracker.h"

/* The overhead of each allocation, in malloc and in the list of allocations. */
#define ALLOCATION_COST 32

#define COST_BETWEEN_CHECKS 65536

struct Allocation {
    Allocation *older;
    uint64_t contents[];
};

void jinja_begin(Jinja *jinja)
{
    *jinja = (Jinja){.line = 1, .max_depth = MAX_RENDERING_DEPTH};
}

static void leave_allocated(void *entry)
{
    (void)entry;
}

Status jinja_end(Jinja *jinja)
{
    tdestroy(jinja->trusted, leave_allocated);
    while (jinja->newest != NULL) {
        Allocation *allocation = jinja->newest;

        jinja->newest = allocation->older;
        tracked_free(allocation);
    }
    return jinja->status;
}

/*
 * If this were inlined, its Status would add a kilobyte to each frame of the recursive functions.
 */
__attribute__((noinline)) void stop_rendering(Jinja *jinja, StatusCode code, const char *message)
{
    if (is_running(jinja)) {
        jinja->status = failure(code, "line %zu: %s", jinja->line, message);
    }
}

void run_out_of_memory(Jinja *jinja)
{
    if (is_running(jinja)) {
        stop_rendering(jinja, STATUS_RESOURCE_EXHAUSTED, "out of memory for a chat template");
        jinja->status.cause = CAUSE_OUT_OF_MEMORY;
    }
}

/* This is not inlined, for the same reason as stop_rendering. */
__attribute__((noinline)) static void check_cancellation(Jinja *jinja)
{
    jinja->status = cancellation_check();
}

bool spend(Jinja *jinja, size_t cost)
{
    if (cost > TEMPLATE_ALLOWANCE - jinja->spent) {
        stop_rendering(jinja, STATUS_RESOURCE_EXHAUSTED,
                       "the template needs more work than the limit allows");
        return false;
    }

    bool is_check_due = jinja->spent % COST_BETWEEN_CHECKS + cost >= COST_BETWEEN_CHECKS;
    jinja->spent += cost;
    if (is_check_due && is_running(jinja)) {
        check_cancellation(jinja);
    }
    return is_running(jinja);
}

bool spend_each(Jinja *jinja, size_t count, size_t cost)
{
    size_t total = 0;

    return spend(jinja, __builtin_mul_overflow(count, cost, &total) ? SIZE_MAX : total);
}

bool descend_by(Jinja *jinja, size_t levels)
{
    if (jinja->depth + levels > jinja->max_depth) {
        stop_rendering(jinja, STATUS_RESOURCE_EXHAUSTED,
                       "the template nests deeper than the limit allows");
    }
    if (!spend(jinja, STEP_COST)) {
        return false;
    }
    jinja->depth += levels;
    return true;
}

void ascend_by(Jinja *jinja, size_t levels)
{
    jinja->depth -= levels;
}

bool descend(Jinja *jinja)
{
    return descend_by(jinja, 1);
}

void ascend(Jinja *jinja)
{
    ascend_by(jinja, 1);
}

void *reserve(Jinja *jinja, size_t size)
{
    if (!spend(jinja, size) || !spend(jinja, ALLOCATION_COST)) {
        return NULL;
    }

    Allocation *allocation = tracked_calloc(1, sizeof *allocation + size);
    if (allocation == NULL) {
        run_out_of_memory(jinja);
        return NULL;
    }
    allocation->older = jinja->newest;
    jinja->newest = allocation;
    return allocation->contents;
}

void append_bytes(Jinja *jinja, Buffer *buffer, Text bytes)
{
    if (bytes.size > 0 && spend(jinja, STEP_COST + bytes.size) &&
        failed(buffer_append(buffer, bytes.data, bytes.size))) {
        run_out_of_memory(jinja);
    }
}
