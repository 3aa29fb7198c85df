/* Input: the body of a request. It is read as that of every route that takes prompts or tokens. */
#include "tests/fuzz/fuzz.h"
#include "worker/http/anthropic/anthropic.h"
#include "worker/http/completion.h"
#include "worker/http/pooling/pooling_call.h"
#include "worker/http/server/meter.h"
#include "worker/http/tokenizer_routes.h"

static Model model;

static void open_model(void)
{
    static const char template[] =
        "{% for message in messages %}{{ message.role }}: {{ message.content }}{% endfor %}"
        "{% if add_generation_prompt %}{{ mood }}{% endif %}";
    ModelOptions options = {FIXTURES "/llama/model", "cpu", 1, {.kv_tokens = 64, .prompts = 16}};

    options.chat_template = text_of(template);
    demand(succeeded(model_open(&options, &model)));
}

/* A failure must also make an error that can be sent. */
static bool is_accepted(Status status)
{
    Buffer response = {0};

    if (succeeded(status)) {
        return true;
    }
    demand(http_code_of(status) / 100 == 4 &&
           succeeded(append_json(&response, error_object(http_code_of(status), status))));
    buffer_free(&response);
    return false;
}

static bool stop_at_once(void *context, const Output *output)
{
    (void)context;
    (void)output;
    return false;
}

/* What the readers let through, the engine must take. One pass shows that it can run it. */
static void complete(const Dialect *dialect, json_t *body)
{
    Parameters parameters = {0};
    Prompts prompts = {0};

    if (is_accepted(dialect->read_parameters(body, &parameters))) {
        parameters.common.adapter = "";

        if (is_accepted(dialect->read_prompts(body, &parameters, &model, model.format, &prompts))) {
            GenerationRequest request = prompts_request(&prompts, stop_at_once, NULL);
            demand(generation_run(model.engine, &request).code == STATUS_CANCELLED);
        }
    }
    prompts_destroy(&prompts);
    parameters_free(&parameters);
}

/* A reranker is read twice: as one that answers yes or no, and as one with a score head. */
static void pool(const PoolingDialect *dialect, size_t label_count, HttpRequest *request,
                 json_t *body)
{
    PoolingCall call = {dialect, request, body};
    PoolingModel pooling_model = {&model, model.format, label_count};
    Prompts prompts = {0};

    if (is_accepted(pooling_call_read(&call))) {
        call.pooling.settings.adapter = "";

        Status status = pooling_read_inputs(&call.pooling, &pooling_model, &prompts);
        if (is_accepted(status) && label_count == 0) {
            GenerationRequest run = prompts_request(&prompts, stop_at_once, NULL);
            demand(generation_run(model.engine, &run).code == STATUS_CANCELLED);
        }
    }
    prompts_destroy(&prompts);
}

static void check_answer(Status status, json_t **response)
{
    demand(!is_accepted(meter_stop(status)) || json_is_object(*response));
    json_decref(*response);
    *response = NULL;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Budgets budgets = {.request_bytes = {SIZE_MAX}};
    Serving serving = {.budgets = &budgets, .model = &model, .model_name = "base"};
    HttpRequest request = {&serving, .bill = {&budgets.request_bytes}};
    json_t *body = NULL;
    json_t *response = NULL;

    if (model.engine == NULL) {
        open_model();
    }
    memory_account_open(&request.memory, &request.bill, 0, STATUS_INVALID_ARGUMENT);
    demand(succeeded(buffer_append(&request.body, data, size)));

    if (is_accepted(read_json_body(&request, &body))) {
        /* These come first, since a chat rewrites the body's messages. */
        check_answer(anthropic_answer_count(&request, model.format, body, &response), &response);
        complete(&anthropic_dialect, body);
        complete(&text_dialect, body);
        complete(&chat_dialect, body);
        complete(&responses_dialect, body);
        pool(&embeddings_dialect, 0, &request, body);
        pool(&classify_dialect, 3, &request, body);
        pool(&rerank_dialect, 0, &request, body);
        pool(&rerank_dialect, 1, &request, body);
        check_answer(tokenizer_answer_tokenize(&request, model.format, body, &response), &response);
        check_answer(tokenizer_answer_detokenize(&request, model.format, body, &response),
                     &response);
    }
    json_decref(body);
    json_decref(request.long_numbers);
    buffer_free(&request.body);
    memory_account_close(&request.memory);
    return 0;
}
