#include "worker/engine/generation/generation.h"

#include <stdlib.h>

#include "common/cancellation.h"
#include "worker/engine/generation/tracking.h"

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

void generation_cancel(Generation *generation)
{
    for (size_t index = 0; index < generation->request.prompt_count; index++) {
        Answer *answer = &generation->answers[index];

        if (answer->stream.state != STREAM_OUTSIDE) {
            answer_dequeue(generation->engine, answer, FINISH_NONE);
        }
        answer_set_undelivered(generation->engine, answer, false);
    }
    generation->unfinished = 0;
}

void generation_fail_all(Engine *engine, Status status)
{
    while (engine->batcher.queue.count > 0) {
        answer_fail(engine, (Answer *)TAILQ_FIRST(&engine->batcher.queue.streams), status);
    }
}

/* Returns false if no prompt could make progress. */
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
