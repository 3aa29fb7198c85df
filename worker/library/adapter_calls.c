#include <stdio.h>
#include <stdlib.h>

#include "loader/adapter/invocation.h"
#include "worker/library/library.h"

Status check_adapter(const pl_model *model, const pl_adapter *adapter)
{
    if (adapter != NULL && adapter->owner != model) {
        return failure(STATUS_INVALID_ARGUMENT, "an adapter was loaded for another model");
    }
    return success();
}

TextFormat *format_of(const pl_model *model, const pl_adapter *adapter)
{
    return adapter != NULL ? adapter->format : model->model.format;
}

void destroy_adapter(pl_adapter *adapter)
{
    text_format_release(adapter->format);
    free(adapter);
}

static Status register_adapter(pl_model *model, const AdapterSource *source, pl_adapter *adapter)
{
    AdapterFacts facts;

    AdapterRead read = model_read_adapter_and_format(&model->model, source, &adapter->format);
    TRY(read.status);

    Status status = lock_model(model);
    if (failed(status)) {
        engine_free_read(model->model.engine, &read);
        return status;
    }

    /* The library's adapters have no budget, so this one is on the device already. */
    snprintf(adapter->name, sizeof adapter->name, "%p", (void *)adapter);
    status = engine_bind_adapter(model->model.engine, &(Binding){adapter->name}, &read, &facts);
    if (!failed(status)) {
        adapter->owner = model;
        adapter->handle = facts.content.handle;
        adapter->label_count = facts.content.label_count;
        TAILQ_INSERT_TAIL(&model->adapters, adapter, link);
    }
    unlock_model(model);
    return status;
}

static Status load(pl_model *model, const char *path, const pl_adapter_options *given,
                   pl_adapter **loaded)
{
    pl_adapter_options options = {0};

    TRY(require(loaded, "adapter"));
    *loaded = NULL;
    TRY(require(model, "model"));
    TRY(require(path, "path"));
    if (given != NULL) {
        TRY(read_struct(given, 0, "options", &options, sizeof options));
    }

    pl_adapter *adapter = calloc(1, sizeof *adapter);
    if (adapter == NULL) {
        return out_of_memory("an adapter");
    }

    AdapterSource source = {
        .path = path,
        .options = {(float)options.alpha, options.alpha_is_rank, options.allow_other_base},
    };
    Status status = register_adapter(model, &source, adapter);
    if (failed(status)) {
        destroy_adapter(adapter);
        return status;
    }
    *loaded = adapter;
    return success();
}

pl_status pl_adapter_load(pl_model *model, const char *path, const pl_adapter_options *options,
                          pl_adapter **adapter)
{
    return to_public(load(model, path, options, adapter));
}

size_t pl_adapter_label_count(const pl_adapter *adapter)
{
    return adapter != NULL ? adapter->label_count : 0;
}

size_t pl_adapter_activation(const pl_adapter *adapter, const uint32_t *tokens, size_t token_count)
{
    return adapter != NULL ? invocation_find(text_format_invocation(adapter->format), tokens,
                                             tokens != NULL ? token_count : 0)
                           : 0;
}

static void discard_if_unused(pl_model *model, pl_adapter *adapter)
{
    if (adapter != NULL && adapter->is_freed && adapter != model->active) {
        engine_unbind_adapter(model->model.engine, adapter->name);
        TAILQ_REMOVE(&model->adapters, adapter, link);
        destroy_adapter(adapter);
    }
}

void pl_adapter_free(pl_adapter *adapter)
{
    if (adapter == NULL) {
        return;
    }

    /* Inside a callback this thread holds the lock already. */
    pl_model *model = adapter->owner;
    bool has_locked = !failed(lock_model(model));

    adapter->is_freed = true;
    discard_if_unused(model, adapter);
    if (has_locked) {
        unlock_model(model);
    }
}

static Status set_active(pl_model *model, pl_adapter *adapter)
{
    TRY(check_adapter(model, adapter));
    TRY(lock_model(model));

    pl_adapter *previous = model->active;
    model->active = adapter;
    discard_if_unused(model, previous);

    unlock_model(model);
    return success();
}

pl_status pl_set_active_adapter(pl_model *model, pl_adapter *adapter)
{
    return to_public(set_active(model, adapter));
}
