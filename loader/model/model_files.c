#include "loader/model/model_files.h"

#include <stdlib.h>
#include <string.h>

#include "common/log.h"
#include "common/parallel.h"
#include "common/system.h"
#include "loader/files/file_changes.h"
#include "loader/files/shards.h"
#include "loader/files/text_files.h"
#include "loader/model/model_config.h"
#include "loader/model/model_digest.h"
#include "loader/model/model_heads.h"
#include "loader/model/model_tensors.h"
#include "loader/model/rope.h"

struct ModelFiles {
    Path folder;
    Stamp stamp;
    ModelData data;
    Shards shards;
    Quantization quantization;
    ModelReader reader;
    SiteSources *sources; /* Indexed by site. */
};

/* The stamp leaves out the shards, which stay open and are checked through their descriptors. */
static Stamp stamp_folder(const char *folder)
{
    static const char *const names[] = {SHARD_INDEX_FILE, MODELOPT_CONFIG_FILE, TEXT_FILE_NAMES,
                                        NULL};

    return stamp_files(folder, names);
}

static Status open_folder(ModelFiles *files, const char *folder, size_t context)
{
    ModelData *data = &files->data;

    TRY(path_join("", folder, &files->folder));
    files->stamp = stamp_folder(folder);

    TRY(model_config_read(folder, &data->config, &files->quantization));
    rope_fix_context(&data->config, context);
    TRY(shards_open(folder, &files->shards));
    TRY(model_heads_find(&files->shards, &data->config));
    TRY(readers_create(&files->reader.readers));
    TRY(model_table_build(&data->config, &data->table));

    data->modules = calloc(data->table.site_count, sizeof *data->modules);
    files->sources = calloc(data->table.site_count, sizeof *files->sources);
    if (data->modules == NULL || files->sources == NULL) {
        return out_of_memory("the model's tensors");
    }
    return model_tensors_find(&(Checkpoint){folder, &files->shards, &files->quantization,
                                            &files->reader, files->sources, data});
}

Status model_files_open(const char *folder, size_t context, Progress progress, ModelFiles **opened)
{
    ModelFiles *files = calloc(1, sizeof *files);
    if (files == NULL) {
        return out_of_memory("the model's files");
    }
    files->reader.progress_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    files->reader.progress = progress;

    Status status = open_folder(files, folder, context);
    if (failed(status)) {
        model_files_close(files);
        return status;
    }

    log_info("reading %zu MiB of weights from %s with %s",
             divide_up(files->reader.bytes_total, MEBIBYTE), folder,
             readers_use_io_uring(&files->reader.readers) ? "io_uring" : "pread");
    *opened = files;
    return success();
}

void model_files_close(ModelFiles *files)
{
    if (files == NULL) {
        return;
    }

    for (size_t site = 0; files->sources != NULL && site < files->data.table.site_count; site++) {
        source_free(&files->sources[site].weight);
        source_free(&files->sources[site].bias);
    }
    readers_destroy(&files->reader.readers);
    shards_close(&files->shards);
    free(files->sources);
    free(files->data.modules);
    model_table_free(&files->data.table);
    free(files);
}

const Quantization *model_files_quantization(const ModelFiles *files)
{
    return &files->quantization;
}

const ModelData *model_files_data(const ModelFiles *files)
{
    return &files->data;
}

static Status hash_weight(void *context, size_t site)
{
    const Tensor *weight = &((const ModelData *)context)->modules[site].weight;

    return tensor_exists(weight) ? source_digest(weight, &(Digest){0}) : success();
}

Status model_files_finish(ModelFiles *files, Digest *digest)
{
    TRY(parallel_run(parallel_threads_for(files->reader.bytes_total, system_processors()),
                     files->data.table.site_count, hash_weight, &files->data));
    TRY(model_digest(&files->data, source_digest, digest));
    for (size_t number = 0; number < files->shards.count; number++) {
        TRY(file_wait_until_quiet(&files->shards.items[number].file));
    }
    return status_within(files->folder.text,
                         stamp_check(files->stamp, stamp_folder(files->folder.text)));
}
