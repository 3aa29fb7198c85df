/* What the engine's thread must not wait for, counted in passes and not in seconds. */
#include <semaphore.h>
#include <unistd.h>

#include "tests/support/device.h"
#include "tests/support/random_model.h"
#include "tests/support/rig.h"
#include "worker/engine/loop.h"
#include "worker/engine/mailbox.h"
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
    EXPECT_OK(mailbox_create(1, false, loop_courier(loop), (Recipient){block, &gate}, &mailbox));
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
    tcase_add_test(tests, each_product_of_a_pass_counts_as_progress);
}
