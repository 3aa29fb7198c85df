/* A PEFT adapter, read whole and checked against a model. */
#pragma once

#include "loader/adapter/adapter_data.h"
#include "loader/files/adapter_roots.h"
#include "loader/files/file_changes.h"
#include "loader/files/text_files.h"
#include "loader/model/model_name.h"

#define ADAPTER_CONFIG_FILE "adapter_config.json"
#define ADAPTER_WEIGHTS_FILE "adapter_model.safetensors"

/* What the operator or the caller states about an adapter, where its files leave a doubt. */
typedef struct {
    float alpha;        /* The alpha of a bare file, which has no config, or 0 if none is stated. */
    bool alpha_is_rank; /* If a bare file has no stated alpha, each module's alpha is its rank. */
    bool allows_other_base; /* The config may name another model than the one that is served. */
} AdapterOptions;

typedef struct {
    /* A PEFT folder or a bare .safetensors file. With `roots`, it must lie inside them. */
    const char *path;
    const AdapterRoots *roots;

    /* If `path` is NULL, these two hold the files' contents, which must outlast the adapter. */
    Text config_json; /* Empty for a bare file. */
    Text safetensors;

    /*
     * Unless this is NULL, a folder's tokenizer and template files are read into it. For an inline
     * adapter the caller has already put them here.
     */
    TextFiles *text_files;

    AdapterOptions options;
    bool is_reload; /* The adapter was accepted before, and has had its warnings. */
} AdapterSource;

typedef struct {
    AdapterData data;
    ModelTable table; /* The modules that the sites of `data` stand for. */
    Buffer weights;   /* The tensors point into this buffer if they came from a path. */

    char base_model[512]; /* The config's "base_model_name_or_path", which may be empty. */
    NameVerdict base_verdict;
} AdapterFiles;

/*
 * Reads and checks an adapter. On failure there is nothing to free, and only `base_model` and
 * `base_verdict` are set. With a NULL `model` it makes the checks that need no model, and the
 * result has no digest: it can be inspected but not served.
 */
Status adapter_files_load(const AdapterSource *source, const ModelConfig *model,
                          AdapterFiles *files);
void adapter_files_free(AdapterFiles *files);

/*
 * Stamps the files that a load of `path` would read. Fails with NOT_FOUND if the weights and the
 * config are both absent, and with another code if the file system gives an error.
 */
Status adapter_files_stamp(const char *path, Stamp *stamp);
