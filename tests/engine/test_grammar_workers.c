/* A matcher that takes long holds up its own answer, and no other. */
#include <semaphore.h>
#include <stdlib.h>

#include "tests/harness/random_model.h"
#include "tests/harness/rig.h"
#include "tests/harness/suite.h"
#include "worker/engine/generation/generation.h"
#include "worker/engine/loop.h"

enum {
    VOCAB = 64,
    TOKENS = 20,
};

/* It allows only the token after the last. With a gate, each mask waits to be let through. */
typedef struct {
    Constraint table;
    sem_t *gate;
    sem_t *arrived;
} Counting;

typedef struct {
    Matcher table;
    const Counting *constraint;
    uint32_t next;
} CountingMatcher;

static Status accept_token(Matcher *table, uint32_t token)
{
    CountingMatcher *matcher = (CountingMatcher *)table;

    if (matcher->constraint->gate != NULL) {
        sem_post(matcher->constraint->arrived);
        sem_wait(matcher->constraint->gate);
    }
    matcher->next = token + 1;
    return success();
}

static Status fill_mask(Matcher *table, uint32_t *mask, bool *is_complete)
{
    mask[0] = 1U << ((CountingMatcher *)table)->next;
    mask[1] = 0;
    *is_complete = false;
    return success();
}

static void destroy_matcher(Matcher *matcher)
{
    free(matcher);
}

static Status start_matcher(const Constraint *table, Matcher **started)
{
    CountingMatcher *matcher = malloc(sizeof *matcher);

    *matcher = (CountingMatcher){{accept_token, .fill_mask = fill_mask, destroy_matcher},
                                 (const Counting *)table};
    *started = &matcher->table;
    return success();
}

typedef struct {
    Counting constraint;
    Prompt prompt;
    Generation *generation;
    size_t count;
    sem_t ended;
} Client;

static Engine *engine;
static Loop *loop;
static sem_t gate;
static sem_t arrived;

static void set_up(void)
{
    ModelConfig config = plain_config(32, 2, 1, 16);

    config.layer_count = 1;
    config.vocab_size = VOCAB;
    ModelData model = random_model(&config, DTYPE_F32);
    EXPECT_OK(rig_open("cpu", 1, &model, &(EngineOptions){.kv_tokens = 256}, &engine));
    EXPECT_OK(loop_start(engine, &(LoopOptions){0}, &loop));
    sem_init(&gate, 0, 0);
    sem_init(&arrived, 0, 0);
}

static void tear_down(void)
{
    loop_stop(loop);
    rig_close(engine);
}

static bool hear(void *context, const Output *output)
{
    Client *client = context;

    ck_assert_uint_eq(output->sampled->token, client->count++);
    if (output->finish != FINISH_NONE) {
        sem_post(&client->ended);
    }
    return true;
}

static Status start_job(Engine *unused, void *generation)
{
    (void)unused;
    return generation_start(generation);
}

static Status cancel_job(Engine *unused, void *generation)
{
    (void)unused;
    generation_cancel(generation);
    return success();
}

static Client *start_client(bool is_gated)
{
    static const uint32_t tokens[] = {5, 6, 7};
    Client *client = test_allocate(1, sizeof *client);

    client->constraint = (Counting){{start_matcher}, is_gated ? &gate : NULL, &arrived};
    client->prompt = (Prompt){tokens, COUNT_OF(tokens), "", .stop.max_tokens = TOKENS,
                              .constraint = &client->constraint.table};
    sem_init(&client->ended, 0, 0);

    GenerationRequest request = {&client->prompt, 1, .listen = hear, .context = client};
    EXPECT_OK(generation_create(engine, &request, &client->generation));
    EXPECT_OK(loop_call(loop, start_job, client->generation));
    return client;
}

static void finish_client(Client *client)
{
    sem_wait(&client->ended);
    ck_assert_uint_eq(client->count, TOKENS);
    generation_destroy(client->generation);
}

START_TEST(another_answer_ends_while_one_mask_is_stuck)
{
    Client *stuck = start_client(true);

    sem_wait(&arrived);
    finish_client(start_client(false));

    /* The engine's thread may be asleep by now, and a late mask must wake it. */
    for (size_t token = 1; token < TOKENS; token++) {
        sem_post(&gate);
    }
    finish_client(stuck);
}
END_TEST

START_TEST(cancelling_does_not_wait_for_a_mask_that_is_running)
{
    Client *stuck = start_client(true);

    sem_wait(&arrived);
    EXPECT_OK(loop_call(loop, cancel_job, stuck->generation));
    finish_client(start_client(false));

    sem_post(&gate);
    generation_destroy(stuck->generation);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, another_answer_ends_while_one_mask_is_stuck);
    tcase_add_test(tests, cancelling_does_not_wait_for_a_mask_that_is_running);
}
