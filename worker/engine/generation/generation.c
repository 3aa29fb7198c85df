#include "worker/engine/generation/generation.h"

#include <stdlib.h>

#include "common/cancellation.h"
#include "common/system.h"
#include "scheduler/tree.h"
#include "worker/engine/generation/answer.h"
#include "worker/engine/speculation/speculation.h"
#include "worker/engine/state.h"

#define PREFETCH_DISTANCE ((size_t)3) /* In rows. */

struct Generation {
    Engine *engine;
    GenerationRequest request;
    size_t unfinished; /* Prompts whose ending the listener has not heard. */
    bool was_declined;

    SharedPrompt *shared; /* One for each prompt that is not another choice. */
    size_t shared_count;
    Answer answers[];
};

static bool is_first_choice(const Prompt *prompts, size_t index)
{
    return index == 0 || !prompts[index].is_another_choice;
}

size_t generation_size(const Engine *engine, const Prompt *prompts, size_t count)
{
    const EngineInfo *info = &engine->info;
    size_t size = sizeof(Generation) + count * sizeof(Answer);
    size_t all_running = 0;
    size_t largest_running = 0;

    for (size_t index = 0; index < count; index++) {
        const Prompt *prompt = &prompts[index];
        size_t running = answer_running_size(info, prompt);

        if (is_first_choice(prompts, index)) {
            size += sizeof(SharedPrompt);
        }
        all_running += running;
        largest_running = larger(largest_running, running);
    }

    /* A request's answers start only as rows become free. */
    return size + smaller(all_running, info->limits.rows * largest_running);
}

static Status add_shared_prompt(Generation *generation, const Prompt *prompt)
{
    TRY(cancellation_check());
    TRY(prompt_check(generation->engine, prompt));

    SharedPrompt *shared = &generation->shared[generation->shared_count++];
    return shared_prompt_create(&generation->engine->info, prompt,
                                shared > generation->shared ? shared - 1 : NULL, shared);
}

static Status add_answer(Generation *generation, size_t index)
{
    const GenerationRequest *request = &generation->request;
    const Prompt *prompt = &request->prompts[index];
    Answer *answer = &generation->answers[index];

    TRY(is_first_choice(request->prompts, index) ? add_shared_prompt(generation, prompt)
                                                 : sampling_check(&prompt->sampling));
    answer->generation = generation;
    answer->stream.arrival = request->arrival;
    answer_start(answer, prompt, &generation->shared[generation->shared_count - 1]);
    return success();
}

static Status add_answers(Generation *generation)
{
    const GenerationRequest *request = &generation->request;
    size_t shared_count = 1;

    for (size_t index = 1; index < request->prompt_count; index++) {
        shared_count += is_first_choice(request->prompts, index);
    }
    generation->shared = calloc(shared_count, sizeof *generation->shared);
    if (generation->shared == NULL) {
        return out_of_memory("a generation");
    }

    for (size_t index = 0; index < request->prompt_count; index++) {
        TRY(status_of_prompt(index, add_answer(generation, index)));
    }
    return success();
}

Status generation_create(Engine *engine, const GenerationRequest *request, Generation **created)
{
    TRY(prompt_check_count(engine, request->prompt_count));

    Generation *generation = calloc(1, sizeof *generation + request->prompt_count * sizeof(Answer));
    if (generation == NULL) {
        return out_of_memory("a generation");
    }
    generation->engine = engine;
    generation->request = *request;

    Status status = add_answers(generation);
    if (failed(status)) {
        generation_destroy(generation);
        return status;
    }
    *created = generation;
    return success();
}

void generation_destroy(Generation *generation)
{
    if (generation == NULL) {
        return;
    }

    for (size_t index = 0; index < generation->request.prompt_count; index++) {
        Answer *answer = &generation->answers[index];

        if (answer_is_constrained(answer)) {
            grammar_workers_forget(generation->engine->grammar_workers, &answer->mask_job);
        }
        answer_free(answer);
    }
    for (size_t index = 0; index < generation->shared_count; index++) {
        shared_prompt_free(&generation->shared[index]);
    }
    free(generation->shared);
    free(generation);
}

static Status find_adapter(const Generation *generation, size_t index, AdapterVersion **adapter)
{
    return status_of_prompt(
        index, adapter_registry_find_name(&generation->engine->resources.adapters,
                                          generation->request.prompts[index].adapter, adapter));
}

static Status check_room(const Engine *engine, const AdapterVersion *adapter, size_t count)
{
    const Queue *queue = &engine->batcher.queue;

    if (!queue_has_room(queue, adapter, count, engine->info.max_prompts)) {
        return failure(STATUS_RESOURCE_EXHAUSTED,
                       "the queue is full: it holds %zu prompts of at most %zu, and %zu more came",
                       queue->count, engine->info.max_prompts, count);
    }
    return success();
}

Status generation_start(Generation *generation)
{
    Engine *engine = generation->engine;
    size_t count = generation->request.prompt_count;
    AdapterVersion *adapter = NULL;

    TRY(engine_check_admission(engine));
    for (size_t index = 0; index < count; index++) {
        Answer *answer = &generation->answers[index];

        TRY(find_adapter(generation, index, &adapter));
        TRY(status_of_prompt(index, readout_check_head(&answer->prompt.readout,
                                                       &engine->info.model.config, adapter)));
        TRY(check_room(engine, adapter, count));
        if (answer_is_constrained(answer)) {
            TRY(grammar_workers_enroll(engine->grammar_workers, &answer->mask_job,
                                       handle_of(adapter)));
        }
    }

    for (size_t index = 0; index < count; index++) {
        Answer *answer = &generation->answers[index];

        find_adapter(generation, index, &adapter);
        sequence_set_adapter(&engine->resources, &answer->stream.sequence, adapter);
        batcher_add(&engine->batcher, &answer->stream);
        answer->adapter_digest = adapter != NULL ? adapter->content.digest : (Digest){0};
    }
    generation->unfinished = count;
    return success();
}

const Digest *generation_adapter_digest(const Generation *generation, size_t index)
{
    return &generation->answers[index].adapter_digest;
}

AnswerUsage generation_usage(const Generation *generation, size_t index)
{
    return generation->answers[index].usage;
}

static void set_paused(Engine *engine, Answer *answer, bool is_paused)
{
    engine->paused_count = is_paused ? engine->paused_count + 1 : engine->paused_count - 1;
    answer->stream.is_paused = is_paused;
}

/* Frees its pages and its adapter, or leaves that to the pass that has a lease on them. */
static void dequeue(Engine *engine, Answer *answer, Finish finish)
{
    if (answer->stream.is_paused) {
        grammar_workers_cancel(engine->grammar_workers, &answer->mask_job);
        set_paused(engine, answer, false);
    }
    batcher_remove(&engine->batcher, &answer->stream);
    answer->usage.finish = finish;
    statistics_count_ending(&engine->statistics, &answer->usage);
}

static void set_undelivered(Engine *engine, Answer *answer, bool is_undelivered)
{
    if (is_undelivered && !answer->is_undelivered) {
        TAILQ_INSERT_TAIL(&engine->undelivered, answer, link);
    } else if (!is_undelivered && answer->is_undelivered) {
        TAILQ_REMOVE(&engine->undelivered, answer, link);
    }
    answer->is_undelivered = is_undelivered;
}

void generation_cancel(Generation *generation)
{
    for (size_t index = 0; index < generation->request.prompt_count; index++) {
        Answer *answer = &generation->answers[index];

        if (answer->stream.state != STREAM_OUTSIDE) {
            dequeue(generation->engine, answer, FINISH_NONE);
        }
        set_undelivered(generation->engine, answer, false);
    }
    generation->unfinished = 0;
}

/* A token that is still undelivered goes out together with the failure. */
static void fail(Engine *engine, Answer *answer, Status status)
{
    answer->stream.failure = status;
    answer->delta.finish = FINISH_ERROR;
    if (answer->stream.state != STREAM_OUTSIDE) {
        dequeue(engine, answer, FINISH_ERROR);
    }
    set_undelivered(engine, answer, true);
}

void generation_fail_all(Engine *engine, Status status)
{
    while (engine->batcher.queue.count > 0) {
        fail(engine, (Answer *)TAILQ_FIRST(&engine->batcher.queue.streams), status);
    }
}

/* Rows with few adjustments come first, then those that have waited longest for their size. */
static size_t rank_of(const Work *work)
{
    const Answer *answer = (const Answer *)work->stream;
    size_t count = answer_adjustment_count(answer);

    return count <= ADJUSTMENTS_PER_ROW ? 0 : 1 + count / (1 + answer->missed_passes);
}

static int compare_ranks(const void *first, const void *second)
{
    return compare_ids(rank_of(first), rank_of(second));
}

static void sort_if_crowded(Engine *engine, size_t work_count)
{
    size_t adjustments = 0;

    for (size_t index = 0; index < work_count; index++) {
        adjustments += answer_adjustment_count((const Answer *)engine->work[index].stream);
    }
    if (adjustments > engine->info.limits.adjustments) {
        qsort(engine->work, work_count, sizeof *engine->work, compare_ranks);
    }
}

static void take_masks(Engine *engine)
{
    grammar_workers_wait_briefly(engine->grammar_workers, engine->pass.seconds);

    for (MaskJob *job = NULL; (job = grammar_workers_take(engine->grammar_workers)) != NULL;) {
        Answer *answer = answer_of_job(job);

        set_paused(engine, answer, false);
        if (failed(job->status)) {
            fail(engine, answer, job->status);
        }
    }
}

bool generation_schedule(Engine *engine)
{
    if (engine->paused_count > 0) {
        take_masks(engine);
    }

    size_t work_count = batcher_schedule(&engine->batcher, system_seconds(), engine->work);

    sort_if_crowded(engine, work_count);
    pass_begin(&engine->pass);

    for (size_t index = 0; index < work_count; index++) {
        const Work *work = &engine->work[index];
        Answer *answer = (Answer *)work->stream;

        if (work->count == 0) {
            fail(engine, answer, work->stream->failure);
            continue;
        }

        /* A row whose adjustments do not fit keeps its place in line, for a later pass. */
        PassRow *row = pass_next_row(&engine->pass);

        answer_describe_row(work, row);
        row->tag = index;
        answer->missed_passes = pass_add_row(&engine->pass) ? 0 : answer->missed_passes + 1;
    }
    speculation_add_drafts(engine);
    return engine_schedule_pass(engine);
}

/* For delta that has a token, or that ends a prompt which asked for none. */
static void count_delta(Statistics *statistics, Answer *answer, double now)
{
    AnswerUsage *usage = &answer->usage;
    double seconds = now - answer->stream.arrival;

    if (usage->prompt_tokens == 0) {
        usage->prompt_tokens = answer->prompt.token_count;
        usage->cached_tokens = answer->stream.cached_tokens;
        usage->first_token_seconds = seconds;
        statistics_count_first_token(statistics, usage);
    } else {
        histogram_add(&statistics->next_token, seconds - usage->last_token_seconds);
    }

    /* The tokens of one pass arrive together. */
    for (size_t index = 1; index < answer->delta.token_count; index++) {
        histogram_add(&statistics->next_token, 0);
    }
    statistics->sampled_tokens += answer->delta.token_count;
    usage->generated_tokens += answer->delta.token_count;
    usage->last_token_seconds = seconds;
}

static void count_draft(Statistics *statistics, const PassRow *row, const Delta *delta)
{
    statistics->drafts++;
    statistics->draft_tokens += row->draft_count;
    statistics->accepted_draft_tokens += delta->token_count - 1;
}

static Status settle_row(Engine *engine, Answer *answer, const PassRow *row, DraftLimits limits)
{
    const Delta *delta = &answer->delta;

    TRY(pass_row_status(&engine->pass, row));
    if (answer->usage.queue_seconds == 0) {
        answer->usage.queue_seconds = engine->pass.launch_time - answer->stream.arrival;
    }

    TRY(row->read_count > 0 ? answer_accept_values(answer, &engine->batcher, &engine->pass, row)
                            : answer_accept(answer, &engine->batcher, &engine->info, row));
    if (row->output_count == 0 && delta->finish == FINISH_NONE) {
        return success();
    }
    if (row->draft_count > 0) {
        count_draft(&engine->statistics, row, delta);
    }
    if (delta->token_count > 0 || delta->finish != FINISH_NONE) {
        count_delta(&engine->statistics, answer, engine->pass.launch_time + engine->pass.seconds);
    }

    if (delta->finish != FINISH_NONE) {
        dequeue(engine, answer, delta->finish);
    } else if (delta->token_count > 0) {
        TRY(answer_prepare_next(answer, &engine->info, limits));
        if (answer_is_constrained(answer)) {
            set_paused(engine, answer, true);
            grammar_workers_submit(engine->grammar_workers, &answer->mask_job);
        }
    }
    set_undelivered(engine, answer, true);
    return success();
}

/* In two steps, because an answer's lists can be found only once the answer has arrived. */
static void prefetch_ahead(const Pass *pass, size_t index)
{
    if (index + 2 * PREFETCH_DISTANCE < pass->row_count) {
        answer_prefetch((const Answer *)pass->rows[index + 2 * PREFETCH_DISTANCE].sequence);
    }
    if (index + PREFETCH_DISTANCE < pass->row_count) {
        const PassRow *row = &pass->rows[index + PREFETCH_DISTANCE];

        __builtin_prefetch(row->outputs);
        answer_prefetch_lists((const Answer *)row->sequence);
    }
}

void generation_settle(Engine *engine)
{
    const Pass *pass = &engine->pass;
    DraftLimits limits = speculation_limits(engine);

    engine_release_pass(engine);
    for (size_t index = 0; index < pass->row_count; index++) {
        const PassRow *row = &pass->rows[index];
        Answer *answer = (Answer *)row->sequence; /* NULL if it has ended since the launch. */
        if (answer == NULL) {
            continue;
        }

        prefetch_ahead(pass, index);
        Status status = settle_row(engine, answer, row, limits);
        if (failed(status)) {
            fail(engine, answer, status);
        }
    }
    if (engine->paused_count > 0) {
        grammar_workers_dispatch(engine->grammar_workers);
    }
}

/* The values leave the answer first, because the listener may destroy it. */
static bool tell_listener(const Generation *generation, Answer *answer, Output *output)
{
    Buffer values = {0};

    if (output->finish == FINISH_LENGTH) {
        values = answer->values;
        answer->values = (Buffer){0};
        output->values = (const float *)values.data;
        output->value_count = values.size / sizeof(float);
    }

    bool goes_on = generation->request.listen(generation->request.context, output);
    buffer_free(&values);
    return goes_on;
}

/*
 * Gives the listener one output of the delta, and says whether another follows. A listener that has
 * heard the last ending may destroy the generation at once.
 */
static bool deliver(Answer *answer, size_t index)
{
    Generation *generation = answer->generation;
    Output output;
    Status status = answer_tell(answer, index, &output);

    if (failed(status)) {
        fail(generation->engine, answer, status);
        output.finish = FINISH_ERROR;
    }
    if (output.finish == FINISH_ERROR) {
        status = answer->stream.failure;
    }
    output.index = (size_t)(answer - generation->answers);
    output.text = output.text.size > 0 ? output.text : text_of("");
    output.status = &status;

    bool is_last = output.finish != FINISH_NONE || index + 1 >= answer->delta.token_count;
    if (is_last) {
        answer->delta = (Delta){0};
        set_undelivered(generation->engine, answer, false);
        generation->unfinished -= output.finish != FINISH_NONE;
    }
    /* An answer that has failed may still have a mask job running. */
    if (output.finish == FINISH_STOP || output.finish == FINISH_LENGTH) {
        answer_free_running_state(answer);
    }

    if (!tell_listener(generation, answer, &output)) {
        generation->was_declined = true;
        generation_cancel(generation);
        return false;
    }
    return !is_last;
}

bool generation_deliver(Engine *engine)
{
    bool has_delta = !TAILQ_EMPTY(&engine->undelivered);

    while (!TAILQ_EMPTY(&engine->undelivered)) {
        Answer *answer = TAILQ_FIRST(&engine->undelivered);
        size_t index = 0;

        while (deliver(answer, index)) {
            index++;
        }
    }
    return has_delta;
}

/* False if nothing could move. */
static bool run_one_pass(Engine *engine)
{
    if (!generation_schedule(engine)) {
        bool has_delta = generation_deliver(engine);

        if (engine->paused_count > 0) {
            grammar_workers_wait_for_any(engine->grammar_workers);
        }
        return has_delta || engine->paused_count > 0;
    }

    pass_launch(&engine->pass);
    generation_deliver(engine);
    pass_collect(&engine->pass);
    generation_settle(engine);
    return true;
}

Status generation_run(Engine *engine, const GenerationRequest *request)
{
    Generation *generation = NULL;

    TRY(generation_create(engine, request, &generation));
    Status status = generation_start(generation);

    while (generation->unfinished > 0 && !failed(status)) {
        if (!run_one_pass(engine)) {
            status = failure(STATUS_RESOURCE_EXHAUSTED,
                             "other sequences hold the KV pages that the prompts need");
        }
    }
    if (generation->was_declined) {
        status = failure(STATUS_CANCELLED, "the callback ended the generation");
    }

    generation_cancel(generation);
    generation_destroy(generation);
    return status;
}
