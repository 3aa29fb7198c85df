#include "worker/constraints/workspace.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/cancellation.h"
#include "common/sizes.h"

#define MAX_WORKSPACE_SIZE (64 * MEBIBYTE)

enum {
    MAX_STEPS = 100 * 1000 * 1000, /* This many steps take about a second. */
    STEPS_BETWEEN_CHECKS = 1 << 16,
};

Status workspace_try(Workspace *workspace, void (*work)(void *context), void *context)
{
    jmp_buf *outer = workspace->handler;
    jmp_buf handler;

    workspace->handler = &handler;
    if (setjmp(handler) != 0) {
        workspace->handler = outer;
        return workspace->failure;
    }
    work(context);
    workspace->handler = outer;
    return success();
}

_Noreturn void workspace_fail(Workspace *workspace, StatusCode code, const char *format, ...)
{
    char message[STATUS_MESSAGE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    workspace_abort(workspace, failure(code, "%s", message));
}

_Noreturn void workspace_abort(Workspace *workspace, Status status)
{
    workspace->failure = status;
    longjmp(*workspace->handler, 1);
}

void workspace_check(Workspace *workspace, Status status)
{
    if (failed(status)) {
        workspace_abort(workspace, status);
    }
}

/* This function is not inlined, to keep its Status out of recursive callers' stack frames. */
__attribute__((noinline)) static void check_caller(Workspace *workspace)
{
    workspace_check(workspace, cancellation_check());
}

void workspace_spend(Workspace *workspace, size_t steps)
{
    size_t limit = workspace->rationed_steps > 0 ? workspace->rationed_steps : MAX_STEPS;
    size_t checks = workspace->steps / STEPS_BETWEEN_CHECKS;

    if (steps > limit - workspace->steps) {
        workspace_fail(workspace, STATUS_OUT_OF_RANGE,
                       "it takes over the limit of %d million steps of work", MAX_STEPS / 1000000);
    }
    workspace->steps += steps;
    if (workspace->steps / STEPS_BETWEEN_CHECKS != checks) {
        check_caller(workspace);
    }
}

void workspace_ration(Workspace *workspace, size_t steps)
{
    size_t limit = larger(workspace->steps, smaller(workspace->steps + steps, MAX_STEPS / 2));

    workspace->rationed_steps = steps > 0 ? limit : 0;
}

static void *allocate(Workspace *workspace, Region *region, size_t count, size_t size)
{
    size_t limit = workspace->rationed_steps > 0 ? MAX_WORKSPACE_SIZE / 2 : MAX_WORKSPACE_SIZE;
    size_t total = 0;

    if (!multiply_sizes(count, size, &total) || total > limit ||
        workspace->kept.size + workspace->scratch.size + total > limit) {
        workspace_fail(workspace, STATUS_OUT_OF_RANGE,
                       "it takes over the limit of %zu MiB of memory",
                       MAX_WORKSPACE_SIZE / MEBIBYTE);
    }
    workspace_spend(workspace, 1 + total / 64);

    void *memory = region_allocate(region, total);
    if (memory == NULL) {
        workspace_abort(workspace, out_of_memory("a constraint"));
    }
    return memset(memory, 0, total);
}

void *workspace_keep(Workspace *workspace, size_t count, size_t size)
{
    return allocate(workspace, &workspace->kept, count, size);
}

void *workspace_borrow(Workspace *workspace, size_t count, size_t size)
{
    return allocate(workspace, &workspace->scratch, count, size);
}

static void *fill(void *memory, const void *items, size_t size)
{
    return size > 0 ? memcpy(memory, items, size) : memory;
}

void *workspace_copy(Workspace *workspace, const void *items, size_t count, size_t size)
{
    return fill(workspace_keep(workspace, count, size), items, count * size);
}

Text workspace_copy_text(Workspace *workspace, Text text)
{
    return (Text){fill(workspace_keep(workspace, text.size + 1, 1), text.data, text.size),
                  text.size};
}

void *workspace_grow(Workspace *workspace, void *items, size_t count, size_t *capacity, size_t size)
{
    if (count < *capacity) {
        return items;
    }
    *capacity = larger(4, 2 * count);
    return fill(workspace_borrow(workspace, *capacity, size), items, count * size);
}

void workspace_finish(Workspace *workspace)
{
    region_free(&workspace->scratch);
}

void workspace_free(Workspace *workspace)
{
    workspace_finish(workspace);
    region_free(&workspace->kept);
}
