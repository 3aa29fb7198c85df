#include "loader/adapter/adapter_files.h"

#include <dirent.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/utf8.h"
#include "loader/adapter/adapter_digest.h"
#include "loader/adapter/adapter_tensors.h"
#include "loader/adapter/expert_stack.h"
#include "loader/adapter/invocation.h"
#include "loader/adapter/split_qkv.h"
#include "loader/files/hub.h"

#define MAX_WEIGHTS_SIZE (16384 * MEBIBYTE)

enum {
    READ_ATTEMPTS = 3
};

/* An adapter's two files, wherever they came from. */
typedef struct {
    Path config_name; /* Empty for a bare file. */
    Text config;
    Path weights_name;
    Text weights;
} Contents;

/* Trainers put checkpoints, and PEFT puts named adapters, in folders of their own. */
static Status explain_missing_config(const char *folder)
{
    Status status = failure(STATUS_INVALID_ARGUMENT, "has no " ADAPTER_CONFIG_FILE
                                                     "; name the folder that PEFT saved, or a bare "
                                                     ".safetensors file");
    DIR *listing = opendir(folder);
    Path inner;

    for (const struct dirent *entry; listing != NULL && (entry = readdir(listing)) != NULL;) {
        if (entry->d_name[0] != '.' && entry->d_type != DT_LNK &&
            !failed(path_join(folder, entry->d_name, &inner)) &&
            folder_has(inner.text, ADAPTER_CONFIG_FILE)) {
            status =
                failure(STATUS_INVALID_ARGUMENT,
                        "has no " ADAPTER_CONFIG_FILE " of its own; name the folder inside it that "
                        "you mean, such as '%s'",
                        entry->d_name);
            break;
        }
    }
    if (listing != NULL) {
        closedir(listing);
    }
    return status;
}

static Status name_folder_files(const char *folder, Contents *contents)
{
    if (!folder_has(folder, ADAPTER_CONFIG_FILE)) {
        TRY(hub_refuse_repository(folder));
        return explain_missing_config(folder);
    }
    if (!folder_has(folder, ADAPTER_WEIGHTS_FILE)) {
        static const char *const pickles[] = {"adapter_model.bin", "adapter_model.pt"};

        for (size_t index = 0; index < COUNT_OF(pickles); index++) {
            if (folder_has(folder, pickles[index])) {
                return failure(STATUS_UNIMPLEMENTED,
                               "%s is a pickle, which is never read; save the adapter again with "
                               "PEFT and safe_serialization=True",
                               pickles[index]);
            }
        }
        if (folder_has(folder, "adapters.safetensors")) {
            return failure(STATUS_UNIMPLEMENTED,
                           "adapters.safetensors is MLX's format; convert the adapter to PEFT's");
        }
        return failure(STATUS_INVALID_ARGUMENT, "has no " ADAPTER_WEIGHTS_FILE);
    }

    TRY(path_join(folder, ADAPTER_CONFIG_FILE, &contents->config_name));
    return path_join(folder, ADAPTER_WEIGHTS_FILE, &contents->weights_name);
}

/* Whether the path names PEFT's weights file with a config beside it, which must not be lost. */
static bool is_weights_of_folder(const char *path, Path *folder)
{
    const char *slash = strrchr(path, '/');
    int folder_length = slash != NULL ? (int)(slash - path) + 1 : 0;

    snprintf(folder->text, sizeof folder->text, "%.*s", folder_length, path);
    return strcmp(path + folder_length, ADAPTER_WEIGHTS_FILE) == 0 &&
           folder_has(folder->text, ADAPTER_CONFIG_FILE);
}

static Status name_files(const char *path, Contents *contents)
{
    Path folder;

    if (is_folder(path)) {
        TRY(folder_check_access(path));
        return status_within(path, name_folder_files(path, contents));
    }
    TRY(path_join("", path, &contents->weights_name));
    return is_weights_of_folder(path, &folder)
               ? path_join(folder.text, ADAPTER_CONFIG_FILE, &contents->config_name)
               : success();
}

static Status locate_files(const AdapterSource *source, Contents *contents)
{
    Path path;

    if (source->roots != NULL) {
        TRY(adapter_roots_find(source->roots, source->path, &path));
    } else {
        TRY(path_join("", source->path, &path));
    }
    return name_files(path.text, contents);
}

static Stamp stamp_folder(const char *folder)
{
    static const char *const names[] = {ADAPTER_CONFIG_FILE, ADAPTER_WEIGHTS_FILE, TEXT_FILE_NAMES,
                                        NULL};

    return stamp_files(folder, names);
}

Status adapter_files_stamp(const char *path, Stamp *stamp)
{
    Path folder;

    if (is_folder(path)) {
        *stamp = stamp_folder(path);
    } else if (is_weights_of_folder(path, &folder)) {
        *stamp = stamp_folder(folder.text);
    } else {
        *stamp = stamp_files("", (const char *const[]){path, NULL});
    }

    if (stamp->error != 0) {
        return status_from_errno(stamp->error, path);
    }
    /* The config and the weights are the first two of a folder's names. */
    return stamp->first_present < 2 ? success() : status_from_errno(ENOENT, path);
}

static Status read_weights_file(const PinnedFolder *folder, const char *path, Buffer *weights)
{
    File file;
    TRY(adapter_roots_open(folder, path, &file));

    Status status = file_read_whole(&file, MAX_WEIGHTS_SIZE, weights);
    file_close(&file);
    return status;
}

/*
 * A deploy that renames a new folder into place between the reads would give one version's
 * config or tokens and another's weights. Both versions are whole, so it is enough to read them
 * again.
 */
static Status read_one_version(const PinnedFolder *folder, const Contents *contents, Buffer *config,
                               Buffer *weights, TextFiles *text_files)
{
    for (size_t attempt = 1;; attempt++) {
        Stamp before = stamp_folder(folder->path.text);
        TRY(adapter_roots_read(folder, contents->config_name.text, MAX_CONFIG_SIZE, config));
        TRY(text_files != NULL ? text_files_read(folder, text_files) : success());
        TRY(read_weights_file(folder, contents->weights_name.text, weights));

        Status status = stamp_check(before, stamp_folder(folder->path.text));
        if (!failed(status) || attempt == READ_ATTEMPTS) {
            return status_within(folder->path.text, status);
        }
        buffer_free(config);
        buffer_free(weights);
    }
}

static Status read_contents(const AdapterSource *source, Buffer *config, Buffer *weights,
                            Contents *contents)
{
    PinnedFolder folder;

    TRY(locate_files(source, contents));
    TRY(adapter_roots_pin(source->roots, contents->weights_name.text, &folder));
    TRY(contents->config_name.text[0] != '\0'
            ? read_one_version(&folder, contents, config, weights, source->text_files)
            : read_weights_file(&folder, contents->weights_name.text, weights));

    contents->config = text_of_buffer(config);
    contents->weights = text_of_buffer(weights);
    return success();
}

static Status read_config(const Contents *contents, float alpha, AdapterConfig *config)
{
    const char *name = contents->config_name.text;

    if (!isfinite(alpha) || alpha < 0) {
        return failure(STATUS_INVALID_ARGUMENT, "alpha is %g, but must be finite and not negative",
                       alpha);
    }
    if (name[0] == '\0') {
        config->alpha = alpha;
        return success();
    }
    if (alpha != 0) {
        return status_within(name, failure(STATUS_INVALID_ARGUMENT,
                                           "this sets 'lora_alpha'; give alpha only for a bare "
                                           "file, which has no config"));
    }
    return status_within(name, adapter_config_parse(name, contents->config, config));
}

/* A wrong alpha scales every update, and the answers still read well. */
static Status check_alpha(const char *name, const AdapterOptions *options)
{
    if (options->alpha != 0 || options->alpha_is_rank) {
        return success();
    }
    return status_within(
        name, failure(STATUS_INVALID_ARGUMENT,
                      "there is no " ADAPTER_CONFIG_FILE " to give its alpha; state the one that "
                      "it was trained with, in --adapter-alpha or the load's 'alpha', or say that "
                      "it equals the rank, with --alpha-is-rank or 'alpha_is_rank'"));
}

static Status check_base_model(const char *name, const AdapterConfig *config,
                               const AdapterOptions *options, const ModelConfig *model,
                               AdapterFiles *files)
{
    const char *base = json_text(json_field(config->fields, "base_model_name_or_path")).data;
    ModelName base_name = model_name_of(base);

    snprintf(files->base_model, sizeof files->base_model, "%s", base);
    utf8_scrub(files->base_model);
    files->base_verdict = model != NULL ? model_name_compare(&base_name, model) : NAMES_DO_NOT_TELL;

    if (files->base_verdict != NAMES_DIFFER || options->allows_other_base) {
        return success();
    }
    return status_within(
        name, failure(STATUS_INVALID_ARGUMENT,
                      "'base_model_name_or_path' is '%.128s', but the model is '%.128s'; serve "
                      "that base, or insist with --allow-other-base or the load's "
                      "'allow_other_base'",
                      base_name.text, model_name_shown(model)));
}

static Status parse_contents(const Contents *contents, const AdapterSource *source,
                             const ModelConfig *model, AdapterFiles *files)
{
    AdapterConfig config = {0};
    AdapterInput input = {contents->config_name.text, &config, contents->weights_name.text,
                          contents->weights};

    Status status = read_config(contents, source->options.alpha, &config);
    if (!failed(status)) {
        status = adapter_tensors_attach(&input, model, &files->table, &files->data);
    }
    if (!failed(status)) {
        size_t vocab_size = model != NULL ? model->vocab_size : MAX_VOCAB_SIZE;
        status = status_within(input.config_name,
                               invocation_read(&config, &files->table, vocab_size, &files->data));
    }
    if (!failed(status) && model != NULL) {
        status = adapter_digest(&files->data, &files->table, &files->data.digest);
    }

    bool is_new = !failed(status) && !source->is_reload;
    if (is_new && config.fields == NULL) {
        status = check_alpha(input.weights_name, &source->options);
    } else if (is_new) {
        adapter_config_warn_of_labels(&config, input.config_name);
        status = check_base_model(input.config_name, &config, &source->options, model, files);
    }
    adapter_config_free(&config);
    return status;
}

Status adapter_files_load(const AdapterSource *source, const ModelConfig *model,
                          AdapterFiles *files)
{
    Contents contents = {.config = source->config_json, .weights = source->safetensors};
    Buffer config = {0};
    Status status = success();

    *files = (AdapterFiles){0};
    if (source->path != NULL) {
        status = read_contents(source, &config, &files->weights, &contents);
    } else {
        contents.config_name =
            source->config_json.size > 0 ? (Path){ADAPTER_CONFIG_FILE} : (Path){""};
        contents.weights_name = (Path){ADAPTER_WEIGHTS_FILE};
    }

    if (!failed(status)) {
        status = parse_contents(&contents, source, model, files);
    }
    if (failed(status)) {
        adapter_files_free(files);
    }
    buffer_free(&config);
    return status;
}

void adapter_files_free(AdapterFiles *files)
{
    for (size_t site = 0; site < files->data.site_count; site++) {
        id_list_free(&files->data.updates[site].token_ids);
    }
    free(files->data.updates);
    expert_stacks_free(files->data.stacks);
    joined_factors_free(files->data.joined);
    id_list_free(&files->data.invocation);
    buffer_free(&files->weights);
    model_table_free(&files->table);
    files->data = (AdapterData){0};
}
