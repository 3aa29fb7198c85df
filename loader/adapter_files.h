/* A PEFT adapter, read whole and checked against a model. */
#pragma once

#include "loader/adapter_data.h"
#include "loader/adapter_roots.h"
#include "loader/model_name.h"
#include "loader/text_files.h"

#define ADAPTER_CONFIG_FILE "adapter_config.json"
#define ADAPTER_WEIGHTS_FILE "adapter_model.safetensors"

typedef struct {
    /* A PEFT folder or a bare .safetensors file. With `roots`, it must lie inside them. */
    const char *path;
    const AdapterRoots *roots;

    /* If `path` is NULL: the files themselves, which must outlast the adapter. */
    Text config_json; /* Empty for a bare file. */
    Text safetensors;

    /* A folder's are read into this, unless it is NULL. A bare file has none, and inline ones are
     * here. */
    TextFiles *text_files;

    float alpha;    /* For a bare file; zero means the rank. */
    bool is_reload; /* It was loaded before, and has had its warnings. */
} AdapterSource;

typedef struct {
    AdapterData data;
    Buffer weights; /* What the tensors point into, if they came from a path. */

    char base_model[512]; /* What its config says that it was trained on; may be empty. */
    NameVerdict base_verdict;
} AdapterFiles;

/*
 * On failure there is nothing to free. With a NULL `model` it checks all that can be checked
 * without one, and the result is only fit to be looked at.
 */
Status adapter_files_load(const AdapterSource *source, const ModelConfig *model,
                          AdapterFiles *files);
void adapter_files_free(AdapterFiles *files);
