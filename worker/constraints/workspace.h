/*
 * The memory and the work that compiling a request's constraint, or making one mask, may use.
 *
 * A compile allocates many small things that all die together, and recurses deeply. So it frees
 * nothing by itself and returns no Status: a failure jumps straight back to workspace_try. Code
 * that runs under workspace_try must therefore hold no lock and no other memory.
 */
#pragma once

#include <setjmp.h>

#include "common/buffer.h"
#include "worker/constraints/region.h"

/* A zeroed workspace is ready. Its memory is charged to the thread's tracker. */
typedef struct {
    Region kept;    /* This memory lasts as long as the workspace. */
    Region scratch; /* This memory is freed by region_rewind, or by workspace_finish. */
    size_t steps;
    size_t rationed_steps; /* If this is not zero, `steps` must stay below it. */
    jmp_buf *handler;
    Status failure;
} Workspace;

/* Calls `work`, and returns the failure that ended it, if any. Calls may nest. */
Status workspace_try(Workspace *workspace, void (*work)(void *context), void *context);

/* Ends the innermost workspace_try with this failure. */
_Noreturn void workspace_fail(Workspace *workspace, StatusCode code, const char *format, ...)
    PRINTF_LIKE(3);
_Noreturn void workspace_abort(Workspace *workspace, Status status);

/* Does the same if `status` is a failure. */
void workspace_check(Workspace *workspace, Status status);

/*
 * Counts work, in steps of roughly 10 ns. It fails with OUT_OF_RANGE past the limit, and with
 * CANCELLED if the caller has gone.
 */
void workspace_spend(Workspace *workspace, size_t steps);

/*
 * Allows so many more steps, and keeps half of the steps and of the memory for later work that
 * cannot be left out. Zero ends the ration.
 */
void workspace_ration(Workspace *workspace, size_t steps);

/* Both give zeroed memory, and never NULL. They fail with OUT_OF_RANGE past the limit. */
void *workspace_keep(Workspace *workspace, size_t count, size_t size);
void *workspace_borrow(Workspace *workspace, size_t count, size_t size);

/* Both copy into kept memory. A NUL follows the text. */
void *workspace_copy(Workspace *workspace, const void *items, size_t count, size_t size);
Text workspace_copy_text(Workspace *workspace, Text text);

/* A growable array in scratch memory. A zeroed one is empty. */
#define LIST(Type)       \
    struct {             \
        Type *items;     \
        size_t count;    \
        size_t capacity; \
    }

/* The item must not be computed by a call that changes the same list. */
#define LIST_PUSH(workspace, list, ...)                                                     \
    ((list).items = workspace_grow(workspace, (list).items, (list).count, &(list).capacity, \
                                   sizeof(__typeof__(*(list).items))),                      \
     (list).items[(list).count] = (__VA_ARGS__), (void)(list).count++)

/* Use LIST_PUSH instead. */
void *workspace_grow(Workspace *workspace, void *items, size_t count, size_t *capacity,
                     size_t size);

/* Frees the scratch memory, once everything has been compiled. */
void workspace_finish(Workspace *workspace);
void workspace_free(Workspace *workspace);
