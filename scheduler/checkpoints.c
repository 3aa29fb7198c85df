#include "scheduler/checkpoints.h"

#include <assert.h>

#include "common/sizes.h"
#include "scheduler/page_keys.h"

enum {
    CHECKPOINT_INTERVAL = 4096
};

static size_t boundary_before(const PagePool *pool, size_t position)
{
    return position - position % pool->shape.page_tokens;
}

static size_t prompt_checkpoint(const PagePool *pool, const Sequence *sequence)
{
    size_t end = boundary_before(pool, sequence->marks.prompt_end);

    return end - smaller(end, pool->shape.page_tokens);
}

static bool is_shared_place(const PagePool *pool, const Sequence *sequence, size_t boundary)
{
    return boundary == boundary_before(pool, sequence->scope.shared_tokens) ||
           boundary == sequence->marks.branch;
}

/* `last` is the last boundary that the row's known tokens reach. */
static bool is_wanted(const PagePool *pool, const Sequence *sequence, size_t boundary, size_t last)
{
    if (boundary > sequence->marks.prompt_end) {
        return boundary == last;
    }
    return boundary == prompt_checkpoint(pool, sequence) ||
           is_shared_place(pool, sequence, boundary) || boundary % CHECKPOINT_INTERVAL == 0;
}

RowStates sequence_begin_row(Resources *resources, Sequence *sequence, size_t count,
                             size_t draft_count)
{
    PagePool *pool = &resources->pages;

    assert(sequence->states.own.is_held && sequence_can_resume(pool, sequence, sequence->length));
    RowStates row = states_begin_row(pool, &sequence->states, sequence->length, count);
    size_t start = sequence->length - row.confirmed;
    size_t passed = boundary_before(pool, larger(start, sequence->marks.considered));
    size_t last = boundary_before(pool, sequence->length + count - draft_count);

    /* The later places come first, since they save the most if there is not room for all. */
    for (size_t boundary = last; pool->cache.hash != NULL && boundary > passed;
         boundary -= pool->shape.page_tokens) {
        if (is_wanted(pool, sequence, boundary, last)) {
            states_add_checkpoint(pool, &sequence->states, boundary - start, boundary, &row);
        }
    }
    sequence->marks.considered = last;
    return row;
}

const Digest *checkpoint_key(const PagePool *pool, const Sequence *sequence, size_t position)
{
    return key_before(pool, &sequence->scope, sequence->pages.items,
                      position / pool->shape.page_tokens);
}

static void cache_checkpoint(PagePool *pool, Sequence *sequence, State *checkpoint)
{
    const Digest *key = checkpoint_key(pool, sequence, checkpoint->position);
    Marks *marks = &sequence->marks;

    if (key != NULL) {
        companions_cache(pool, key, checkpoint->pages, pool->shape.state_pages);
        prefix_cache_mark_checkpoint(&pool->cache, checkpoint->pages[0]);
    }
    if (key != NULL && checkpoint->position > marks->prompt_end) {
        if (marks->answer_checkpoint > 0) {
            companions_discard(pool, checkpoint_key(pool, sequence, marks->answer_checkpoint),
                               pool->shape.state_pages);
        }
        marks->answer_checkpoint = checkpoint->position;
    }
    states_release(pool, &sequence->states, checkpoint, IDLE_RELEASED);
}

void checkpoints_settle(PagePool *pool, Sequence *sequence)
{
    States *states = &sequence->states;
    bool is_superseded = states->origin.position < prompt_checkpoint(pool, sequence) &&
                         !is_shared_place(pool, sequence, states->origin.position);

    states_release(pool, states, &states->origin, is_superseded ? IDLE_PASSED : IDLE_RELEASED);
    for (size_t index = MAX_ROW_CHECKPOINTS; index > 0; index--) {
        if (states->checkpoints[index - 1].is_held) {
            cache_checkpoint(pool, sequence, &states->checkpoints[index - 1]);
        }
    }
    states->is_in_pass = false;
}

void marks_truncate(Marks *marks, size_t length)
{
    marks->considered = smaller(marks->considered, length);
    marks->answer_checkpoint = marks->answer_checkpoint <= length ? marks->answer_checkpoint : 0;
}
