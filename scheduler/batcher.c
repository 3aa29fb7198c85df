#include "scheduler/batcher.h"

#include "common/sizes.h"
#include "scheduler/admission.h"
#include "scheduler/preemption.h"
#include "scheduler/rotation.h"

void batcher_init(Batcher *batcher, Resources *resources, BatchLimits limits)
{
    limits.rows = smaller(limits.rows, limits.tokens);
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

void batcher_advance(Batcher *batcher, Stream *stream, size_t count)
{
    Sequence *sequence = &stream->sequence;

    sequence_advance(batcher->resources, sequence, count);
    stream->next_output = larger(stream->next_output, sequence->length);
    if (stream->state != STREAM_DECODE && sequence->length == tokens_count(&sequence->tokens)) {
        queue_set_state(&batcher->queue, stream, STREAM_DECODE);
    }
}

static void begin_turn(Batcher *batcher, Work *work, Turn *turn)
{
    const BatchLimits *limits = &batcher->limits;
    Stream *stream = NULL;

    *turn = (Turn){batcher, .work = work};
    walk_begin(&batcher->queue, &turn->walk);

    TAILQ_FOREACH (stream, &batcher->queue.started, started_link) {
        stream_count_pages(stream);
        turn->decoding += stream->state == STREAM_DECODE;
        turn->pages_behind += stream->sequence.pages.count;
        turn->adapter_bytes += stream_adapter_bytes(stream);
    }

    /* One row and one token of the pass are reserved for prefill. */
    size_t decoding = smaller(turn->decoding, limits->rows - 1);
    prefill_begin(&turn->prefill, &batcher->resources->pages,
                  smaller(limits->prompt_tokens, limits->tokens - decoding),
                  limits->outputs - smaller(limits->rows, batcher->queue.count));
}

static void schedule_prompt(Turn *turn, Stream *stream)
{
    if (prefill_has_room(&turn->prefill, stream)) {
        if (admission_take_adapter(turn, stream) && !admission_awaits_other_prompt(turn, stream) &&
            admission_take_pages(turn, stream)) {
            prefill_add(&turn->prefill, stream);
            turn->used_rows++;
        }
        return;
    }

    /* It will soon have a row, so an evicted adapter can start to come back. */
    if (turn->used_rows + turn->deferred_prompts++ < turn->batcher->limits.rows) {
        admission_take_adapter(turn, stream);
    }
}

static void add_work(Turn *turn, Work work)
{
    turn->work[turn->work_count++] = work;
    turn->used_rows++;
}

/* Fifteen of sixteen decoded tokens go into a page that the stream has. */
static bool has_next_page(const Turn *turn, const Stream *stream)
{
    const Sequence *sequence = &stream->sequence;

    return sequence->length < sequence->pages.count * turn->batcher->resources->pages.page_tokens;
}

static void schedule(Turn *turn, Stream *stream)
{
    if (turn->pages_are_awaited && !stream_is_running(stream) &&
        !admission_may_overtake(turn, stream)) {
        return;
    }

    if (stream->is_paused) {
        turn->used_rows++;
    } else if (stream->state != STREAM_DECODE) {
        schedule_prompt(turn, stream);
    } else if (has_next_page(turn, stream) || admission_take_pages(turn, stream)) {
        add_work(turn, (Work){stream, .count = 1, .output_count = 1});
    }
}

/* Gives the stream what it can have in this turn, and says whether that took a row. */
static bool serve(Turn *turn, Stream *stream)
{
    size_t used_rows = turn->used_rows;

    walk_mark_seen(&turn->walk, stream);
    turn->pages_behind -= stream->sequence.pages.count;
    schedule(turn, stream);
    turn->pages_ahead += stream->sequence.pages.count;
    stream_count_pages(stream);

    if (stream_is_running(stream) || stream->sequence.holds_adapter) {
        queue_note_start(&turn->batcher->queue, stream);
    }
    if (failed(stream->failure)) {
        add_work(turn, (Work){stream});
    }
    return turn->used_rows > used_rows;
}

static bool has_free_row(const Turn *turn)
{
    return turn->used_rows < turn->batcher->limits.rows;
}

/* The order no longer matters once no stream can start, and every running one has a row. */
static bool is_order_settled(const Turn *turn)
{
    const Queue *queue = &turn->batcher->queue;

    return turn->pages_are_awaited && queue->running_count <= turn->batcher->limits.rows &&
           queue->count - queue->running_count <= turn->blocked_streams;
}

/* Until it has met `skips_left` streams that get no row. */
static void serve_in_order(Turn *turn, size_t skips_left)
{
    while (skips_left > 0 && has_free_row(turn) && !is_order_settled(turn)) {
        Stream *stream = walk_next(&turn->walk);
        if (stream == NULL) {
            return;
        }
        skips_left -= !serve(turn, stream);
    }
}

static void serve_started(Turn *turn)
{
    for (Stream *stream = TAILQ_FIRST(&turn->batcher->queue.started);
         stream != NULL && has_free_row(turn); stream = TAILQ_NEXT(stream, started_link)) {
        if (!walk_has_seen(&turn->walk, stream)) {
            serve(turn, stream);
        }
    }
}

/* One more stretch of the line, which moves on with each turn so that every stream is seen. */
static void serve_beyond_blocked(Turn *turn)
{
    Batcher *batcher = turn->batcher;
    Stream *stream = batcher->scan_cursor != NULL ? batcher->scan_cursor : turn->walk.first_unseen;
    size_t skips_left = batcher->limits.rows;

    for (; stream != NULL && skips_left > 0 && has_free_row(turn) && !turn->pages_are_awaited &&
           turn->prefill.wanted_tokens < turn->prefill.budget;
         stream = TAILQ_NEXT(stream, link)) {
        if (!walk_has_seen(&turn->walk, stream)) {
            skips_left -= !serve(turn, stream);
        }
    }
    batcher->scan_cursor = stream;
}

static size_t fill_batch(Batcher *batcher, size_t skips_left, Work *work)
{
    Turn turn;

    batcher->is_short = batcher->is_owed_pages = false;
    begin_turn(batcher, work, &turn);
    serve_in_order(&turn, skips_left);
    if (turn.walk.first_unseen != NULL) {
        serve_started(&turn);
        serve_beyond_blocked(&turn);
    }
    if (!has_free_row(&turn) && turn.decoding > turn.work_count) {
        rotation_deal_rows(&turn.walk, batcher->resources, work, turn.work_count);
    }
    return turn.work_count + prefill_divide(&turn.prefill, work + turn.work_count);
}

size_t batcher_next(Batcher *batcher, double now, Work *work)
{
    batcher->queue.now = now;
    size_t rows = fill_batch(batcher, batcher->limits.rows, work);

    /* With no batch to run there is no next turn, and nobody is held up by a longer search. */
    return rows > 0 ? rows : fill_batch(batcher, SIZE_MAX, work);
}

bool batcher_yield_pages(Batcher *batcher, size_t lacking_pages)
{
    Turn turn;

    begin_turn(batcher, NULL, &turn);
    if (turn.pages_behind < batcher->resources->pages.total / 2 + lacking_pages) {
        return false;
    }
    admission_preempt(&turn,
                      preemption_find_victims(&(PageClaim){&turn.walk, .is_first = true}).next);
    return true;
}
