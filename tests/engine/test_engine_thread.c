/* What the engine's thread must not wait for, counted in passes and not in seconds. */
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include "common/cancellation.h"
#include "tests/harness/device.h"
#include "tests/harness/random_model.h"
#include "tests/harness/rig.h"
#include "worker/engine/generation/mailbox.h"
#include "worker/engine/loop.h"
#include "worker/engine/state.h"

enum {
    VOCAB = 20000,
    ROWS = 8,
    TOKENS = 12,
};

static const uint32_t tokens[] = {5, 6, 7};
static Engine *engine;

static void set_up(void)
{
    ModelConfig config = plain_config(32, 2, 1, 16);

    config.layer_count = 1;
    config.vocab_size = VOCAB;
    ModelData model = random_model(&config, DTYPE_F32);
    EXPECT_OK(rig_open(device_name(), 1, &model,
                       &(EngineOptions){.kv_tokens = 256, .step_rows = ROWS}, &engine));
}

static void tear_down(void)
{
    rig_close(engine);
}

static Prompt plain_prompt(void)
{
    return (Prompt){tokens, COUNT_OF(tokens), "", .stop.max_tokens = TOKENS};
}

static size_t count_passes(void)
{
    return engine_statistics(engine).pass.count;
}

/* The last prompt is the bystander's, and the others are biased towards one token. */
static bool check_turns(void *ending_passes, const Output *output)
{
    ck_assert(output->index == ROWS - 1 || output->sampled->token == 77);
    ((size_t *)ending_passes)[output->index] = count_passes();
    return true;
}

START_TEST(a_row_with_a_penalty_does_not_wait_for_rows_with_many_biases)
{
    TokenBias *biases = test_allocate(VOCAB, sizeof *biases);
    size_t ending_passes[ROWS];
    Prompt *prompts = test_allocate(ROWS, sizeof *prompts);

    for (uint32_t index = 0; index < VOCAB; index++) {
        uint32_t token = VOCAB - 1 - index;
        biases[index] = (TokenBias){token, token == 77 ? 100 : -100};
    }
    for (size_t index = 0; index < ROWS; index++) {
        prompts[index] = plain_prompt();
        prompts[index].penalties = (Penalties){
            .presence = 1, .biases = biases, .bias_count = index < ROWS - 1 ? VOCAB : 0};
    }

    EXPECT_OK(generation_run(engine, &(GenerationRequest){prompts, ROWS, .listen = check_turns,
                                                          .context = ending_passes}));
    ck_assert_uint_eq(ending_passes[ROWS - 1], TOKENS);

    /* Two of the others fit a pass. They take turns, so none ends long before the rest. */
    for (size_t index = 0; index < ROWS - 1; index++) {
        ck_assert_uint_ge(ending_passes[index] + ROWS, count_passes());
    }
    ck_assert_uint_eq(count_passes(), (ROWS - 1) * TOKENS / 2);
}
END_TEST

static Status start_job(Engine *own, void *generation)
{
    (void)own;
    return generation_start(generation);
}

static Status count_answers(Engine *own, void *count)
{
    *(size_t *)count = engine_statistics(own).endings[FINISH_LENGTH];
    return success();
}

static void block(void *gate)
{
    sem_wait(gate);
    sem_post(gate);
}

START_TEST(passes_go_on_while_a_reader_is_being_woken)
{
    Prompt prompt = plain_prompt();
    OutputEvent *event = NULL;
    Generation *generation = NULL;
    Mailbox *mailbox = NULL;
    Loop *loop = NULL;
    size_t answers = 0;
    sem_t gate;

    sem_init(&gate, 0, 0);
    EXPECT_OK(loop_start(engine, &(LoopOptions){0}, &loop));
    EXPECT_OK(
        mailbox_create(1, false, loop_output_thread(loop), (Recipient){block, &gate}, &mailbox));
    EXPECT_OK(generation_create(
        engine, &(GenerationRequest){&prompt, 1, .listen = mailbox_post, .context = mailbox},
        &generation));
    EXPECT_OK(loop_call(loop, start_job, generation));

    while (answers == 0) {
        EXPECT_OK(loop_call(loop, count_answers, &answers));
    }

    /* A job has seen the ending, and by the one after it the ending has been posted too. */
    EXPECT_OK(loop_call(loop, count_answers, &answers));
    EXPECT_OK(mailbox_take(mailbox, 0, &event));
    ck_assert(event->tokens.count == TOKENS && event->finish == FINISH_LENGTH);

    sem_post(&gate);
    mailbox_destroy(mailbox);
    generation_destroy(generation);
    loop_stop(loop);
    sem_destroy(&gate);
}
END_TEST

/* A caller of Step, on a thread of its own. */
typedef struct {
    Loop *loop;
    uint64_t sequence_id;
    bool has_gone;
    atomic_int checks;
    pthread_t thread;
    Status status;
} Stepper;

static Status check_caller(void *context)
{
    Stepper *stepper = context;

    stepper->checks++;
    return stepper->has_gone ? failure(STATUS_CANCELLED, "it has gone") : success();
}

static void *send_step(void *context)
{
    Stepper *stepper = context;
    StepRow row = {stepper->sequence_id, .tokens = tokens, .token_count = COUNT_OF(tokens)};

    cancellation_set((Cancellation){check_caller, stepper});
    stepper->status = loop_step(stepper->loop, &(Step){"", .rows = &row, .row_count = 1});
    return NULL;
}

typedef struct {
    Stepper steppers[4];
    Generation *generation;
    size_t passes_to_token;
    sem_t answered;
} Crowd;

/* This holds the engine's thread until every step is waiting, and has seen whether it is wanted. */
static Status gather_crowd(Engine *own, void *context)
{
    Crowd *crowd = context;
    (void)own;

    for (size_t index = 0; index < COUNT_OF(crowd->steppers); index++) {
        pthread_create(&crowd->steppers[index].thread, NULL, send_step, &crowd->steppers[index]);
    }
    for (size_t index = 0; index < COUNT_OF(crowd->steppers); index++) {
        while (crowd->steppers[index].checks < 2) {
            usleep(1000);
        }
    }
    return generation_start(crowd->generation);
}

static bool note_token(void *context, const Output *output)
{
    Crowd *crowd = context;
    (void)output;

    crowd->passes_to_token = count_passes();
    sem_post(&crowd->answered);
    return true;
}

START_TEST(a_prompt_waits_for_one_step_of_many_and_an_unwanted_step_never_runs)
{
    Prompt prompt = plain_prompt();
    Crowd crowd = {0};
    Loop *loop = NULL;

    prompt.stop.max_tokens = 1;
    sem_init(&crowd.answered, 0, 0);
    EXPECT_OK(loop_start(engine, &(LoopOptions){0}, &loop));
    for (size_t index = 0; index < COUNT_OF(crowd.steppers); index++) {
        crowd.steppers[index] = (Stepper){loop, index, .has_gone = index == 0};
    }
    EXPECT_OK(generation_create(
        engine, &(GenerationRequest){&prompt, 1, .listen = note_token, .context = &crowd},
        &crowd.generation));
    EXPECT_OK(loop_call(loop, gather_crowd, &crowd));

    sem_wait(&crowd.answered);
    for (size_t index = 0; index < COUNT_OF(crowd.steppers); index++) {
        pthread_join(crowd.steppers[index].thread, NULL);
        ck_assert_int_eq(crowd.steppers[index].status.code,
                         index == 0 ? STATUS_CANCELLED : STATUS_OK);
    }
    loop_stop(loop);
    ck_assert_uint_le(crowd.passes_to_token, 2);
    ck_assert_uint_eq(engine_load(engine).step_sequences, COUNT_OF(crowd.steppers) - 1);
    generation_destroy(crowd.generation);
}
END_TEST

static void (*linear_on_device)(Backend *backend, const Linear *linear);
static double seen_progress;
static size_t products;

static void linear_after_progress(Backend *backend, const Linear *linear)
{
    double progress = atomic_load(&engine->last_progress);

    ck_assert(products++ == 0 || progress > seen_progress);
    seen_progress = progress;
    usleep(10);
    linear_on_device(backend, linear);
}

static bool ignore_output(void *context, const Output *output)
{
    (void)context;
    (void)output;
    return true;
}

START_TEST(each_product_of_a_pass_counts_as_progress)
{
    Backend *backend = engine_info(engine)->model.backend;
    Prompt prompt = plain_prompt();

    prompt.stop.max_tokens = 1;
    linear_on_device = backend->linear;
    backend->linear = linear_after_progress;

    EXPECT_OK(generation_run(engine, &(GenerationRequest){&prompt, 1, .listen = ignore_output}));
    ck_assert_uint_eq(products, 5);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, a_row_with_a_penalty_does_not_wait_for_rows_with_many_biases);
    tcase_add_test(tests, passes_go_on_while_a_reader_is_being_woken);
    tcase_add_test(tests, a_prompt_waits_for_one_step_of_many_and_an_unwanted_step_never_runs);
    tcase_add_test(tests, each_product_of_a_pass_counts_as_progress);
}
