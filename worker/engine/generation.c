#include "worker/engine/generation.h"

#include <stdlib.h>

#include "common/system.h"
#include "worker/engine/answer.h"

struct Generation {
    Engine *engine;
    GenerationRequest request;
    size_t unfinished;
    bool was_declined;
    Answer answers[];
};

static Status add_answer(Generation *generation, size_t index)
{
    const GenerationRequest *request = &generation->request;
    const Prompt *prompt = &request->prompts[index];
    Answer *answer = &generation->answers[index];

    TRY(prompt_check(generation->engine, prompt, request->vocabulary != NULL));
    answer->generation = generation;
    answer->stream.place = batcher_place(request->arrival, prompt->priority);
    return answer_start(answer, prompt, request->vocabulary);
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

    for (size_t index = 0; index < request->prompt_count; index++) {
        Status status = add_answer(generation, index);
        if (failed(status)) {
            generation_destroy(generation);
            return status_of_prompt(index, status);
        }
    }
    *created = generation;
    return success();
}

void generation_destroy(Generation *generation)
{
    for (size_t index = 0; generation != NULL && index < generation->request.prompt_count;
         index++) {
        answer_free(&generation->answers[index]);
    }
    free(generation);
}

static Status find_adapter(const Generation *generation, size_t index, AdapterVersion **adapter)
{
    return status_of_prompt(
        index, adapter_registry_find_name(&generation->engine->resources.adapters,
                                          generation->request.prompts[index].adapter, adapter));
}

Status generation_start(Generation *generation)
{
    Engine *engine = generation->engine;
    size_t count = generation->request.prompt_count;
    AdapterVersion *adapter = NULL;

    TRY(engine_check_admission(engine));
    for (size_t index = 0; index < count; index++) {
        TRY(find_adapter(generation, index, &adapter));
    }
    if (count > engine->max_prompts - engine->batcher.count) {
        return failure(STATUS_RESOURCE_EXHAUSTED,
                       "the queue is full: it holds %zu prompts of at most %zu, and %zu more came",
                       engine->batcher.count, engine->max_prompts, count);
    }

    for (size_t index = 0; index < count; index++) {
        Answer *answer = &generation->answers[index];

        find_adapter(generation, index, &adapter);
        sequence_set_adapter(&engine->resources, &answer->stream.sequence, adapter);
        batcher_add(&engine->batcher, &answer->stream);
        answer->is_queued = true;
    }
    generation->unfinished = count;
    return success();
}

static void dequeue(Answer *answer, Finish finish)
{
    Engine *engine = answer->generation->engine;

    batcher_remove(&engine->batcher, &answer->stream);
    engine->statistics.endings[finish]++;
    answer->generation->unfinished--;
    answer->is_queued = false;
}

void generation_cancel(Generation *generation)
{
    for (size_t index = 0; index < generation->request.prompt_count; index++) {
        if (generation->answers[index].is_queued) {
            dequeue(&generation->answers[index], FINISH_NONE);
        }
    }
}

static void count_token(Answer *answer, bool is_last)
{
    Statistics *statistics = &answer->generation->engine->statistics;
    double arrival = answer->generation->request.arrival;
    double now = system_seconds();

    if (answer->last_token_time == 0) {
        statistics->prompt_tokens += answer->prompt->token_count;
        statistics->cached_tokens += answer->stream.cached_tokens;
        histogram_add(&statistics->first_token, now - arrival);
    } else {
        histogram_add(&statistics->next_token, now - answer->last_token_time);
    }
    if (is_last) {
        histogram_add(&statistics->whole_answer, now - arrival);
    }
    answer->last_token_time = now;
}

/* A listener that has heard the last finish may destroy the generation at once. */
static void report(Answer *answer, const Sampled *sampled, Status status)
{
    Generation *generation = answer->generation;
    Output output = {
        .index = (size_t)(answer - generation->answers),
        .text = text_of(""),
        .finish = FINISH_ERROR,
        .cached_tokens = answer->stream.cached_tokens,
        .status = &status,
    };

    if (!failed(status)) {
        status = answer_accept(answer, generation->engine, sampled, &output);
    }
    if (!failed(status)) {
        count_token(answer, output.finish != FINISH_NONE);
    }
    if (output.finish != FINISH_NONE) {
        dequeue(answer, output.finish);
    }

    if (!generation->request.listen(generation->request.context, &output)) {
        generation->was_declined = true;
        generation_cancel(generation);
    }
}

void generation_fail_all(Engine *engine, Status status)
{
    while (engine->batcher.count > 0) {
        report((Answer *)TAILQ_FIRST(&engine->batcher.streams), NULL, status);
    }
}

/* Reports the streams that have failed. A row whose adjustments do not fit waits for a later pass.
 */
static size_t gather_rows(Engine *engine, size_t work_count)
{
    size_t adjustments_left = engine->limits.adjustments;
    size_t count = 0;

    for (const Work *work = engine->work; work < engine->work + work_count; work++) {
        Answer *answer = (Answer *)work->stream;
        if (work->count == 0 && answer->is_queued) {
            report(answer, NULL, answer->stream.failure);
        }
    }

    for (size_t index = 0; index < work_count; index++) {
        Answer *answer = (Answer *)engine->work[index].stream;
        if (engine->work[index].count == 0 || !answer->is_queued) {
            continue;
        }

        PassRow row = answer_row(answer, engine->work[index].count);
        if (row.sampler.adjustment_count <= adjustments_left) {
            adjustments_left -= row.sampler.adjustment_count;
            row.tag = index;
            engine->rows[count++] = row;
        }
    }
    return count;
}

bool generation_advance(Engine *engine)
{
    size_t work_count = batcher_next(&engine->batcher, engine->work);
    size_t count = gather_rows(engine, work_count);
    Status pass = count > 0 ? engine_run_pass(engine, engine->rows, count) : success();

    for (const PassRow *row = engine->rows; row < engine->rows + count; row++) {
        Answer *answer = (Answer *)engine->work[row->tag].stream;
        Status status = engine_row_status(engine, row, pass);

        if (answer->is_queued && !failed(status)) {
            sequence_advance(&engine->resources, row->sequence, row->token_count);
        }
        if (answer->is_queued && (row->wants_output || failed(status))) {
            report(answer, &row->sampled, status);
        }
    }
    return work_count > 0;
}

Status generation_run(Engine *engine, const GenerationRequest *request)
{
    Generation *generation = NULL;

    TRY(generation_create(engine, request, &generation));
    Status status = generation_start(generation);

    while (generation->unfinished > 0 && !failed(status)) {
        if (!generation_advance(engine)) {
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
