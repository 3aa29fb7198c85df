/*
 * Fails the Nth allocation or read, for every N. Each gives an error, and leaves the pages, the
 * adapter memory and the descriptors as they were. Under ASan, a leak fails too.
 */
#include <dirent.h>

#include "tests/harness/failing.h"
#include "tests/harness/suite.h"
#include "worker/engine/generation/generation.h"
#include "worker/engine/state.h"
#include "worker/engine/step.h"
#include "worker/model/prompts.h"
#include "worker/serving/catalogue/catalogue.h"
#include "worker/serving/catalogue/reloader.h"

static Model model;
static AdapterRoots roots;
static Catalogue *catalogue;
static uint32_t tokens[40];

static void open_model(const char *folder)
{
    ModelOptions options = {folder, "cpu", 1, {.kv_tokens = 256}};

    EXPECT_OK(model_open(&options, &model));
    EXPECT_OK(adapter_roots_add(&roots, FIXTURES));
    EXPECT_OK(catalogue_create(&model, &roots, &catalogue));
}

static void tear_down(void)
{
    catalogue_destroy(catalogue);
    adapter_roots_free(&roots);
    model_close(&model);
}

static size_t count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    size_t count = 0;

    while (folder != NULL && readdir(folder) != NULL) {
        count++;
    }
    ck_assert(folder != NULL && closedir(folder) == 0);
    return count;
}

/* `undo` follows every attempt, and makes no call that could fail. */
static void fail_each_call(Status (*attempt)(void), void (*undo)(void))
{
    const Resources *resources = &model.engine->resources;
    size_t descriptors = count_descriptors();
    size_t adapter_bytes = resources->adapters.memory.used;

    for (size_t number = 1;; number++) {
        fail_call(number);
        Status status = attempt();
        bool was_hit = stop_failing();

        ck_assert_msg(failed(status) == was_hit, "call %zu: '%s'", number, status.message);
        undo();
        ck_assert_uint_eq(page_pool_available(&resources->pages), resources->pages.total);
        ck_assert_uint_eq(resources->adapters.memory.used, adapter_bytes);
        ck_assert_uint_eq(count_descriptors(), descriptors);

        if (!was_hit) {
            ck_assert_uint_gt(number, 5);
            return;
        }
    }
}

static const char *loaded_name;

static Status load(void)
{
    AdapterFacts facts;

    return catalogue_load(catalogue, &(LoadRequest){"new", {loaded_name}, true}, &facts);
}

static void unload(void)
{
    catalogue_unload(catalogue, "new");
}

START_TEST(in_a_load)
{
    static const char *const pairs[][2] = {
        {FIXTURES "/llama/model", "llama/adapters/a"},
        {FIXTURES "/untied/model", "untied/adapters/patterns"},
        {FIXTURES "/untied/model", "untied/adapters/tables-dora"},
        {FIXTURES "/tied/model", "tied/adapters/tokens"},
    };

    open_model(pairs[_i][0]);
    loaded_name = pairs[_i][1];
    fail_each_call(load, unload);
}
END_TEST

static uint64_t open_with_adapter(void)
{
    AdapterFacts facts;

    open_model(FIXTURES "/llama/model");
    EXPECT_OK(catalogue_load(catalogue, &(LoadRequest){"a", {"llama/adapters/a"}, true}, &facts));
    return facts.content.handle;
}

static uint64_t handle;

static Status run_rows(StepRow *rows, size_t count)
{
    TRY(step_run(model.engine, &(Step){"owner", .rows = rows, .row_count = count}));

    for (size_t index = 0; index < count; index++) {
        TRY(rows[index].status);
    }
    return success();
}

static Status prefill_and_rewind(void)
{
    StepRow prefill[] = {{1, handle, 0, tokens, 20}, {2, 0, 0, tokens, 17}};
    StepRow next[] = {
        {1, handle, 5, tokens, 40}, {2, 0, 17, tokens, 1}, {3, handle, 0, tokens, 33}};

    TRY(run_rows(prefill, COUNT_OF(prefill)));
    return run_rows(next, COUNT_OF(next));
}

static void release_all(void)
{
    owners_clear(&model.engine->owners);
}

START_TEST(in_a_step)
{
    handle = open_with_adapter();
    fail_each_call(prefill_and_rewind, release_all);
}
END_TEST

static bool note_failure(void *first_failure, const Output *output)
{
    if (failed(*output->status)) {
        *(Status *)first_failure = *output->status;
    }
    return true;
}

static Status put_file(TextFiles *files, TextFile file, const char *contents)
{
    return text_files_put(files, text_of(text_file_name(file)), text_of(contents));
}

static Status make_format(TextFiles *files, TextFormat **format)
{
    static const char template[] =
        "{% macro first(text, sep=none) %}{{ text.split(sep)[0] }}{% endmacro %}"
        "{% set all = namespace(text='') %}{% for message in messages[::-1] %}"
        "{% set all.text = all.text + first(message.content) | trim %}{% endfor %}"
        "{{ {'text': all.text} | tojson }}<turn>{{ messages[-1].content }}";

    TRY(put_file(files, TEXT_FILE_TEMPLATE, template));
    TRY(put_file(files, TEXT_FILE_TOKENIZER_CONFIG,
                 "{\"eos_token\": \"<done>\", \"extra_special_tokens\": [\"<turn>\"]}"));
    TRY(put_file(files, TEXT_FILE_ADDED_TOKENS, "{\"<turn>\": 0}"));
    TRY(put_file(files, TEXT_FILE_GENERATION_CONFIG, "{\"eos_token_id\": 5}"));
    return text_format_of_adapter(model.format, files, format);
}

static Status run_chat(Chat *chat, TextFormat *format, Prompts *prompts)
{
    Prompt prompt = {.adapter = "a",
                     .penalties.presence = 1,
                     .scores_prompt = true,
                     .stop = {.max_tokens = 30, .min_tokens = 3, .ignores_end_tokens = true}};
    Status answered = success();

    TRY(chat_add_message(chat, text_of("user"), text_of("Hello there")));
    TRY(prompts_create(&model, 1, prompts));
    TRY(prompts_add(prompts, &model, &(PromptInput){&prompt, format, .chat = chat}));
    TRY(prompts_add_stop(prompts, text_of("never")));

    GenerationRequest request = prompts_request(prompts, note_failure, &answered);
    TRY(generation_run(model.engine, &request));
    return answered;
}

static Status chat_once(void)
{
    Chat chat = {.continues_final_message = true};
    TextFiles files = {0};
    TextFormat *format = NULL;
    Prompts prompts = {0};

    Status status = make_format(&files, &format);
    if (!failed(status)) {
        status = run_chat(&chat, format, &prompts);
    }

    prompts_destroy(&prompts);
    text_format_release(format);
    text_files_free(&files);
    chat_free(&chat);
    return status;
}

START_TEST(in_a_chat)
{
    open_with_adapter();
    fail_each_call(chat_once, release_all);
}
END_TEST

/* Jansson's lexer steps back at the end of a number or a word, and at a string's control byte. */
static const char *const long_tokens[] = {
    "{\"a\": [1, 2, 3, 123456789012345]}",
    "{\"a\": [1, 2, 3, truetruetruetruetruetruetruetruetruetrue]}",
    "{\"a\": [1, 2, 3, \"a string that is longer than the buffer\n\"]}",
};

static const char *json_to_parse;

static Status parse_once(void)
{
    json_t *object = NULL;
    Status status = json_parse_object(text_of(json_to_parse), 0, &object);

    json_decref(object);
    return status.code == STATUS_INVALID_ARGUMENT ? success() : status;
}

START_TEST(in_a_long_token_of_json)
{
    open_with_adapter();
    json_to_parse = long_tokens[_i];
    fail_each_call(parse_once, release_all);
}
END_TEST

/*
 * The first template lacks tools and roles. The second takes one call at a time, with a short id.
 * The third refuses what gpt-oss's does.
 */
static const char *const poor_templates[] = {
    "{% for m in messages %}{{ raise_exception('') if (m.role == 'user') != loop.index is odd }}"
    "{{ m.content }};{% endfor %}",
    "{{ xml_tools }}{% for m in messages %}{{ m.content }}{% if m.tool_calls %}<tool_call>"
    "{{ m.tool_calls[0] | tojson }}</tool_call>"
    "{{ raise_exception('') if m.tool_calls[0].id | length != 9 }}{% endif %};{% endfor %}",
    "{% for t in tools or [] %}{{ t.function.name + t.function.description }}{{ t.function.most }}"
    "{% for p in t.function.parameters.properties.values() if p.enum %}{{ '' + p.default }}"
    "{% endfor %}{% endfor %}{% for m in messages if m.role != 'developer' %}<|channel|>"
    "{{ raise_exception('') if m.thinking and m.content }}{{ m.thinking }}{{ m.content }}"
    "{{ m.tool_calls }};{% endfor %}",
};

static TextFormat *poor_format;
static Buffer fitted_text;

static Status read_history(Chat *chat)
{
    static const char body[] =
        "{\"tools\": [{\"function\": {\"name\": \"f\", \"most\": 99999999999999999999,"
        " \"parameters\": {\"properties\": {\"n\": {\"enum\": [1], \"default\": 1}}}}}],"
        " \"documents\": [{}], \"messages\": [{\"role\": \"system\", \"content\": \"S\"},"
        " {\"role\": \"user\", \"content\": \"U\"}, {\"role\": \"assistant\", \"content\": \"T\","
        " \"reasoning_content\": \"R\", \"thinking\": \"R\", \"tool_calls\": ["
        "  {\"id\": \"a\", \"function\": {\"name\": \"f\", \"arguments\": \"{\\\"cut\"}},"
        "  {\"id\": \"b\", \"function\": {\"name\": \"f\"}}]},"
        " {\"role\": \"tool\", \"content\": \"B\", \"tool_call_id\": \"b\"},"
        " {\"role\": \"tool\", \"content\": \"A\"}, {\"role\": \"user\", \"content\": \"U\"}]}";
    json_t *parsed = NULL;

    chat->long_numbers = json_object();
    TRY(chat->long_numbers != NULL ? success() : out_of_memory("a test"));
    TRY(json_parse_request(text_of(body), (JsonProgress){0}, chat->long_numbers, &parsed));

    chat->messages = json_incref(json_field(parsed, "messages"));
    chat->tools = json_incref(json_field(parsed, "tools"));
    chat->documents = json_incref(json_field(parsed, "documents"));
    json_decref(parsed);
    return chat_parse_calls(json_array_get(chat->messages, 2), &(size_t){MAX_EMBEDDED_JSON},
                            chat->long_numbers);
}

static Status fit_once(void)
{
    Chat chat = {0};
    ChatPrompt prompt = {0};
    Status status = read_history(&chat);

    if (!failed(status)) {
        status = chat_prompt_encode(&(ChatRequest){poor_format, &chat}, (TokenLimits){0}, &prompt);
    }
    if (!failed(status)) {
        fitted_text = prompt.text;
        prompt.text = (Buffer){0};
    }
    chat_prompt_free(&prompt);
    chat_free(&chat);
    return status;
}

START_TEST(in_fitting_a_chat_to_its_template)
{
    static const char *const rewritten[] = {"</tool_call>;<tool_response>\nA\n",
                                            "</tool_call>;A;<tool_call>", "R\n\nT"};
    TextFiles files = {0};

    open_with_adapter();
    EXPECT_OK(put_file(&files, TEXT_FILE_TEMPLATE, poor_templates[_i]));
    EXPECT_OK(text_format_of_adapter(model.format, &files, &poor_format));

    fail_each_call(fit_once, release_all);

    /* No failure has left a wrong answer among those that the probe keeps. */
    ck_assert_ptr_nonnull(strstr(fitted_text.data, "99999999999999999999"));
    ck_assert_ptr_nonnull(strstr(fitted_text.data, rewritten[_i]));

    buffer_free(&fitted_text);
    text_format_release(poor_format);
    text_files_free(&files);
}
END_TEST

static Loop *loop;

static Status evict_job(Engine *engine, void *argument)
{
    AdapterVersion *version = NULL;
    (void)argument;

    owners_clear(&engine->owners);
    adapter_registry_find_handle(&engine->resources.adapters, handle, &version);
    residency_remove(&engine->resources.adapters.memory, version);
    return success();
}

/* It leaves the adapter evicted again. */
static Status step_after_eviction(void)
{
    StepRow row = {1, handle, 0, tokens, 3};
    Status status = loop_step(loop, &(Step){"", .rows = &row, .row_count = 1});

    loop_call(loop, evict_job, NULL);
    return failed(status) ? status : row.status;
}

static void do_nothing(void)
{
}

START_TEST(in_a_step_that_waits_for_its_adapter)
{
    Reloader *reloader = NULL;

    handle = open_with_adapter();
    EXPECT_OK(loop_start(model.engine, &(LoopOptions){0}, &loop));
    EXPECT_OK(reloader_start(&model, &roots, loop, &reloader));
    EXPECT_OK(step_after_eviction());

    fail_each_call(step_after_eviction, do_nothing);
    ck_assert_uint_gt(model.engine->statistics.adapter_failures, 5);
    reloader_stop(reloader);
    loop_stop(loop);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_checked_fixture(tests, NULL, tear_down);
    tcase_add_loop_test(tests, in_a_load, 0, 4);
    tcase_add_test(tests, in_a_step);
    tcase_add_test(tests, in_a_chat);
    tcase_add_loop_test(tests, in_a_long_token_of_json, 0, COUNT_OF(long_tokens));
    tcase_add_loop_test(tests, in_fitting_a_chat_to_its_template, 0, COUNT_OF(poor_templates));
    tcase_add_test(tests, in_a_step_that_waits_for_its_adapter);
}
