#include "scheduler/batcher.h"

#include "common/sizes.h"
#include "scheduler/admission.h"
#include "scheduler/preemption.h"
#include "scheduler/round_robin.h"

void batcher_init(Batcher *batcher, Resources *resources, BatchLimits limits)
{
    limits.rows = smaller(limits.rows, limits.tokens);
    limits.prompt_tokens = smaller(limits.prompt_tokens, limits.tokens);
    *batcher = (Batcher){resources, limits};
    queue_init(&batcher->queue);
}

void batcher_add(Batcher *batcher, Stream *stream)
{
    queue_add(&batcher->queue, stream);
    stream->next_output = tokens_count(&stream->sequence.tokens) - 1 - stream->early_outputs;
}

void batcher_remove(Batcher *batcher, Stream *stream)
{
    if (batcher->scan_cursor == stream) {
        batcher->scan_cursor = TAILQ_NEXT(stream, link);
    }
    queue_remove(&batcher->queue, stream);

    sequence_clear(batcher->resources, &stream->sequence);
}

void batcher_postprocess(Batcher *batcher, Stream *stream, size_t count)
{
    Sequence *sequence = &stream->sequence;

    sequence_advance(batcher->resources, sequence, count);
    stream->next_output = larger(stream->next_output, sequence->length);
    if (stream->state != STREAM_DECODE && sequence->length == tokens_count(&sequence->tokens)) {
        queue_set_state(&batcher->queue, stream, STREAM_DECODE);
    }
}

static void begin_schedule(Batcher *batcher, Work *work, Schedule *schedule)
{
    const BatchLimits *limits = &batcher->limits;
    Stream *stream = NULL;

    *schedule = (Schedule){batcher, .work = work};
    iterator_begin(&batcher->queue, &schedule->iterator);

    TAILQ_FOREACH (stream, &batcher->queue.started, started_link) {
        stream_count_pages(stream);
        schedule->decoding += stream->state == STREAM_DECODE;
        schedule->pages_behind += sequence_page_count(&stream->sequence);
        schedule->adapter_bytes += stream_adapter_bytes(stream);
    }

    /* One row and one token of the pass are reserved for prefill. */
    size_t decoding = smaller(schedule->decoding, limits->rows - 1);
    prefill_begin(&schedule->prefill, &batcher->resources->pages,
                  smaller(limits->prompt_tokens, limits->tokens - decoding),
                  limits->outputs - smaller(limits->rows, batcher->queue.count));
}

static void schedule_prompt(Schedule *schedule, Stream *stream)
{
    if (prefill_has_room(&schedule->prefill, stream)) {
        if (admission_take_adapter(schedule, stream) &&
            !admission_awaits_other_prompt(schedule, stream) &&
            admission_take_pages(schedule, stream)) {
            prefill_add(&schedule->prefill, stream);
            schedule->used_rows++;
        }
        return;
    }

    /* The prompt will soon get a row, so start its adapter's swap-in now. */
    if (schedule->used_rows + schedule->deferred_prompts++ < schedule->batcher->limits.rows) {
        admission_take_adapter(schedule, stream);
    }
}

static void add_work(Schedule *schedule, Work work)
{
    schedule->work[schedule->work_count++] = work;
    schedule->used_rows++;
}

/* This is the fast path: 15 of 16 decoded tokens go into a page that the stream already has. */
static bool has_next_page(const Schedule *schedule, const Stream *stream)
{
    const Sequence *sequence = &stream->sequence;

    return sequence->length <
           sequence->pages.count * schedule->batcher->resources->pages.shape.page_tokens;
}

static void schedule_by_state(Schedule *schedule, Stream *stream)
{
    if (schedule->pages_are_awaited && !stream_is_running(stream) &&
        !admission_may_overtake(schedule, stream)) {
        return;
    }

    if (stream->is_paused) {
        schedule->used_rows++;
    } else if (stream->state != STREAM_DECODE) {
        schedule_prompt(schedule, stream);
    } else if (has_next_page(schedule, stream) || admission_take_pages(schedule, stream)) {
        add_work(schedule, (Work){stream, .count = 1, .output_count = 1});
    }
}

/* Schedules one stream if it can run in this batch, and returns whether it took a row. */
static bool schedule_stream(Schedule *schedule, Stream *stream)
{
    size_t used_rows = schedule->used_rows;

    iterator_mark_visited(&schedule->iterator, stream);
    schedule->pages_behind -= sequence_page_count(&stream->sequence);
    schedule_by_state(schedule, stream);
    schedule->pages_ahead += sequence_page_count(&stream->sequence);
    stream_count_pages(stream);

    if (stream_is_running(stream) || stream->sequence.holds_adapter) {
        queue_note_start(&schedule->batcher->queue, stream);
    }
    if (failed(stream->failure)) {
        add_work(schedule, (Work){stream});
    }
    return schedule->used_rows > used_rows;
}

static bool has_free_row(const Schedule *schedule)
{
    return schedule->used_rows < schedule->batcher->limits.rows;
}

/* The order no longer matters once no stream can start, and every running one has a row. */
static bool is_order_settled(const Schedule *schedule)
{
    const Queue *queue = &schedule->batcher->queue;

    return schedule->pages_are_awaited && queue->running_count <= schedule->batcher->limits.rows &&
           queue->count - queue->running_count <= schedule->blocked_streams;
}

/* Schedules streams in the queue's order, until `skips_left` of them have got no row. */
static void schedule_in_order(Schedule *schedule, size_t skips_left)
{
    while (skips_left > 0 && has_free_row(schedule) && !is_order_settled(schedule)) {
        Stream *stream = iterator_next(&schedule->iterator);
        if (stream == NULL) {
            return;
        }
        skips_left -= !schedule_stream(schedule, stream);
    }
}

/* Schedules the streams that have started and that schedule_in_order did not reach. */
static void schedule_started(Schedule *schedule)
{
    for (Stream *stream = TAILQ_FIRST(&schedule->batcher->queue.started);
         stream != NULL && has_free_row(schedule); stream = TAILQ_NEXT(stream, started_link)) {
        if (!iterator_has_visited(&schedule->iterator, stream)) {
            schedule_stream(schedule, stream);
        }
    }
}

/*
 * Scans a further part of the queue, from where the last batch's scan stopped, so that every stream
 * is visited in the end.
 */
static void schedule_beyond_blocked(Schedule *schedule)
{
    Batcher *batcher = schedule->batcher;
    Stream *stream =
        batcher->scan_cursor != NULL ? batcher->scan_cursor : schedule->iterator.first_unvisited;
    size_t skips_left = batcher->limits.rows;

    for (;
         stream != NULL && skips_left > 0 && has_free_row(schedule) &&
         !schedule->pages_are_awaited && schedule->prefill.wanted_tokens < schedule->prefill.budget;
         stream = TAILQ_NEXT(stream, link)) {
        if (!iterator_has_visited(&schedule->iterator, stream)) {
            skips_left -= !schedule_stream(schedule, stream);
        }
    }
    batcher->scan_cursor = stream;
}

static size_t fill_batch(Batcher *batcher, size_t skips_left, Work *work)
{
    Schedule schedule;

    batcher->lacks_resources = batcher->needs_pages_from_steps = false;
    begin_schedule(batcher, work, &schedule);
    schedule_in_order(&schedule, skips_left);
    if (schedule.iterator.first_unvisited != NULL) {
        schedule_started(&schedule);
        schedule_beyond_blocked(&schedule);
    }
    if (!has_free_row(&schedule) && schedule.decoding > schedule.work_count) {
        round_robin_assign_rows(&schedule.iterator, batcher->resources, work, schedule.work_count);
    }
    return schedule.work_count + prefill_divide(&schedule.prefill, work + schedule.work_count);
}

size_t batcher_schedule(Batcher *batcher, double now, Work *work)
{
    batcher->queue.now = now;
    size_t rows = fill_batch(batcher, batcher->limits.rows, work);

    /* An empty batch means that no pass is waiting, so there is time to scan the whole queue. */
    return rows > 0 ? rows : fill_batch(batcher, SIZE_MAX, work);
}

bool batcher_preempt_for_step(Batcher *batcher, size_t lacking_pages)
{
    Schedule schedule;

    begin_schedule(batcher, NULL, &schedule);
    if (schedule.pages_behind < batcher->resources->pages.total / 2 + lacking_pages) {
        return false;
    }
    admission_preempt(
        &schedule,
        preemption_find_victims(&(PageRequest){&schedule.iterator, .is_first = true}).next);
    return true;
}
