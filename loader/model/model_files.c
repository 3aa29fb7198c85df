#include "loader/model/model_files.h"

#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/hash.h"
#include "common/log.h"
#include "common/parallel.h"
#include "common/system.h"
#include "loader/files/file_changes.h"
#include "loader/files/reader.h"
#include "loader/files/shards.h"
#include "loader/files/text_files.h"
#include "loader/model/model_config.h"
#include "loader/model/model_digest.h"
#include "loader/model/model_heads.h"
#include "loader/model/module_names.h"
#include "loader/model/rope.h"
#include "loader/quantized/packed_rows.h"

/* The place in the files that a tensor's values are read from. */
typedef struct {
    ModelFiles *files;
    Shard *shard;
    const SafetensorsEntry *entry;

    /* Set for a quantised matrix, whose `shard` and `entry` are then those of its codes. */
    const Packed *packed;

    Digest digest;
    bool has_digest;
} Source;

struct ModelFiles {
    Path folder;
    Stamp stamp;
    ModelData data;
    Shards shards;
    Source *sources; /* Each site has two: one for its weight and one for its bias. */
    Quantization quantization;
    Packed *packed; /* Indexed by site. */
    Readers readers;

    pthread_mutex_t progress_mutex; /* Guards `bytes_read`, and the calls of `progress`. */
    Progress progress;
    size_t bytes_read;
    size_t bytes_total;
};

typedef struct {
    const Tensor *tensor;
    TensorSink sink;
    Hash hash;
    size_t next_row;
} Stream;

static Status pass_rows_on(void *context, TensorRows rows)
{
    Stream *stream = context;
    const Source *source = stream->tensor->source;
    ModelFiles *files = source->files;
    size_t size = rows.count * tensor_row_size(stream->tensor);

    hash_bytes(&stream->hash, rows.data, size);
    if (stream->sink.receive != NULL) {
        TRY(stream->sink.receive(stream->sink.context, rows));
    }
    if (files->progress.report == NULL || source->has_digest) {
        return success();
    }

    /* Each row counts for its share of the stored bytes, which may be packed closer. */
    size_t stored = source->entry->size;
    size_t all = stream->tensor->rows;

    pthread_mutex_lock(&files->progress_mutex);
    files->bytes_read += stored * (rows.first + rows.count) / all - stored * rows.first / all;
    Status status =
        files->progress.report(files->progress.context, files->bytes_read, files->bytes_total);
    pthread_mutex_unlock(&files->progress_mutex);
    return status;
}

static Status handle_piece(void *context, Text piece)
{
    Stream *stream = context;
    const Tensor *tensor = stream->tensor;
    const Source *source = tensor->source;
    TensorRows rows = {piece.data, stream->next_row, piece.size / tensor_row_size(tensor)};

    TRY(status_within(source->shard->file.path, check_finite(source->entry->name, tensor, rows)));
    stream->next_row += rows.count;
    return pass_rows_on(stream, rows);
}

static Status stream_tensor(const Tensor *tensor, TensorSink sink)
{
    Source *source = tensor->source;
    size_t row_size = tensor_row_size(tensor);
    Stream stream = {.tensor = tensor, .sink = sink, .hash = hash_start()};
    FileRange range = {&source->shard->file, source->entry->offset, source->entry->size,
                       READER_PIECE_LIMIT / row_size * row_size};

    Status status = source->packed != NULL
                        ? packed_read_rows(source->packed, (TensorSink){pass_rows_on, &stream})
                        : readers_stream(&source->files->readers, &range, handle_piece, &stream);
    Status hashed = hash_finish(&stream.hash, &source->digest);

    source->has_digest = !failed(status) && !failed(hashed);
    return failed(status) ? status : hashed;
}

static Status digest_of(const Tensor *tensor, Digest *digest)
{
    const Source *source = tensor->source;

    if (!source->has_digest) {
        TRY(stream_tensor(tensor, (TensorSink){0}));
    }
    *digest = source->digest;
    return success();
}

static void connect_source(Tensor *tensor, Source *place, Source source)
{
    *place = source;
    source.files->bytes_total += source.entry->size;
    tensor->stream = stream_tensor;
    tensor->source = place;
}

static Status found_twice(const SafetensorsEntry *entry)
{
    return failure(STATUS_INVALID_ARGUMENT, "tensor '%s' is in two shards, or there in two forms",
                   entry->name);
}

static Status attach_plain(ModelFiles *files, size_t site, bool is_bias, Stored stored)
{
    ModuleData *module = &files->data.modules[site];
    Tensor *tensor = is_bias ? &module->bias : &module->weight;
    Shape shape = files->data.table.modules[site].shape;

    if (tensor_exists(tensor)) {
        return found_twice(stored.entry);
    }
    TRY(safetensors_describe(stored.entry, tensor));
    TRY(check_shape(stored.entry->name, tensor, is_bias ? (Shape){1, shape.rows} : shape,
                    "config.json does not belong to these weights"));

    connect_source(tensor, &files->sources[2 * site + is_bias],
                   (Source){files, stored.shard, stored.entry});
    return success();
}

static Status attach_part(Packed *packed, PackedPart part, Stored stored)
{
    if (packed->parts[part].entry != NULL) {
        return found_twice(stored.entry);
    }
    packed->parts[part] = stored;
    return success();
}

/* Old checkpoints saved RoPE's frequencies, which follow from the config. */
static bool is_unused(const ModelFiles *files, const char *name)
{
    return ends_with(name, "rotary_emb.inv_freq") || packed_is_unused(&files->quantization, name) ||
           (files->data.config.may_be_multimodal && is_for_images(name));
}

static Status has_no_place(const SafetensorsEntry *entry)
{
    return failure(STATUS_UNIMPLEMENTED,
                   "tensor '%.200s' has no place in the model that config.json describes; use a "
                   "causal language model, embedding model or sequence classifier as transformers "
                   "saves it, unquantised or with its "
                   "'quantization_config'",
                   entry->name);
}

/* `suffix` is what follows the module's name in the tensor's. */
static Status attach_to_site(ModelFiles *files, size_t site, const char *suffix, Stored stored)
{
    const Module *module = &files->data.table.modules[site];
    PackedPart part = 0;

    if (strcmp(suffix, ".bias") == 0 && module->has_bias) {
        return attach_plain(files, site, true, stored);
    }
    if (!is_norm(module) && packed_find_part(&files->quantization, suffix, stored.entry, &part)) {
        return attach_part(&files->packed[site], part, stored);
    }
    return strcmp(suffix, ".weight") == 0 ? attach_plain(files, site, false, stored)
                                          : has_no_place(stored.entry);
}

static Status attach_tensor(ModelFiles *files, Shard *shard, const SafetensorsEntry *entry)
{
    const ModelData *data = &files->data;
    NamedModule named;

    if (is_unused(files, entry->name)) {
        return success();
    }

    const char *suffix = module_parse(entry->name, &named);
    if (suffix == NULL || (is_multimodal(named.nesting) && !data->config.may_be_multimodal)) {
        return has_no_place(entry);
    }

    size_t site = model_table_find(&data->table, named.kind, named.layer);
    return site != NO_SITE && data->table.modules[site].shape.rows > 0
               ? attach_to_site(files, site, suffix, (Stored){shard, entry})
               : has_no_place(entry);
}

/* Returns the type that a device which computes in 16 bits rounds quantised weights to. */
static DType dtype_of_model(const ModelData *data, const Packed *packed)
{
    const Tensor *embedding = &data->modules[SITE_EMBEDDING].weight;

    return tensor_exists(embedding) ? embedding->dtype : (DType)packed->format.scale_dtype;
}

static Status settle_packed(ModelFiles *files, size_t site)
{
    ModelData *data = &files->data;
    ModuleData *module = &data->modules[site];
    Packed *packed = &files->packed[site];
    Stored codes = packed->parts[PART_CODES];
    Shape shape = data->table.modules[site].shape;
    bool is_looked_up = site == SITE_EMBEDDING || (site == SITE_HEAD && data->config.tied_head);

    TRY(packed_settle(packed, &files->quantization, shape));
    assert(codes.entry != NULL);
    if (tensor_exists(&module->weight)) {
        return found_twice(codes.entry);
    }
    if (packed->input_order != NULL && is_looked_up) {
        return failure(STATUS_UNIMPLEMENTED,
                       "tensor '%s' has act-order, which an embedding cannot have",
                       codes.entry->name);
    }

    module->weight =
        (Tensor){dtype_of_model(data, packed), shape.rows, shape.columns, .format = packed->format};
    module->input_order = packed->input_order;
    connect_source(&module->weight, &files->sources[2 * site],
                   (Source){files, codes.shard, codes.entry, packed});
    return success();
}

/* A tied checkpoint may hold either tensor or both. Two that differ stay untied. */
static Status settle_tied_head(ModelData *data)
{
    Tensor *embedding = &data->modules[SITE_EMBEDDING].weight;
    Tensor *head = &data->modules[SITE_HEAD].weight;

    if (!tensor_exists(embedding)) {
        *embedding = *head;
    } else if (tensor_exists(head)) {
        Digest first;
        Digest second;
        TRY(digest_of(embedding, &first));
        TRY(digest_of(head, &second));
        data->config.tied_head = memcmp(&first, &second, sizeof first) == 0;
    }

    if (data->config.tied_head) {
        *head = (Tensor){0};
    } else {
        log_warning("config.json: 'tie_word_embeddings' has no effect, since the weights have an "
                    "'lm_head.weight' that differs from the embedding");
    }
    return success();
}

static Status missing(const Module *module, const char *suffix)
{
    return failure(STATUS_INVALID_ARGUMENT,
                   "tensor '%s' is missing; the checkpoint is incomplete, or config.json does not "
                   "belong to it",
                   module_name(module, suffix).text);
}

static Status check_complete(const ModelData *data)
{
    for (size_t site = 0; site < data->table.site_count; site++) {
        const Module *module = &data->table.modules[site];

        if (stores_weight(data, site) && !tensor_exists(&data->modules[site].weight)) {
            return missing(module, ".weight");
        }
        if (module->has_bias && !tensor_exists(&data->modules[site].bias)) {
            return missing(module, ".bias");
        }
    }
    return success();
}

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
    TRY(readers_create(&files->readers));
    TRY(model_table_build(&data->config, &data->table));

    data->modules = calloc(data->table.site_count, sizeof *data->modules);
    files->sources = calloc(2 * data->table.site_count, sizeof *files->sources);
    files->packed = calloc(data->table.site_count, sizeof *files->packed);
    if (data->modules == NULL || files->sources == NULL || files->packed == NULL) {
        return out_of_memory("the model's tensors");
    }

    for (size_t number = 0; number < files->shards.count; number++) {
        Shard *shard = &files->shards.items[number];
        for (size_t entry = 0; entry < shard->index.count; entry++) {
            TRY(status_within(shard->file.path,
                              attach_tensor(files, shard, &shard->index.entries[entry])));
        }
    }

    for (size_t site = 0; site < data->table.site_count; site++) {
        if (packed_name(&files->packed[site]) != NULL) {
            TRY(status_within(folder, settle_packed(files, site)));
        }
    }
    if (data->config.tied_head) {
        TRY(settle_tied_head(data));
    }
    return status_within(folder, check_complete(data));
}

Status model_files_open(const char *folder, size_t context, Progress progress, ModelFiles **opened)
{
    ModelFiles *files = calloc(1, sizeof *files);
    if (files == NULL) {
        return out_of_memory("the model's files");
    }
    files->progress_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    files->progress = progress;

    Status status = open_folder(files, folder, context);
    if (failed(status)) {
        model_files_close(files);
        return status;
    }

    log_info("reading %zu MiB of weights from %s with %s", divide_up(files->bytes_total, MEBIBYTE),
             folder, readers_use_io_uring(&files->readers) ? "io_uring" : "pread");
    *opened = files;
    return success();
}

void model_files_close(ModelFiles *files)
{
    if (files == NULL) {
        return;
    }

    for (size_t site = 0; files->packed != NULL && site < files->data.table.site_count; site++) {
        packed_free(&files->packed[site]);
    }
    readers_destroy(&files->readers);
    shards_close(&files->shards);
    free(files->packed);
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

    return tensor_exists(weight) ? digest_of(weight, &(Digest){0}) : success();
}

Status model_files_finish(ModelFiles *files, Digest *digest)
{
    TRY(parallel_run(parallel_threads_for(files->bytes_total, system_processors()),
                     files->data.table.site_count, hash_weight, &files->data));
    TRY(model_digest(&files->data, digest_of, digest));
    for (size_t number = 0; number < files->shards.count; number++) {
        TRY(file_wait_until_quiet(&files->shards.items[number].file));
    }
    return status_within(files->folder.text,
                         stamp_check(files->stamp, stamp_folder(files->folder.text)));
}
