#include "worker/model/model.h"

#include "common/arithmetic.h"
#include "common/hash.h"
#include "common/log.h"
#include "common/system.h"
#include "loader/files/hub.h"

#define MAX_DECODED_SIZE (64 * MEBIBYTE)
#define MOST_CACHE_BYTES (512 * MEBIBYTE)

/*
 * Threads beyond a cgroup's CPU quota would spend that quota on spinning, and get every thread
 * throttled.
 */
static size_t usable_threads(size_t wanted)
{
    size_t allowed = system_processors();

    /* The back end refuses a count over MAX_THREADS. */
    if (wanted <= allowed || wanted > MAX_THREADS) {
        return wanted;
    }
    log_warning("using %zu of the %zu threads asked for: the affinity mask and the cgroup quota "
                "allow no more",
                allowed, wanted);
    return allowed;
}

static Status load_format(const char *folder, Text chat_template, Model *model)
{
    TRY(text_format_of_model(folder, chat_template, &model->format));

    if (text_format_vocabulary(model->format) == NULL) {
        log_warning("%s has no tokenizer.json, so only token ids are served", folder);
    }
    text_format_warn(model->format, folder);
    return success();
}

static Status load(const ModelOptions *options, Model *model, ModelFiles **files)
{
    EngineOptions engine = options->engine;
    Path folder;

    TRY(backend_create(options->device != NULL ? options->device : "auto",
                       usable_threads(options->threads), &model->backend));
    TRY(hub_resolve(options->name, NULL, &folder));
    TRY(model_files_open(folder.text, engine.context, options->progress, files));

    /*
     * The tokenizer loads before the weights, so that it fails sooner and its parse tree is freed
     * before they need memory.
     */
    TRY(load_format(folder.text, options->chat_template, model));

    engine.page_hash = options->lacks_prefix_cache ? NULL : hash_once;
    TRY(engine_create(model->backend, model_files_data(*files), &engine, &model->engine));
    model->rulebook = (Rulebook){NULL, engine_info(model->engine)->limits.vocab_size,
                                 options->call_format, options->separates_reasoning};
    TRY(cache_create(smaller(system_free_memory() / 16, MOST_CACHE_BYTES), &model->rulebook.cache));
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
    cache_destroy(model->rulebook.cache);
    text_format_release(model->format);
    if (model->backend != NULL) {
        model->backend->destroy(model->backend);
    }
    *model = (Model){0};
}

/* The caller frees `invocation`. */
static AdapterRead read_adapter(const Model *model, const AdapterSource *source, IdList *invocation)
{
    const ModelWeights *weights = &engine_info(model->engine)->model;
    fenv_t callers = use_default_arithmetic();
    double start = system_seconds();
    AdapterFiles files;
    AdapterRead read = {adapter_files_load(source, &weights->config, &files)};

    if (!failed(read.status)) {
        read = engine_pack_adapter(model->engine, &files.data);
        *invocation = files.data.invocation;
        files.data.invocation = (IdList){0};
        adapter_files_free(&files);
    }
    read.seconds = system_seconds() - start;
    fesetenv(&callers);
    return read;
}

AdapterRead model_read_adapter(const Model *model, const AdapterSource *source)
{
    IdList invocation = {0};
    AdapterRead read = read_adapter(model, source, &invocation);

    id_list_free(&invocation);
    return read;
}

AdapterRead model_read_adapter_and_format(const Model *model, const AdapterSource *source,
                                          TextFormat **format)
{
    AdapterSource with_text = *source;
    TextFiles files = {0};
    IdList invocation = {0};

    with_text.text_files = source->text_files != NULL ? source->text_files : &files;
    AdapterRead read = read_adapter(model, &with_text, &invocation);
    if (!failed(read.status)) {
        read.status = text_format_of_adapter(model->format, with_text.text_files, format);
    }
    if (!failed(read.status) && invocation.count > 0) {
        read.status = text_format_add_invocation(format, &invocation);
    }
    text_files_free(&files);
    id_list_free(&invocation);

    if (failed(read.status)) {
        engine_free_read(model->engine, &read);
    }
    return read;
}

/* One id can stand for a hundred bytes or more. */
static Status check_decoded_size(const Vocabulary *vocabulary, TokenSet tokens,
                                 SpecialTokens special_tokens)
{
    size_t size = 0;

    for (size_t index = 0; index < tokens.count && size <= MAX_DECODED_SIZE; index++) {
        TokenBytes token = vocabulary_entry(vocabulary, tokens.ids[index]);

        size += token.size + (special_tokens == SPECIAL_KEEP ? token.special_size : 0);
    }
    if (size > MAX_DECODED_SIZE) {
        return failure(STATUS_RESOURCE_EXHAUSTED, "the tokens' text is over the limit of %zu MiB",
                       MAX_DECODED_SIZE / MEBIBYTE);
    }
    return success();
}

Status model_decode(const Model *model, const TextFormat *format, TokenSet tokens,
                    SpecialTokens special_tokens, Buffer *text)
{
    TRY(text_format_require_tokenizer(format));

    const Vocabulary *vocabulary = text_format_vocabulary(format);
    size_t limit =
        larger(vocabulary_size(vocabulary), engine_info(model->engine)->limits.vocab_size);

    if (tokens.count > MAX_TEXT_SIZE) {
        return failure(STATUS_RESOURCE_EXHAUSTED, "%zu tokens is over the limit of %zu",
                       tokens.count, MAX_TEXT_SIZE);
    }
    TRY(check_in_vocabulary(tokens.ids, tokens.count, limit));
    TRY(check_decoded_size(vocabulary, tokens, special_tokens));
    return decode_tokens(vocabulary, tokens.ids, tokens.count, special_tokens, text);
}
