#include "loader/files/shards.h"

#include <stdlib.h>
#include <string.h>

#include "loader/files/json_file.h"

enum {
    MAX_SHARDS = 1000
};

typedef struct {
    const char *folder;
    Shards *shards;
} Opening;

static Status open_shard(void *context, const char *name)
{
    const char *folder = ((Opening *)context)->folder;
    Shards *shards = ((Opening *)context)->shards;
    Path path;
    Shard *shard = &shards->items[shards->count++];

    TRY(path_join(folder, name, &path));
    TRY(file_open(path.text, &shard->file));
    return safetensors_read(&shard->file, &shard->index);
}

/* Collects the index's file names as the keys of `names`. */
static Status collect_names(void *names, json_t *index)
{
    json_t *map = json_field(index, "weight_map");
    const char *tensor = NULL;
    json_t *file = NULL;

    if (json_object_size(map) == 0) {
        return json_wrong_field(index, "weight_map", "a map from tensors to files");
    }

    json_object_foreach (map, tensor, file) {
        if (!json_is_string(file) || strchr(json_string_value(file), '/') != NULL) {
            return json_wrong_field(map, tensor, "the name of a file in this folder");
        }
        if (json_object_set(names, json_string_value(file), json_null()) != 0) {
            return out_of_memory("the list of shards");
        }
    }
    if (json_object_size(names) > MAX_SHARDS) {
        return failure(STATUS_INVALID_ARGUMENT, "more than %d shards", MAX_SHARDS);
    }
    return success();
}

static Status visit_names(const char *folder, json_t *names, ShardVisitor visit, void *context)
{
    Path path;
    const char *name = NULL;
    json_t *unused = NULL;

    TRY(path_join(folder, SHARD_INDEX_FILE, &path));
    TRY(json_use_file(path.text, MAX_CONFIG_SIZE, collect_names, names));

    json_object_foreach (names, name, unused) {
        TRY(visit(context, name));
    }
    return success();
}

Status shards_for_each_name(const char *folder, ShardVisitor visit, void *context)
{
    json_t *names = json_object();
    Status status = visit_names(folder, names, visit, context);

    json_decref(names);
    return status;
}

static Status check_is_not_there(void *folder, const char *name)
{
    return strcmp(name, SINGLE_SHARD_FILE) != 0 && folder_has(folder, name)
               ? failure(STATUS_ALREADY_EXISTS, "%s", name)
               : success();
}

/*
 * Refuses a single file that has shards beside it. Saving shards leaves an earlier save's single
 * file in place, and transformers then reads the stale one. An index that is broken, or whose
 * shards are gone, is ignored.
 */
static Status check_has_no_shards(const char *folder)
{
    Status status = shards_for_each_name(folder, check_is_not_there, (void *)folder);

    if (status.code != STATUS_ALREADY_EXISTS) {
        return success();
    }
    return failure(STATUS_INVALID_ARGUMENT,
                   "it has weights both in " SINGLE_SHARD_FILE " and in shards such as %.200s; "
                   "remove the stale ones, or " SHARD_INDEX_FILE " to use the single file",
                   status.message);
}

Status shards_open(const char *folder, Shards *shards)
{
    *shards = (Shards){.items = calloc(MAX_SHARDS, sizeof *shards->items)};
    if (shards->items == NULL) {
        return out_of_memory("the list of shards");
    }

    if (folder_has(folder, SINGLE_SHARD_FILE)) {
        TRY(status_within(folder, check_has_no_shards(folder)));
        return open_shard(&(Opening){folder, shards}, SINGLE_SHARD_FILE);
    }
    if (folder_has(folder, SHARD_INDEX_FILE)) {
        return shards_for_each_name(folder, open_shard, &(Opening){folder, shards});
    }

    if (folder_has(folder, "pytorch_model.bin") ||
        folder_has(folder, "pytorch_model.bin.index.json")) {
        return status_within(folder, failure(STATUS_UNIMPLEMENTED,
                                             "pytorch_model.bin is a pickle, which is never read; "
                                             "save the model again as safetensors"));
    }
    return status_within(folder, failure(STATUS_NOT_FOUND, "has neither " SINGLE_SHARD_FILE
                                                           " nor " SHARD_INDEX_FILE));
}

void shards_close(Shards *shards)
{
    for (size_t index = 0; index < shards->count; index++) {
        safetensors_free(&shards->items[index].index);
        file_close(&shards->items[index].file);
    }
    free(shards->items);
    *shards = (Shards){0};
}
