#include "worker/serving/pooling/inputs.h"

#include "worker/serving/pooling/embedding_text.h"
#include "worker/serving/pooling/rerank_prompt.h"

/* What all the inputs of one request share. */
typedef struct {
    const PoolingRequest *request;
    const PoolingModel *model;
    Readout readout;
    EmbeddingText text; /* A text to classify is one without a prompt. */
    RerankPrompt rerank;

    size_t folder_limit; /* The folder's max_seq_length, or SIZE_MAX. */
    TokenLimits limits;
    Truncation truncation;
    Surround surround; /* It is found only if a text or a document needs it. */
} Reader;

static Status choose_embedding(Reader *reader)
{
    const EmbeddingSettings *settings = text_format_embedding(reader->model->format);

    TRY(reader->model->base->embedding_fault);
    TRY(settings->fault);
    reader->readout = (Readout){OUTPUT_HIDDEN, {settings->pooling}};
    reader->folder_limit = settings->max_tokens > 0 ? settings->max_tokens : SIZE_MAX;
    return embedding_text_choose(settings, &reader->request->embed, &reader->text);
}

static Status choose_task(Reader *reader)
{
    switch (reader->request->task) {
    case TASK_EMBED:
        return choose_embedding(reader);
    case TASK_CLASSIFY:
        reader->readout.kind = OUTPUT_SCORES;
        return success();
    default:
        return rerank_prompt_choose(reader->request, reader->model->format,
                                    reader->model->label_count, &reader->rerank, &reader->readout);
    }
}

static bool may_cut(const Reader *reader)
{
    return reader->truncation.most_tokens < SIZE_MAX || reader->truncation.most_content < SIZE_MAX;
}

static void choose_limits(Reader *reader)
{
    const PoolingRequest *request = reader->request;
    const EngineInfo *info = engine_info(reader->model->base->engine);
    size_t most = request->truncation == TRUNCATE_TO_FIT
                      ? smaller(info->limits.context, reader->folder_limit)
                      : request->truncation;
    size_t per_document = request->rerank.max_tokens_per_doc;

    reader->truncation =
        (Truncation){most > 0 ? most : SIZE_MAX, per_document > 0 ? per_document : SIZE_MAX,
                     request->truncates_left};
    reader->limits.most = may_cut(reader) ? 0 : info->max_context + COUNTED_PAST_CONTEXT;
}

static Status find_surround(Reader *reader)
{
    if (reader->request->task == TASK_RERANK) {
        return rerank_prompt_surround(&reader->rerank, !reader->request->omits_special_tokens,
                                      reader->limits, &reader->surround);
    }
    return may_cut(reader) && text_format_vocabulary(reader->model->format) != NULL
               ? surround_find(embedding_text_encode, &reader->text, reader->limits,
                               &reader->surround)
               : success();
}

static Status encode_chat(const Reader *reader, const Chat *chat, IdList *tokens)
{
    ChatRequest request = {reader->model->format, chat, reader->model->base->rulebook.call_format,
                           .forbids_calls = true};

    return chat_prompt_tokens(&request, reader->limits, tokens);
}

/* Fills in `input->tokens`, unless the caller has sent tokens. */
static Status encode(const Reader *reader, PoolingInput *input)
{
    if (reader->request->task == TASK_RERANK) {
        return rerank_prompt_encode(&reader->rerank, &reader->surround, input->text, reader->limits,
                                    &input->tokens);
    }
    if (input->kind == INPUT_TEXT) {
        return embedding_text_encode(&reader->text, input->text, reader->limits, &input->tokens);
    }
    if (reader->request->embed.prompt_name.size > 0) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "'prompt_name' applies to a text, and not to token ids or a chat");
    }
    return input->kind == INPUT_CHAT ? encode_chat(reader, &input->chat, &input->tokens)
                                     : success();
}

static Status too_long(const char *what, size_t count, size_t limit, const char *limit_name)
{
    return prompt_too_long(STATUS_OUT_OF_RANGE,
                           "it has %s%zu tokens, and the model's %s is %zu; to have it cut, set "
                           "'truncate_prompt_tokens' to -1",
                           what, count, limit_name, limit);
}

/* Says more clearly why the tokenizer has stopped at the reader's limit. */
static Status explain_limit(const Reader *reader, Status status)
{
    size_t context = engine_info(reader->model->base->engine)->max_context;

    return status.code == STATUS_OUT_OF_RANGE
               ? too_long("more than ", reader->limits.most, context, "context")
               : status;
}

static Status check_length(const Reader *reader, size_t count)
{
    size_t context = engine_info(reader->model->base->engine)->max_context;
    size_t limit = smaller(context, reader->folder_limit);

    return count > limit
               ? too_long("", count, limit, limit < context ? "max_seq_length" : "context")
               : success();
}

static Status add_input(const Reader *reader, size_t index, PoolingInput *input, Prompts *prompts)
{
    const PoolingInputs *inputs = &reader->request->inputs;
    const PoolingModel *model = reader->model;
    Prompt prompt = reader->request->settings;

    TRY(inputs->read(inputs->context, index, input));
    TRY(explain_limit(reader, encode(reader, input)));

    bool is_text = input->kind == INPUT_TEXT;
    TRY(truncate_content(is_text ? &reader->surround : &(Surround){0}, reader->truncation,
                         &input->tokens));
    TRY(check_length(reader, input->tokens.count));

    prompt.tokens = input->tokens.items;
    prompt.token_count = input->tokens.count;
    prompt.readout = reader->readout;
    prompt.readout.pooling.skipped_tokens = is_text ? reader->text.skipped_tokens : 0;
    if (prompt.readout.kind == OUTPUT_SCORES) {
        prompt.token_count = classifier_scored_length(text_format_classifier(model->format),
                                                      prompt.tokens, prompt.token_count);
    }
    TRY(prompt_check(model->base->engine, &prompt));
    return prompts_add(prompts, model->base, &(PromptInput){&prompt, model->format});
}

static Status add_inputs(Reader *reader, Prompts *prompts)
{
    const PoolingInputs *inputs = &reader->request->inputs;

    TRY(status_of_field(inputs->field,
                        prompts_create(reader->model->base, inputs->count, prompts)));
    TRY(choose_task(reader));
    choose_limits(reader);
    TRY(explain_limit(reader, find_surround(reader)));

    for (size_t index = 0; index < inputs->count; index++) {
        PoolingInput input = {0};
        Status status = add_input(reader, index, &input, prompts);

        id_list_free(&input.tokens);
        chat_free(&input.chat);
        TRY(pooling_status_of_input(inputs, index, status));
    }
    return success();
}

Status pooling_read_inputs(const PoolingRequest *request, const PoolingModel *model,
                           Prompts *prompts)
{
    Reader reader = {request, model, .text = {model->format, !request->omits_special_tokens},
                     .folder_limit = SIZE_MAX};
    Status status = add_inputs(&reader, prompts);

    surround_free(&reader.surround);
    return status;
}
