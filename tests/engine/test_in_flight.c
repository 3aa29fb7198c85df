/*
 * Cancelling, unloading and draining between a pass's launch and its collection, on the engine's
 * own thread. Other threads free what they own as soon as they may, so a sanitizer sees any kernel
 * that still reads it. A bystander's tokens must be those of an undisturbed run.
 */
#include <pthread.h>
#include <unistd.h>

#include "tests/harness/device.h"
#include "tests/harness/random_model.h"
#include "tests/harness/rig.h"
#include "worker/engine/adapters/engine_adapters.h"
#include "worker/engine/generation/generation.h"
#include "worker/engine/loop.h"
#include "worker/engine/state.h"

enum {
    PROMPT = 20,
    BYSTANDER_TOKENS = 30,
    CONTEXT = 2048,
};

static Engine *engine;
static Loop *loop;
static DigestHex adapter_name;
static uint64_t handle;
static uint32_t tokens[PROMPT];

static void (*launch_on_device)(Backend *backend, const Computation *computation);

/* Most jobs then arrive during a launch. No outcome depends on how long this takes. */
static void launch_slowly(Backend *backend, const Computation *computation)
{
    launch_on_device(backend, computation);
    usleep(2000);
}

static void set_up(void)
{
    ModelConfig config = plain_config(32, 2, 1, 16);

    config.layer_count = 1;
    config.max_context = CONTEXT;
    ModelData model = random_model(&config, DTYPE_F32);
    AdapterData adapter = random_lora(&config, 4);
    EngineOptions options = {.kv_tokens = (size_t)3 * CONTEXT, .step_rows = 4, .step_tokens = 64};

    for (size_t index = 0; index < PROMPT; index++) {
        tokens[index] = (uint32_t)random_below(config.vocab_size);
    }
    EXPECT_OK(rig_open(device_name(), 2, &model, &options, &engine));
    EXPECT_OK(rig_load_adapter(engine, &adapter));
    adapter_name = digest_hex(&adapter.digest);
    handle = adapter_handle(&adapter.digest);

    Backend *backend = engine_info(engine)->model.backend;
    launch_on_device = backend->launch;
    backend->launch = launch_slowly;
    EXPECT_OK(loop_start(engine, &(LoopOptions){0}, &loop));
}

/* Every test unloads the adapter, and ends all that it began. */
static void tear_down(void)
{
    loop_stop(loop);

    EngineLoad load = engine_load(engine);
    ck_assert(engine_is_sound(engine));
    ck_assert_uint_eq(load.free_pages, engine_info(engine)->total_pages);
    ck_assert_uint_eq(load.adapter_bytes, 0);
    rig_close(engine);
}

typedef struct {
    Prompt prompt;
    Generation *generation;

    pthread_mutex_t mutex;
    pthread_cond_t ended;
    IdList tokens;
    Finish finish;
    StatusCode code;
} Request;

static bool listen_to(void *context, const Output *output)
{
    Request *request = context;

    pthread_mutex_lock(&request->mutex);
    bool is_kept =
        output->sampled == NULL || !failed(id_list_push(&request->tokens, output->sampled->token));
    request->finish = output->finish;
    request->code = output->status->code;
    pthread_cond_signal(&request->ended);
    pthread_mutex_unlock(&request->mutex);
    return is_kept;
}

static Status start_job(Engine *own, void *generation)
{
    (void)own;
    return generation_start(generation);
}

/* With penalties, so that each of its rows has adjustments for the sampler to read. */
static Request *start_request(const char *adapter, size_t max_tokens)
{
    Request *request = test_allocate(1, sizeof *request);

    *request = (Request){
        .prompt = {tokens, PROMPT, adapter, .penalties = {0.5F, 0.5F, 1.5F},
                   .stop.max_tokens = max_tokens},
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .ended = PTHREAD_COND_INITIALIZER,
    };
    EXPECT_OK(generation_create(
        engine, &(GenerationRequest){&request->prompt, 1, .listen = listen_to, .context = request},
        &request->generation));
    EXPECT_OK(loop_call(loop, start_job, request->generation));
    return request;
}

static void wait_for_end(Request *request)
{
    pthread_mutex_lock(&request->mutex);
    while (request->finish == FINISH_NONE) {
        pthread_cond_wait(&request->ended, &request->mutex);
    }
    pthread_mutex_unlock(&request->mutex);
    generation_destroy(request->generation);
}

static void expect_undisturbed(Request *request, Request *alone)
{
    wait_for_end(request);
    ck_assert(request->finish == FINISH_LENGTH && request->tokens.count == BYSTANDER_TOKENS);
    ck_assert_mem_eq(request->tokens.items, alone->tokens.items,
                     BYSTANDER_TOKENS * sizeof(uint32_t));
    id_list_free(&request->tokens);
    id_list_free(&alone->tokens);
}

static Request *run_alone(const char *adapter)
{
    Request *request = start_request(adapter, BYSTANDER_TOKENS);

    wait_for_end(request);
    return request;
}

typedef struct {
    void (*act)(void *argument);
    void *argument;
    bool has_acted;
    EngineLoad before;
    EngineLoad after;
} Disturbance;

static bool adapter_is_in_flight(void)
{
    const Pass *pass = &engine->pass;

    return pass->state == PASS_IN_FLIGHT && pass->plan.tokens.segment_count > 0;
}

static Status disturb_job(Engine *own, void *argument)
{
    Disturbance *disturbance = argument;

    if (!adapter_is_in_flight()) {
        return success();
    }

    disturbance->before = engine_load(own);
    disturbance->act(disturbance->argument);
    Status unloaded = engine_unbind_adapter(own, adapter_name.text);
    disturbance->after = engine_load(own);
    disturbance->has_acted = engine_is_sound(own);
    return unloaded;
}

/* Acts and unloads the adapter while a pass with that adapter is in flight. */
static Disturbance disturb(void (*act)(void *argument), void *argument)
{
    Disturbance disturbance = {act, argument};

    while (!disturbance.has_acted) {
        EXPECT_OK(loop_call(loop, disturb_job, &disturbance));
    }

    ck_assert_uint_eq(disturbance.after.adapter_names, 0);
    ck_assert_uint_gt(disturbance.after.adapter_bytes, 0);
    return disturbance;
}

static void cancel(void *generation)
{
    generation_cancel(generation);
}

START_TEST(a_cancelled_row_keeps_its_pages_and_adapter_until_it_is_collected)
{
    Request *alone = run_alone("");
    Request *endless = start_request(adapter_name.text, 0);
    Request *bystander = start_request("", BYSTANDER_TOKENS);
    Disturbance cancelled = disturb(cancel, endless->generation);

    generation_destroy(endless->generation);
    id_list_free(&endless->tokens);
    ck_assert_uint_eq(cancelled.after.free_pages, cancelled.before.free_pages);
    ck_assert(endless->finish == FINISH_NONE);
    expect_undisturbed(bystander, alone);
}
END_TEST

static Status cancel_job(Engine *own, void *generation)
{
    (void)own;
    generation_cancel(generation);
    return success();
}

static void start_draining(void *argument)
{
    (void)argument;
    engine_set_draining(engine, true);
}

START_TEST(an_answer_goes_on_through_an_unload_and_the_start_of_a_drain)
{
    Request *alone = run_alone(adapter_name.text);
    Request *endless = start_request(adapter_name.text, 0);
    Request *request = start_request(adapter_name.text, BYSTANDER_TOKENS);

    disturb(start_draining, NULL);
    expect_undisturbed(request, alone);

    EXPECT_OK(loop_call(loop, cancel_job, endless->generation));
    generation_destroy(endless->generation);
    id_list_free(&endless->tokens);
}
END_TEST

static void time_out(void *argument)
{
    start_draining(argument);
    step_release_all(engine);
    generation_fail_all(engine, failure(STATUS_UNAVAILABLE, "timed out"));
}

START_TEST(a_drain_that_times_out_ends_the_answers_in_flight)
{
    Request *requests[] = {start_request("", 0), start_request(adapter_name.text, 0)};
    Disturbance drained = disturb(time_out, NULL);

    ck_assert_uint_eq(drained.after.free_pages, drained.before.free_pages);
    for (size_t index = 0; index < COUNT_OF(requests); index++) {
        wait_for_end(requests[index]);
        ck_assert(requests[index]->finish == FINISH_ERROR &&
                  requests[index]->code == STATUS_UNAVAILABLE);
        id_list_free(&requests[index]->tokens);
    }
}
END_TEST

/* Repeats the step until its first row fails. */
static void *keep_stepping(void *argument)
{
    Step *step = argument;

    while (!failed(loop_step(loop, step)) && !failed(step->rows[0].status)) {
    }
    return NULL;
}

/* With a pass for each adapter, the second row has been admitted and has not yet run. */
START_TEST(a_drain_that_times_out_fails_the_rows_of_a_step)
{
    StepRow *rows = test_allocate(2, sizeof *rows);
    Step step = {"", .rows = rows, .row_count = 2, .sequential = _i == 1};
    pthread_t stepper;

    rows[0] = (StepRow){1, handle, 0, tokens, PROMPT, .output_count = 3};
    rows[1] = (StepRow){2, 0, 0, tokens, PROMPT};
    ck_assert_int_eq(pthread_create(&stepper, NULL, keep_stepping, &step), 0);
    Disturbance drained = disturb(time_out, NULL);
    pthread_join(stepper, NULL);

    ck_assert_uint_lt(drained.after.free_pages, engine_info(engine)->total_pages);
    for (size_t index = 0; index < step.row_count; index++) {
        EXPECT_FAILURE(rows[index].status, STATUS_UNAVAILABLE, "during the step");
        ck_assert_uint_eq(rows[index].length, 0);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_cancelled_row_keeps_its_pages_and_adapter_until_it_is_collected);
    tcase_add_test(tests, an_answer_goes_on_through_an_unload_and_the_start_of_a_drain);
    tcase_add_test(tests, a_drain_that_times_out_ends_the_answers_in_flight);
    tcase_add_loop_test(tests, a_drain_that_times_out_fails_the_rows_of_a_step, 0, 2);
}
