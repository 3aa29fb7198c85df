/* The safetensors files of a model folder: one, or those that its index names. */
#pragma once

#include "loader/files/safetensors.h"

#define SINGLE_SHARD_FILE "model.safetensors"
#define SHARD_INDEX_FILE "model.safetensors.index.json"

typedef struct {
    File file;
    Safetensors index;
} Shard;

typedef struct {
    Shard *items;
    size_t count;
} Shards;

/* The caller closes the shards even if this fails. */
Status shards_open(const char *folder, Shards *shards);
void shards_close(Shards *shards);

/* Calls `visit` with each file name in the folder's index. No name has a slash. */
typedef Status (*ShardVisitor)(void *context, const char *name);
Status shards_for_each_name(const char *folder, ShardVisitor visit, void *context);
