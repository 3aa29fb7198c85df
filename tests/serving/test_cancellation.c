/* Long work ends once its caller has gone, and leaves nothing behind. */
#include <pthread.h>
#include <stdlib.h>

#include "common/cancellation.h"
#include "common/system.h"
#include "tests/harness/suite.h"
#include "worker/serving/catalogue/catalogue.h"
#include "worker/serving/catalogue/names.h"

#define MODEL FIXTURES "/llama/model"
#define EXPECT_CANCELLED(expression) EXPECT_FAILURE(expression, STATUS_CANCELLED, "has gone")

static Status say_gone(void *unused)
{
    (void)unused;
    return failure(STATUS_CANCELLED, "the caller has gone");
}

/* The first check that the work makes is then due, and fails. */
static void hang_up(void)
{
    cancellation_set((Cancellation){say_gone});
    while (!failed(cancellation_check())) {
        system_sleep(0.002);
    }
}

static TextFormat *open_format(const char *template)
{
    TextFormat *format = NULL;

    EXPECT_OK(text_format_of_model(MODEL, text_of(template), &format));
    return format;
}

START_TEST(tokenizing)
{
    static const char *const units[] = {"a", "the ", " ", "<s>", "<", "日"};
    TextFormat *format = open_format("");
    Buffer text = {0};
    IdList tokens = {0};

    while (text.size < 200000) {
        EXPECT_OK(buffer_append(&text, units[_i], strlen(units[_i])));
    }
    hang_up();
    EXPECT_CANCELLED(text_format_encode(format, text_of_buffer(&text), false, &tokens));
    ck_assert_uint_lt(tokens.count, 5000);

    buffer_free(&text);
    id_list_free(&tokens);
    text_format_release(format);
}
END_TEST

START_TEST(decoding)
{
    static uint32_t tokens[100000];
    TextFormat *format = open_format("");
    Buffer text = {0};

    hang_up();
    EXPECT_CANCELLED(decode_tokens(text_format_vocabulary(format), tokens, COUNT_OF(tokens),
                                   SPECIAL_KEEP, &text));
    buffer_free(&text);
    text_format_release(format);
}
END_TEST

START_TEST(rendering)
{
    TextFormat *format =
        open_format("{% for a in range(999) %}{% for b in range(999) %}{% endfor %}{% endfor %}");
    Chat chat = {0};
    Buffer text = {0};

    EXPECT_OK(chat_add_message(&chat, text_of("user"), text_of("Hello")));
    hang_up();
    EXPECT_CANCELLED(chat_render(text_format_chat(format), &chat, &text));

    buffer_free(&text);
    chat_free(&chat);
    text_format_release(format);
}
END_TEST

START_TEST(waiting_for_a_name)
{
    Names names;
    Name *name = NULL;
    Name *again = NULL;

    names_init(&names, 0);
    EXPECT_OK(names_claim(&names, "a", &name));
    cancellation_set((Cancellation){say_gone});
    EXPECT_CANCELLED(names_claim(&names, "a", &again));

    names_release(&names, name);
    EXPECT_OK(names_claim(&names, "a", &again));
    names_clear(&names);
}
END_TEST

typedef struct {
    Model model;
    AdapterRoots roots;
    Catalogue *catalogue;
} Shelf;

static void open_shelf(Shelf *shelf)
{
    ModelOptions options = {MODEL, "cpu", 1, {.kv_tokens = 64}};

    EXPECT_OK(model_open(&options, &shelf->model));
    EXPECT_OK(adapter_roots_add(&shelf->roots, FIXTURES "/llama/adapters"));
    EXPECT_OK(catalogue_create(&shelf->model, &shelf->roots, &shelf->catalogue));
}

static void close_shelf(Shelf *shelf)
{
    catalogue_destroy(shelf->catalogue);
    adapter_roots_free(&shelf->roots);
    model_close(&shelf->model);
}

START_TEST(reading_an_adapter_which_the_next_caller_then_gets)
{
    Shelf shelf = {0};
    TextFormat *format = NULL;

    open_shelf(&shelf);
    hang_up();
    for (size_t turn = 0; turn <= MAX_CONCURRENT_LOADS; turn++) {
        EXPECT_CANCELLED(catalogue_find(shelf.catalogue, "a", &format));
    }
    ck_assert_uint_eq(engine_statistics(shelf.model.engine).adapter_failures, 0);

    cancellation_set((Cancellation){0});
    EXPECT_OK(catalogue_find(shelf.catalogue, "a", &format));
    text_format_release(format);
    close_shelf(&shelf);
}
END_TEST

/* A load that keeps its turn, by standing still in its first check. */
typedef struct {
    Catalogue *catalogue;
    pthread_barrier_t *barrier;
    char name[2];
    bool has_stood;
    pthread_t thread;
} SlowLoad;

static Status stand_still(void *argument)
{
    SlowLoad *load = argument;

    if (!load->has_stood) {
        load->has_stood = true;
        pthread_barrier_wait(load->barrier);
        pthread_barrier_wait(load->barrier);
    }
    return say_gone(NULL);
}

static Status load_as(Catalogue *catalogue, const char *name)
{
    LoadRequest request = {name, {.path = FIXTURES "/llama/adapters/a"}};

    return catalogue_load(catalogue, &request, &(AdapterFacts){0});
}

static void *load_slowly(void *argument)
{
    SlowLoad *load = argument;

    cancellation_set((Cancellation){stand_still, load});
    system_sleep(0.05);
    load_as(load->catalogue, load->name);
    return NULL;
}

START_TEST(waiting_for_a_turn_to_load)
{
    Shelf shelf = {0};
    SlowLoad loads[MAX_CONCURRENT_LOADS];
    pthread_barrier_t barrier;

    open_shelf(&shelf);
    pthread_barrier_init(&barrier, NULL, MAX_CONCURRENT_LOADS + 1);
    for (size_t index = 0; index < MAX_CONCURRENT_LOADS; index++) {
        loads[index] = (SlowLoad){shelf.catalogue, &barrier, {(char)('0' + index)}};
        ck_assert_int_eq(pthread_create(&loads[index].thread, NULL, load_slowly, &loads[index]), 0);
    }

    pthread_barrier_wait(&barrier);
    cancellation_set((Cancellation){say_gone});
    EXPECT_CANCELLED(load_as(shelf.catalogue, "last"));
    pthread_barrier_wait(&barrier);

    for (size_t index = 0; index < MAX_CONCURRENT_LOADS; index++) {
        pthread_join(loads[index].thread, NULL);
    }
    pthread_barrier_destroy(&barrier);
    close_shelf(&shelf);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, tokenizing, 0, 6);
    tcase_add_test(tests, decoding);
    tcase_add_test(tests, rendering);
    tcase_add_test(tests, waiting_for_a_name);
    tcase_add_test(tests, reading_an_adapter_which_the_next_caller_then_gets);
    tcase_add_test(tests, waiting_for_a_turn_to_load);
}
