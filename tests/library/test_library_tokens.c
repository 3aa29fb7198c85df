/* An adapter's own tokens, its invocation and the stop rules, through libpolylora. */
#include <ftw.h>
#include <polylora.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "loader/files/file.h"
#include "tests/harness/suite.h"

#define EXPECT_FINE(expression) ck_assert_str_eq(message_of(expression), "")

enum {
    TURN = 326, /* The first row that the model's tokenizer leaves spare. */
    DONE,
};

static pl_model *model;
static pl_adapter *adapter;

static const char *message_of(pl_status status)
{
    static pl_status kept;

    kept = status;
    return kept.message;
}

static void link_file(const char *folder, const char *name)
{
    Path from;
    Path to;

    EXPECT_OK(path_join(FIXTURES "/llama/adapters/a", name, &from));
    EXPECT_OK(path_join(folder, name, &to));
    ck_assert_int_eq(symlink(from.text, to.text), 0);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place)
{
    (void)facts;
    (void)kind;
    (void)place;
    return remove(path);
}

static void write_file(const char *folder, const char *name, const char *text)
{
    Path path;

    EXPECT_OK(path_join(folder, name, &path));
    FILE *file = fopen(path.text, "w");
    ck_assert(file != NULL && fputs(text, file) >= 0 && fclose(file) == 0);
}

/* The fixture's adapter "a", with one file added or replaced. */
static pl_adapter *load_with_file(const char *name, const char *text)
{
    char folder[] = "/tmp/polylora-XXXXXX";
    pl_adapter *loaded = NULL;

    ck_assert_ptr_nonnull(mkdtemp(folder));
    write_file(folder, name, text);
    link_file(folder, "adapter_model.safetensors");
    if (strcmp(name, "adapter_config.json") != 0) {
        link_file(folder, "adapter_config.json");
    }

    EXPECT_FINE(pl_adapter_load(model, folder, NULL, &loaded));
    ck_assert_int_eq(nftw(folder, remove_entry, 1, FTW_DEPTH | FTW_PHYS), 0);
    return loaded;
}

static void set_up(void)
{
    pl_model_options options = {sizeof options, "cpu", 1, .kv_tokens = 256};

    EXPECT_FINE(pl_model_load(FIXTURES "/llama/model", &options, &model));
    adapter = load_with_file("added_tokens.json", "{\"<turn>\": 326, \"<done>\": 327}");
}

static void tear_down(void)
{
    pl_model_free(model);
}

START_TEST(text_goes_through_the_adapters_tokens)
{
    uint32_t tokens[16];
    char text[16];
    size_t count = 0;
    size_t size = 0;

    EXPECT_FINE(pl_tokenize_with_adapter(model, adapter, "<turn>", 6, false, tokens, 16, &count));
    ck_assert(count == 1 && tokens[0] == TURN);

    EXPECT_FINE(pl_detokenize_with_adapter(model, adapter, tokens, 1, text, sizeof text, &size));
    ck_assert(text_equals((Text){text, size}, text_of("<turn>")));
    EXPECT_FINE(pl_detokenize(model, tokens, 1, text, sizeof text, &size));
    ck_assert_uint_eq(size, 0);
}
END_TEST

/* The request must keep the adapter's tokens, though the host lets go of the adapter. */
static bool collect_and_free(void *text, const pl_output *output)
{
    pl_adapter_free(adapter);
    adapter = NULL;
    return !failed(buffer_append(text, output->text, output->text_size));
}

START_TEST(an_answer_follows_its_stop_rules)
{
    uint32_t long_prompt[300] = {0};
    Buffer text = {0};
    pl_prompt prompt = {
        .size = sizeof prompt,
        .tokens = long_prompt,
        .token_count = COUNT_OF(long_prompt),
        .truncate_prompt_tokens = 4,
        .allowed_tokens = (uint32_t[]){TURN, DONE},
        .allowed_token_count = 2,
        .stop_tokens = (uint32_t[]){DONE},
        .stop_token_count = 1,
        .min_tokens = 2,
        .include_stop = true,
        .temperature = 100,
        .use_seed = true,
    };

    EXPECT_FINE(pl_generate_with_adapters(model, &prompt, &(pl_adapter *){adapter}, 1,
                                          collect_and_free, &text));
    ck_assert(starts_with(text.data, "<turn><turn>") && ends_with(text.data, "<turn><done>"));
    buffer_free(&text);
}
END_TEST

START_TEST(an_activated_adapter_applies_from_its_invocation)
{
    static const uint32_t tokens[] = {5, 7, 8, 6, 7, 8, 9};
    pl_adapter *adapters[2] = {load_with_file(
        "adapter_config.json", "{\"peft_type\": \"LORA\", \"target_modules\": \"all-linear\", "
                               "\"alora_invocation_tokens\": [7, 8]}")};
    float logprobs[2][6];
    pl_row rows[2];

    for (size_t row = 0; row < 2; row++) {
        rows[row] = (pl_row){sizeof(pl_row),
                             row,
                             0,
                             tokens,
                             7,
                             .output_count = 7,
                             .next_logprobs = logprobs[row],
                             .has_activation = true,
                             .activation = pl_adapter_activation(adapters[row], tokens, 7)};
    }
    ck_assert(rows[0].activation == 4 && rows[1].activation == 0);
    ck_assert_uint_eq(pl_adapter_activation(adapters[0], tokens, 2), UINT32_MAX);

    EXPECT_FINE(pl_forward_with_adapters(model, rows, adapters, 2, NULL, NULL));
    for (size_t position = 0; position < 6; position++) {
        ck_assert((logprobs[0][position] == logprobs[1][position]) == (position < 4));
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, set_up, tear_down);
    tcase_add_test(tests, text_goes_through_the_adapters_tokens);
    tcase_add_test(tests, an_answer_follows_its_stop_rules);
    tcase_add_test(tests, an_activated_adapter_applies_from_its_invocation);
}
