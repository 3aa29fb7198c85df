#include "worker/engine/engine.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"
#include "worker/engine/kv_pool.h"
#include "worker/engine/state.h"

static DType choose_input_dtype(const Backend *backend, const ModelData *data, DType kv_dtype)
{
    size_t head = stores_weight(data, SITE_HEAD) ? SITE_HEAD : SITE_EMBEDDING;
    DType dtype = data->modules[head].weight.dtype;

    /* Keys and values in float32 would gain nothing from inputs that were rounded. */
    if (!backend->narrows_activations || kv_dtype == DTYPE_F32) {
        return DTYPE_F32;
    }
    for (size_t site = 0; site < data->table.site_count; site++) {
        const Module *module = &data->table.modules[site];

        if ((is_projection(module) || is_stack_of_experts(module)) &&
            data->modules[site].weight.dtype != dtype) {
            return DTYPE_F32;
        }
    }
    return dtype;
}

static Status parse_rounding(const char *name, bool *rounds)
{
    *rounds = name != NULL && strcmp(name, "none") != 0;

    if (*rounds && strcmp(name, "int8") != 0) {
        return failure(STATUS_INVALID_ARGUMENT, "unknown quantisation '%s'; use none or int8",
                       name);
    }
    return success();
}

static Status check_rounding(const Backend *backend, Rounding rounding, const PassLimits *limits)
{
    if (rounding.activations && !backend->multiplies_integers) {
        return failure(STATUS_UNIMPLEMENTED,
                       "--quantize-activations is for the CPU, and the device is %s; leave it "
                       "out, or add --device cpu",
                       backend->name);
    }
    if (rounding.activations && !limits->has_integer_matrices) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "--quantize-activations needs integer weights, and this model has none; "
                       "add --quantize int8");
    }
    return success();
}

static void note_quantized_weights(const ModelData *data, Rounding rounding, PassLimits *limits)
{
    bool has_codes = rounding.weights;

    for (size_t site = 0; site < data->table.site_count; site++) {
        has_codes |= is_quantized(data->modules[site].weight.format);
        limits->has_input_orders |= data->modules[site].input_order != NULL;
        limits->has_integer_matrices |= is_integer_matrix(data, site, rounding);
    }
    limits->quantized_weights = has_codes ? model_table_extents(&data->table).weights : 0;
}

static Status check_option(const char *name, size_t value, size_t most)
{
    if (value > most) {
        return failure(STATUS_INVALID_ARGUMENT, "%zu %s is over the limit of %zu", value, name,
                       most);
    }
    return success();
}

static size_t or_default(size_t value, size_t fallback)
{
    return value != 0 ? value : fallback;
}

static Status check_options(const EngineOptions *options)
{
    size_t rows = or_default(options->step_rows, DEFAULT_STEP_ROWS);

    TRY(check_option("KV tokens", options->kv_tokens, MAX_KV_TOKENS));
    TRY(check_option("rows in a step", options->step_rows, MAX_STEP_ROWS));
    TRY(check_option("tokens in a step", options->step_tokens, MAX_STEP_TOKENS));
    TRY(check_option("outputs in a step", options->step_outputs, MAX_STEP_OUTPUTS));

    if (or_default(options->step_outputs, rows) < rows) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "%zu outputs in a step is too few: each of its %zu rows may need one",
                       options->step_outputs, rows);
    }
    return success();
}

static Status check_context(size_t context, const ModelConfig *config)
{
    if (context > config->max_context) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "a context of %zu tokens is more than the model's own, which is %zu",
                       context, config->max_context);
    }
    return success();
}

/* Returns the type of the first weight that makes keys. Every model has one. */
static DType key_weight_dtype(const ModelData *data)
{
    ModuleKind kind = data->config.is_fused ? MODULE_QKV : MODULE_KEY;
    size_t site = 0;

    while (data->table.modules[site].kind != kind) {
        site++;
    }
    return data->modules[site].weight.dtype;
}

static Status apply_options(EngineInfo *info, const Backend *backend, const ModelData *data,
                            const EngineOptions *options)
{
    const ModelConfig *config = &data->config;
    Extents extents = model_table_extents(&data->table);
    size_t rows = or_default(options->step_rows, DEFAULT_STEP_ROWS);

    TRY(check_options(options));
    TRY(check_context(options->context, config));
    info->max_context = or_default(options->context, config->max_context);
    info->max_prompts = or_default(options->prompts, DEFAULT_PROMPTS);
    info->has_prefix_cache = options->page_hash != NULL;
    info->limits = (PassLimits){
        .rows = rows,
        .tokens = or_default(options->step_tokens, DEFAULT_STEP_TOKENS),
        .outputs = or_default(options->step_outputs, larger(rows, DEFAULT_STEP_OUTPUTS)),
        .context = info->max_context,
        .vocab_size = config->vocab_size,
        .query_heads = config->query_heads,
        .head_size = extents.head_size,
        .input_width = extents.inputs,
        .hidden_size = config->hidden_size,
        .mixture = config->mixture,
        .delta_net = config->delta_net,
    };

    info->limits.routed_experts = info->limits.tokens * routed_experts_width(config);

    /* A pooled row reads every token's hidden state, but each row of scores counts as an output. */
    info->limits.values = info->limits.tokens * config->hidden_size +
                          smaller(info->limits.outputs, info->limits.tokens) * MAX_LABELS;
    info->limits.adjustments =
        config->vocab_size + rows * smaller(config->vocab_size, ADJUSTMENTS_PER_ROW);

    TRY(kv_pool_choose_type(options->kv_dtype, backend, key_weight_dtype(data), &info->kv));

    info->limits.input_dtype = choose_input_dtype(backend, data, info->kv.dtype);
    return success();
}

static Status set_up(Engine *engine, Backend *backend, const ModelData *data,
                     const EngineOptions *options)
{
    EngineInfo *info = &engine->info;
    const PassLimits *limits = &info->limits;
    Rounding rounding = {0};

    TRY(apply_options(info, backend, data, options));
    TRY(parse_rounding(options->quantize, &rounding.weights));
    TRY(parse_rounding(options->quantize_activations, &rounding.activations));
    note_quantized_weights(data, rounding, &info->limits);
    TRY(check_rounding(backend, rounding, limits));
    TRY(model_weights_create(backend, data, rounding, limits->input_dtype, &info->model));
    TRY(pass_buffers_create(&info->model, limits, &engine->workspace));

    size_t prefill_tokens =
        or_default(options->prefill_tokens, or_default(backend->prefill_tokens, limits->tokens));
    batcher_init(&engine->batcher, &engine->resources,
                 (BatchLimits){limits->rows, limits->tokens, prefill_tokens, limits->outputs});

    TRY(kv_pool_create(engine, options));
    TRY(grammar_workers_create(&engine->grammar_workers));
    TRY(backend->prepare(backend, limits));
    TRY(pass_create(&(Forward){&info->model, &info->kv, info->kv_layers, &engine->workspace,
                               .last_progress = &engine->last_progress},
                    limits, &engine->pass));
    TRY(pass_warm_up(&engine->pass));

    /* A draft changes no token only if a row's bits do not depend on its length. */
    info->speculates = !options->never_speculates && backend->numerics[0] != '\0';

    engine->work = calloc(limits->rows, sizeof *engine->work);
    return engine->work != NULL ? success() : out_of_memory("the engine");
}

static void forget_image(void *images, AdapterVersion *version)
{
    image_cache_forget(images, version);
}

Status engine_create(Backend *backend, const ModelData *data, const EngineOptions *options,
                     Engine **created)
{
    Engine *engine = calloc(1, sizeof *engine);
    if (engine == NULL) {
        return out_of_memory("the engine");
    }
    adapter_store_init(&engine->store, &engine->info.model, backend);
    adapter_registry_init(&engine->resources.adapters);
    engine->resources.adapters.on_free = forget_image;
    engine->resources.adapters.context = &engine->store.images;
    owners_init(&engine->owners, &engine->resources);
    TAILQ_INIT(&engine->undelivered);

    Status status = set_up(engine, backend, data, options);
    if (failed(status)) {
        engine_destroy(engine);
        return status;
    }
    *created = engine;
    return success();
}

void engine_destroy(Engine *engine)
{
    if (engine == NULL) {
        return;
    }

    grammar_workers_destroy(engine->grammar_workers);
    owners_clear(&engine->owners);
    adapter_registry_clear(&engine->resources.adapters);
    adapter_store_destroy(&engine->store);
    page_pool_destroy(&engine->resources.pages);
    pass_destroy(&engine->pass);
    free(engine->work);
    free(engine->info.kv_layers);

    Backend *backend = engine->info.model.backend;
    if (backend != NULL) {
        backend->release(backend, &engine->info.kv.memory);
        backend->release(backend, &engine->workspace.memory);
    }
    model_weights_destroy(&engine->info.model);
    free(engine);
}

const EngineInfo *engine_info(const Engine *engine)
{
    return &engine->info;
}

EngineLoad engine_load(const Engine *engine)
{
    const AdapterRegistry *adapters = &engine->resources.adapters;
    ImageCacheLoad images = image_cache_load(&engine->store.images);
    size_t running = engine->batcher.queue.running_count;

    return (EngineLoad){
        .free_pages = page_pool_room(&engine->resources.pages),
        .state_pages = engine->resources.pages.state_pages,
        .checkpoints = engine->resources.pages.cache.checkpoint_count,
        .step_sequences = engine->owners.sequence_count,
        .running_prompts = running,
        .waiting_prompts = engine->batcher.queue.count - running,
        .adapter_names = adapters->name_count,
        .resident_adapters = adapters->memory.resident_count,
        .adapter_bytes = adapters->memory.used,
        .adapter_budget = adapters->memory.budget,
        .host_images = images.image_count,
        .host_image_bytes = images.pinned_bytes,
        .host_image_budget = images.budget,
    };
}

Statistics engine_statistics(const Engine *engine)
{
    Statistics statistics = engine->statistics;

    statistics.preemptions = engine->batcher.preemptions;
    statistics.adapter_evictions = engine->resources.adapters.memory.evictions;
    if (engine->store.arena != NULL) {
        statistics.adapter_moved_bytes = arena_moved_bytes(engine->store.arena);
    }
    return statistics;
}

void engine_set_draining(Engine *engine, bool is_draining)
{
    atomic_store(&engine->is_draining, is_draining);
}

Status engine_check_admission(const Engine *engine)
{
    return atomic_load(&engine->is_draining)
               ? failure(STATUS_UNAVAILABLE, "the worker is draining, and admits no new sequence")
               : success();
}

Status check_in_vocabulary(const uint32_t *tokens, size_t count, size_t vocab_size)
{
    for (size_t index = 0; index < count; index++) {
        if (tokens[index] >= vocab_size) {
            return failure(STATUS_INVALID_ARGUMENT,
                           "token %u, at index %zu, is outside the vocabulary of %zu",
                           tokens[index], index, vocab_size);
        }
    }
    return success();
}

Status engine_check_tokens(const Engine *engine, const uint32_t *tokens, size_t count)
{
    if (count == 0) {
        return failure(STATUS_INVALID_ARGUMENT, "there are no tokens; at least one is needed");
    }
    return check_in_vocabulary(tokens, count, engine->info.limits.vocab_size);
}

bool engine_schedule_pass(Engine *engine)
{
    /* The plan takes the adapters' addresses, so from here on they must not move. */
    if (engine->store.arena != NULL && engine->pass.row_count > 0) {
        arena_begin_pass(engine->store.arena);
    }

    bool has_rows = pass_schedule(&engine->pass, &engine->resources);

    assert(engine_is_sound(engine));
    return has_rows;
}

void engine_release_pass(Engine *engine)
{
    assert(engine_is_sound(engine));
    if (engine->store.arena != NULL) {
        Status damage = arena_end_pass(engine->store.arena);

        if (failed(damage) && !failed(engine->pass.status)) {
            engine->pass.status = damage;
        }
    }
    histogram_add(&engine->statistics.pass, engine->pass.seconds);
    pass_release(&engine->pass, &engine->resources);
}
