/* Models, and what the other files of the library share. */
#include "worker/library/library.h"

#include <stdlib.h>
#include <string.h>

enum {
    MAX_STRUCT_SIZE = 4096
};

_Static_assert(sizeof((pl_status){0}.message) == STATUS_MESSAGE_SIZE, "a message fits as it is");

const char *pl_version(void)
{
    return POLYLORA_VERSION;
}

pl_status to_public(Status status)
{
    pl_status copy = {(pl_code)status.code};

    memcpy(copy.message, status.message, strlen(status.message));
    return copy;
}

Status lock_model(pl_model *model)
{
    TRY(require(model, "model"));

    if (pthread_mutex_lock(&model->mutex) != 0) {
        return failure(STATUS_FAILED_PRECONDITION, "a callback must not run its own model");
    }
    return success();
}

void unlock_model(pl_model *model)
{
    pthread_mutex_unlock(&model->mutex);
}

static Status read_size(const void *structure, const char *name, size_t *size)
{
    TRY(require(structure, name));
    memcpy(size, structure, sizeof *size);

    if (*size < sizeof *size || *size > MAX_STRUCT_SIZE) {
        return failure(STATUS_INVALID_ARGUMENT, "the 'size' of '%s' must be the struct's sizeof",
                       name);
    }
    return success();
}

Status read_struct(const void *array, size_t index, const char *name, void *copy, size_t size)
{
    size_t given = 0;
    TRY(read_size(array, name, &given));

    const char *element = (const char *)array + index * given;
    if (memcmp(element, &given, sizeof given) != 0) {
        return failure(STATUS_INVALID_ARGUMENT, "all of '%s' must have the same 'size'", name);
    }
    for (size_t offset = size; offset < given; offset++) {
        if (element[offset] != 0) {
            return failure(STATUS_UNIMPLEMENTED, "'%s' sets a field that polylora %s lacks", name,
                           POLYLORA_VERSION);
        }
    }

    memset(copy, 0, size);
    memcpy(copy, element, smaller(given, size));
    return success();
}

static Status load(const char *name, const pl_model_options *given, pl_model **loaded)
{
    pl_model_options options = {0};

    TRY(require(loaded, "model"));
    *loaded = NULL;
    TRY(require(name, "name"));
    if (given != NULL) {
        TRY(read_struct(given, 0, "options", &options, sizeof options));
    }

    pl_model *model = calloc(1, sizeof *model);
    if (model == NULL) {
        return out_of_memory("the model");
    }

    ModelOptions model_options = {
        .name = name,
        .device = options.device,
        .threads = options.threads,
        .lacks_prefix_cache = options.no_prefix_cache,
        .engine = {options.kv_dtype, options.kv_tokens, options.max_rows, options.max_tokens,
                   options.max_outputs, .prompts = SIZE_MAX, .quantize = options.quantize,
                   .never_speculates = options.no_speculation,
                   .quantize_activations = options.quantize_activations},
    };
    Status status = model_open(&model_options, &model->model);
    if (failed(status)) {
        free(model);
        return status;
    }

    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ERRORCHECK);
    pthread_mutex_init(&model->mutex, &attributes);
    pthread_mutexattr_destroy(&attributes);

    TAILQ_INIT(&model->adapters);
    *loaded = model;
    return success();
}

pl_status pl_model_load(const char *name, const pl_model_options *options, pl_model **model)
{
    return to_public(load(name, options, model));
}

void pl_model_free(pl_model *model)
{
    if (model == NULL) {
        return;
    }

    for (pl_adapter *next = TAILQ_FIRST(&model->adapters); next != NULL;) {
        pl_adapter *adapter = next;
        next = TAILQ_NEXT(adapter, link);
        destroy_adapter(adapter);
    }
    model_close(&model->model);
    pthread_mutex_destroy(&model->mutex);
    free(model);
}

static Status get_info(pl_model *model, pl_model_info *info)
{
    size_t size = 0;

    TRY(read_size(info, "info", &size));
    TRY(lock_model(model));

    const EngineInfo *engine = engine_info(model->model.engine);
    pl_model_info known = {
        .size = size,
        .vocab_size = engine->limits.vocab_size,
        .max_context = engine->max_context,
        .max_rows = engine->limits.rows,
        .max_tokens = engine->limits.tokens,
        .page_tokens = PAGE_TOKENS,
        .total_pages = engine->total_pages,
        .free_pages = engine_load(model->model.engine).free_pages,
        .max_outputs = engine->limits.outputs,
        .hidden_size = engine->model.config.hidden_size,
        .label_count = engine->model.config.label_count,
        .layer_count = engine->model.config.layer_count,
        .expert_count = engine->model.config.mixture.count,
        .experts_per_token = engine->model.config.mixture.chosen,
        .state_pages = pages_of_a_state(&engine->cache_shape),
        .checkpoint_pages = engine->cache_shape.state_pages,
    };
    unlock_model(model);

    memset(info, 0, size);
    memcpy(info, &known, smaller(size, sizeof known));
    return success();
}

pl_status pl_model_get_info(pl_model *model, pl_model_info *info)
{
    return to_public(get_info(model, info));
}
