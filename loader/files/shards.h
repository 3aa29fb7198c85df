/* The safetensors files of a model folder: one, or those that its index names. */
#pragma once

#include "loader/files/safetensors.h"

#define SINGLE_SHARD_FILE "model.safetensors"
#define SHARD_INDEX_FILE "model.safetensors.index.json"

typedef struct {
    File file;
    Safetensors index;
    bool is_partly_blank; /* Its reader sets this, for file_check_complete(). */
} Shard;

typedef struct {
    Shard *items;
    size_t count;
} Shards;

/* Close the shards whether or not this succeeds. */
Status shards_open(const char *folder, Shards *shards);
void shards_close(Shards *shards);

/* For each file that the folder's index names. None has a slash. */
typedef Status (*ShardVisitor)(void *context, const char *name);
Status shards_for_each_name(const char *folder, ShardVisitor visit, void *context);
