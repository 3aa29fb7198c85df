/* Compiles the program's own patterns on first use, and keeps them until the process ends. */
#include <pthread.h>

#include "common/cancellation.h"
#include "common/memory_tracker.h"
#include "worker/constraints/regular/pattern.h"

typedef struct Constant {
    Text pattern;
    const TextRule *rule;
    const struct Constant *next;
} Constant;

static struct {
    pthread_mutex_t lock;
    Workspace workspace;
    const Constant *constants;
} shared = {PTHREAD_MUTEX_INITIALIZER};

static void add_constant(void *pattern)
{
    Workspace *workspace = &shared.workspace;
    Text copy = workspace_copy_text(workspace, *(const Text *)pattern);
    Constant constant = {copy, pattern_compile(workspace, copy, MATCH_WHOLE), shared.constants};

    shared.constants = workspace_copy(workspace, &constant, 1, sizeof constant);
}

/*
 * All requests share the result, so the first request is not charged for it and cannot cancel it.
 */
static Status compile_for_all(Text pattern)
{
    MemoryTracker *tracker = memory_tracker_set(NULL);
    Cancellation cancellation = cancellation_set((Cancellation){0});

    shared.workspace.steps = 0;
    Status status = workspace_try(&shared.workspace, add_constant, &pattern);
    workspace_finish(&shared.workspace);

    cancellation_set(cancellation);
    memory_tracker_set(tracker);
    return status;
}

static const TextRule *find_rule(Text pattern)
{
    const Constant *constant = shared.constants;

    while (constant != NULL && !text_equals(constant->pattern, pattern)) {
        constant = constant->next;
    }
    return constant != NULL ? constant->rule : NULL;
}

const TextRule *pattern_constant(Workspace *workspace, Text pattern)
{
    pthread_mutex_lock(&shared.lock);
    Status status = find_rule(pattern) == NULL ? compile_for_all(pattern) : success();
    const TextRule *rule = find_rule(pattern);
    pthread_mutex_unlock(&shared.lock);

    workspace_check(workspace, status);
    return rule;
}
