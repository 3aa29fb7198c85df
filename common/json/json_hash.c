#include "common/json/json_hash.h"

static int hash_piece(const char *data, size_t size, void *hash)
{
    hash_bytes(hash, data, size);
    return 0;
}

Status json_hash(const json_t *value, size_t flags, Hash *hash)
{
    return json_dump_callback(value, hash_piece, hash, flags | JSON_COMPACT) == 0
               ? success()
               : out_of_memory("a hash of JSON");
}
