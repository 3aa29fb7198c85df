/*
 * A workspace supplies and limits the memory and the work for compiling a request's constraint, or
 * for making one mask.
 *
 * A compile allocates many small things that all die together, and recurses deeply. So its
 * functions free nothing and return no Status: a failure jumps straight back to workspace_try with
 * longjmp. Code that runs under workspace_try must therefore hold no lock and no other memory.
 */
#pragma once

#include <setjmp.h>

#include "common/buffer.h"
#include "worker/constraints/region.h"

/* A zeroed workspace is ready for use. Its memory is charged to the thread's memory tracker. */
typedef struct {
    Region kept;    /* Kept memory lasts as long as the workspace. */
    Region scratch; /* Scratch memory is freed by region_rewind, or by workspace_finish. */
    size_t steps;
    size_t rationed_steps; /* Unless it is zero, this replaces the usual limit on `steps`. */
    jmp_buf *handler;
    Status failure;
} Workspace;

/* Calls `work`, and returns the failure that ended it, if any. Calls may nest. */
Status workspace_try(Workspace *workspace, void (*work)(void *context), void *context);

/* Ends the innermost workspace_try with this failure. */
_Noreturn void workspace_fail(Workspace *workspace, StatusCode code, const char *format, ...)
    PRINTF_LIKE(3);
_Noreturn void workspace_abort(Workspace *workspace, Status status);

/* Calls workspace_abort if `status` is a failure. */
void workspace_check(Workspace *workspace, Status status);

/*
 * Counts work, in steps of roughly 10 ns. Fails with OUT_OF_RANGE past the limit on steps, and with
 * CANCELLED if the request has been cancelled.
 */
void workspace_spend(Workspace *workspace, size_t steps);

/*
 * Limits optional work to `steps` more steps. That work may also use only the first half of the
 * workspace's steps and memory, so that required work can follow. Zero restores the usual limits.
 */
void workspace_ration(Workspace *workspace, size_t steps);

/*
 * workspace_keep allocates kept memory, and workspace_borrow allocates scratch memory. The memory
 * is zeroed, and is never NULL: past the limit on memory, they fail with OUT_OF_RANGE.
 */
void *workspace_keep(Workspace *workspace, size_t count, size_t size);
void *workspace_borrow(Workspace *workspace, size_t count, size_t size);

/* These functions copy into kept memory. A NUL follows the copy of a text. */
void *workspace_copy(Workspace *workspace, const void *items, size_t count, size_t size);
Text workspace_copy_text(Workspace *workspace, Text text);

/* A growable array in scratch memory. A zeroed list is empty. */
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

/* Only LIST_PUSH should call this function. */
void *workspace_grow(Workspace *workspace, void *items, size_t count, size_t *capacity,
                     size_t size);

/* Frees the scratch memory, once everything has been compiled. */
void workspace_finish(Workspace *workspace);
void workspace_free(Workspace *workspace);
