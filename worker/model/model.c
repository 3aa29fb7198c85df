#include "worker/model/model.h"

#include "common/arithmetic.h"
#include "common/log.h"
#include "common/system.h"
#include "loader/hash.h"
#include "loader/hub.h"
#include "worker/weights/adapter_weights.h"

/* Threads beyond a cgroup's quota would spend it on spinning, and get all of them throttled. */
static size_t usable_threads(size_t wanted)
{
    size_t allowed = system_processors();

    /* Counts over the limit are the back end's to refuse. */
    if (wanted <= allowed || wanted > MAX_THREADS) {
        return wanted;
    }
    log_warning("using %zu of the %zu threads asked for: the affinity mask and the cgroup quota "
                "allow no more",
                allowed, wanted);
    return allowed;
}

static Status load(const ModelOptions *options, Model *model, ModelFiles **files)
{
    EngineOptions engine = options->engine;
    Path folder;

    TRY(backend_create(options->device != NULL ? options->device : "auto",
                       usable_threads(options->threads), &model->backend));
    TRY(hub_resolve(options->name, &folder));
    TRY(model_files_open(folder.text, options->progress, files));

    /* Before the weights: it fails sooner, and its parse tree is gone by the time they come. */
    TRY(tokenizer_load(folder.text, &model->tokenizer));
    if (model->tokenizer == NULL) {
        log_warning("%s has no tokenizer.json, so only token ids are served", folder.text);
    }
    TRY(chat_format_of_model(folder.text, options->chat_template, &model->chat_format));

    engine.page_hash = options->lacks_prefix_cache ? NULL : hash_once;
    TRY(engine_create(model->backend, model_files_data(*files), &engine, &model->engine));
    return model_files_finish(*files, &model->digest);
}

Status model_open(const ModelOptions *options, Model *model)
{
    ModelFiles *files = NULL;
    fenv_t callers = use_default_arithmetic();

    *model = (Model){0};
    Status status = load(options, model, &files);
    model_files_close(files);
    fesetenv(&callers);

    if (failed(status)) {
        model_close(model);
    }
    return status;
}

void model_close(Model *model)
{
    engine_destroy(model->engine);
    tokenizer_destroy(model->tokenizer);
    chat_format_release(model->chat_format);
    if (model->backend != NULL) {
        model->backend->destroy(model->backend);
    }
    *model = (Model){0};
}

AdapterRead model_read_adapter(const Model *model, const AdapterSource *source)
{
    const ModelWeights *weights = &engine_info(model->engine)->model;
    fenv_t callers = use_default_arithmetic();
    double start = system_seconds();
    AdapterFiles files;
    AdapterRead read = {adapter_files_load(source, &weights->config, &files)};

    if (!failed(read.status)) {
        read.status = adapter_weights_create(weights, &files.data, &read.content);
        adapter_files_free(&files);
    }
    read.seconds = system_seconds() - start;
    fesetenv(&callers);
    return read;
}

Status model_require_tokenizer(const Model *model)
{
    if (model->tokenizer == NULL) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "the model has no tokenizer.json, so it serves token ids only");
    }
    return success();
}

Status model_encode(const Model *model, Text text, bool with_template, IdList *tokens)
{
    TRY(model_require_tokenizer(model));
    return tokenizer_encode(model->tokenizer, text, with_template, tokens);
}

Status model_encode_chat(const Model *model, const Chat *chat, const ChatFormat *format,
                         Buffer *text, IdList *tokens)
{
    TRY(model_require_tokenizer(model));
    TRY(chat_render(format, model->chat_format, chat, text));

    /* The template has written BOS, if the model wants one. */
    return tokenizer_encode(model->tokenizer, text_of_buffer(text), false, tokens);
}

Status model_decode(const Model *model, const uint32_t *tokens, size_t count,
                    SpecialTokens special_tokens, Buffer *text)
{
    TRY(model_require_tokenizer(model));

    const Vocabulary *vocabulary = model_vocabulary(model);
    size_t limit = larger(vocabulary->count, engine_info(model->engine)->limits.vocab_size);

    if (count > MAX_TEXT_SIZE) {
        return failure(STATUS_RESOURCE_EXHAUSTED, "%zu tokens is over the limit of %zu", count,
                       MAX_TEXT_SIZE);
    }
    TRY(check_in_vocabulary(tokens, count, limit));
    return decode_tokens(vocabulary, tokens, count, special_tokens, text);
}

const Vocabulary *model_vocabulary(const Model *model)
{
    return model->tokenizer != NULL ? tokenizer_vocabulary(model->tokenizer) : NULL;
}
