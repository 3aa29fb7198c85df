#include "loader/model_files.h"

#include <stdlib.h>
#include <string.h>

#include "common/log.h"
#include "loader/file_changes.h"
#include "loader/hash.h"
#include "loader/model_config.h"
#include "loader/modules.h"
#include "loader/reader.h"
#include "loader/shards.h"
#include "loader/text_files.h"

/* Where a tensor's values are. */
typedef struct {
    ModelFiles *files;
    Shard *shard;
    const SafetensorsEntry *entry;
    Digest digest;
    bool has_digest;
} Source;

struct ModelFiles {
    Path folder;
    Stamp stamp;
    ModelData data;
    Shards shards;
    Source *sources; /* By site: the weight's, then the bias's. */
    Reader *reader;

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

static Status handle_piece(void *context, Text piece)
{
    Stream *stream = context;
    const Tensor *tensor = stream->tensor;
    const Source *source = tensor->source;
    ModelFiles *files = source->files;
    TensorRows rows = {piece.data, stream->next_row,
                       piece.size / dtype_size(tensor->dtype) / tensor->columns};

    TRY(status_within(source->shard->file.path, check_finite(source->entry->name, tensor, rows)));
    hash_bytes(&stream->hash, piece.data, piece.size);
    stream->next_row += rows.count;
    source->shard->is_partly_blank = source->shard->is_partly_blank || has_blank_space(piece);

    if (stream->sink.receive != NULL) {
        TRY(stream->sink.receive(stream->sink.context, rows));
    }
    if (files->progress.report == NULL || source->has_digest) {
        return success();
    }
    files->bytes_read += piece.size;
    return files->progress.report(files->progress.context, files->bytes_read, files->bytes_total);
}

static Status stream_tensor(const Tensor *tensor, TensorSink sink)
{
    Source *source = tensor->source;
    size_t row_size = tensor->columns * dtype_size(tensor->dtype);
    Stream stream = {.tensor = tensor, .sink = sink, .hash = hash_start()};
    FileRange range = {&source->shard->file, source->entry->offset, source->entry->size,
                       READER_PIECE_LIMIT / row_size * row_size};

    Status status = reader_stream(source->files->reader, &range, handle_piece, &stream);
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

static Status attach_tensor(ModelFiles *files, Shard *shard, const SafetensorsEntry *entry)
{
    const ModelConfig *config = &files->data.config;
    size_t site = 0;

    /* Old checkpoints saved this buffer, which follows from the config. */
    if (ends_with(entry->name, "rotary_emb.inv_freq")) {
        return success();
    }

    const char *suffix = module_parse(entry->name, &site);
    bool has_module = suffix != NULL && has_site(config, site);
    bool is_bias = has_module && strcmp(suffix, ".bias") == 0 && config->has_bias[site_kind(site)];

    if (!is_bias && !(has_module && strcmp(suffix, ".weight") == 0)) {
        return failure(STATUS_UNIMPLEMENTED,
                       "tensor '%.200s' has no place in the model that config.json describes; use "
                       "an unquantised causal language model as transformers saves it",
                       entry->name);
    }

    ModuleData *module = &files->data.modules[site];
    Tensor *tensor = is_bias ? &module->bias : &module->weight;
    Source *source = &files->sources[2 * site + is_bias];
    Shape shape = module_shape(config, site_kind(site));

    if (tensor_exists(tensor)) {
        return failure(STATUS_INVALID_ARGUMENT, "tensor '%s' is in two shards", entry->name);
    }
    TRY(safetensors_describe(entry, tensor));
    TRY(check_shape(entry->name, tensor, is_bias ? (Shape){1, shape.rows} : shape,
                    "config.json does not belong to these weights"));

    *source = (Source){.files = files, .shard = shard, .entry = entry};
    files->bytes_total += entry->size;
    tensor->stream = stream_tensor;
    tensor->source = source;
    return success();
}

/* A tied checkpoint may hold either tensor or both. Two that differ stay untied. */
static Status settle_tied_head(ModelData *data)
{
    Tensor *embedding = &data->modules[MODULE_EMBEDDING].weight;
    Tensor *head = &data->modules[MODULE_HEAD].weight;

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

static Status missing(size_t site, const char *suffix)
{
    return failure(STATUS_INVALID_ARGUMENT,
                   "tensor '%s' is missing; the checkpoint is incomplete, or config.json does not "
                   "belong to it",
                   module_name(site, suffix).text);
}

static Status check_complete(const ModelData *data)
{
    const ModelConfig *config = &data->config;

    for (size_t site = 0; site < site_count(config); site++) {
        bool has_weight = has_site(config, site) && !(site == MODULE_HEAD && config->tied_head);

        if (has_weight && !tensor_exists(&data->modules[site].weight)) {
            return missing(site, ".weight");
        }
        if (config->has_bias[site_kind(site)] && !tensor_exists(&data->modules[site].bias)) {
            return missing(site, ".bias");
        }
    }
    return success();
}

/* The shards stay open, and are checked through their descriptors. */
static Stamp stamp_folder(const char *folder)
{
    static const char *const names[] = {SHARD_INDEX_FILE, TEXT_FILE_NAMES, NULL};

    return stamp_files(folder, names);
}

static Status open_folder(ModelFiles *files, const char *folder)
{
    ModelData *data = &files->data;

    TRY(path_join("", folder, &files->folder));
    files->stamp = stamp_folder(folder);

    TRY(model_config_read(folder, &data->config));
    TRY(shards_open(folder, &files->shards));
    TRY(reader_create(true, &files->reader));

    data->modules = calloc(site_count(&data->config), sizeof *data->modules);
    files->sources = calloc(2 * site_count(&data->config), sizeof *files->sources);
    if (data->modules == NULL || files->sources == NULL) {
        return out_of_memory("the model's tensors");
    }

    for (size_t number = 0; number < files->shards.count; number++) {
        Shard *shard = &files->shards.items[number];
        for (size_t entry = 0; entry < shard->index.count; entry++) {
            TRY(status_within(shard->file.path,
                              attach_tensor(files, shard, &shard->index.entries[entry])));
        }
    }

    if (data->config.tied_head) {
        TRY(settle_tied_head(data));
    }
    return status_within(folder, check_complete(data));
}

Status model_files_open(const char *folder, Progress progress, ModelFiles **opened)
{
    ModelFiles *files = calloc(1, sizeof *files);
    if (files == NULL) {
        return out_of_memory("the model's files");
    }
    files->progress = progress;

    Status status = open_folder(files, folder);
    if (failed(status)) {
        model_files_close(files);
        return status;
    }

    log_info("reading %zu MiB of weights from %s with %s", divide_up(files->bytes_total, MEBIBYTE),
             folder, reader_uses_io_uring(files->reader) ? "io_uring" : "pread");
    *opened = files;
    return success();
}

void model_files_close(ModelFiles *files)
{
    if (files != NULL) {
        reader_destroy(files->reader);
        shards_close(&files->shards);
        free(files->sources);
        free(files->data.modules);
        free(files);
    }
}

const ModelData *model_files_data(const ModelFiles *files)
{
    return &files->data;
}

static Status hash_tensor(Hash *hash, size_t site, const char *suffix, const Tensor *tensor)
{
    Digest digest;

    if (tensor_exists(tensor)) {
        TRY(digest_of(tensor, &digest));
        hash_tensor_header(hash, module_name(site, suffix).text, tensor);
        hash_bytes(hash, &digest, sizeof digest);
    }
    return success();
}

static Status hash_model(const ModelData *data, Hash *hash)
{
    const ModelConfig *config = &data->config;

    /* The other sizes are in the tensors' shapes. */
    hash_string(hash, "polylora model 1");
    hash_size(hash, config->head_size);
    hash_bytes(hash, &config->norm_epsilon, sizeof config->norm_epsilon);
    hash_bytes(hash, config->rope_frequencies, config->head_size / 2 * sizeof(float));
    hash_bytes(hash, &config->rope_amplitude, sizeof config->rope_amplitude);

    for (size_t layer = 0; layer < config->layer_count; layer++) {
        hash_size(hash, layer_window(config, layer));
    }
    for (size_t site = 0; site < site_count(config); site++) {
        TRY(hash_tensor(hash, site, ".weight", &data->modules[site].weight));
        TRY(hash_tensor(hash, site, ".bias", &data->modules[site].bias));
    }
    return success();
}

Status model_files_finish(ModelFiles *files, Digest *digest)
{
    Hash hash = hash_start();
    Status status = hash_model(&files->data, &hash);
    Status hashed = hash_finish(&hash, digest);

    TRY(status);
    for (size_t number = 0; number < files->shards.count; number++) {
        const Shard *shard = &files->shards.items[number];
        TRY(file_check_complete(&shard->file, shard->is_partly_blank));
    }
    TRY(status_within(files->folder.text,
                      stamp_check(files->stamp, stamp_folder(files->folder.text))));
    return hashed;
}
