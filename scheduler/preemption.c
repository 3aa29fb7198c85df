#include "scheduler/preemption.h"

#include "common/sizes.h"

/* Without a margin, shares that are nearly even would recompute much and gain little. */
static bool has_far_more_pages(const PageRequest *request, const Stream *victim)
{
    return victim->share->remaining_pages >= victim->counted_pages + request->share_pages * 3 / 2;
}

static bool may_preempt(const PageRequest *request, const Stream *victim)
{
    const Stream *stream = request->stream;

    if (iterator_has_visited(request->iterator, victim)) {
        return has_far_more_pages(request, victim) && victim->priority >= stream->priority;
    }
    if (request->is_first || stream_is_running(stream) || victim->share == stream->share ||
        victim->priority > stream->priority) {
        return true;
    }
    return stream->share->running_count == 0
               ? victim->share->remaining_pages > victim->counted_pages
               : has_far_more_pages(request, victim);
}

static size_t pages_left_without(const Stream *stream)
{
    return stream->share->pages - stream->counted_pages;
}

/*
 * The stream that is last in the queue is preempted first, unless an earlier one that is no more
 * urgent would leave its own share with more pages.
 */
static bool is_better_victim(const Stream *earlier, const Stream *later)
{
    return later == NULL ||
           (earlier->priority >= later->priority && earlier->share != later->share &&
            pages_left_without(earlier) > pages_left_without(later));
}

Victims preemption_find_victims(const PageRequest *request)
{
    Queue *queue = request->iterator->queue;
    uint64_t search = ++queue->searches;
    Victims victims = {0};
    Stream *stream = NULL;

    TAILQ_FOREACH_REVERSE (stream, &queue->started, StreamList, started_link) {
        Share *share = stream->share;

        if (share->last_search != search) {
            share->last_search = search;
            share->remaining_pages = share->pages;
        }
        if (!stream_is_running(stream)) {
            continue;
        }

        /*
         * A share loses its streams from the last one backwards. Once one of them is spared, the
         * share counts as having no pages to give.
         */
        if (may_preempt(request, stream)) {
            share->remaining_pages -= smaller(share->remaining_pages, stream->counted_pages);
            victims.pages +=
                request->is_first ? sequence_page_count(&stream->sequence) : stream->counted_pages;
            victims.next = is_better_victim(stream, victims.next) ? stream : victims.next;
        } else {
            share->remaining_pages = 0;
        }
    }
    return victims;
}
