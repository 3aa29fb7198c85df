#include "worker/constraints/region.h"

#include "common/memory_tracker.h"
#include "common/sizes.h"

#define LEAST_CHUNK_SIZE (4 * KIBIBYTE)
#define MOST_CHUNK_SIZE (256 * KIBIBYTE) /* A larger allocation gets a chunk of its own. */

struct Chunk {
    Chunk *previous;
    size_t size;
    char bytes[];
};

static Chunk *take_chunk(Region *region, size_t size)
{
    Chunk *chunk = region->spare;

    if (chunk != NULL && chunk->size >= size) {
        region->spare = NULL;
        return chunk;
    }

    size = larger(size, smaller(larger(region->size, LEAST_CHUNK_SIZE), MOST_CHUNK_SIZE));
    chunk = tracked_realloc(NULL, sizeof *chunk + size);
    if (chunk != NULL) {
        chunk->size = size;
    }
    return chunk;
}

void *region_allocate_slowly(Region *region, size_t size)
{
    Chunk *chunk = take_chunk(region, size);
    if (chunk == NULL) {
        return NULL;
    }

    chunk->previous = region->chunk;
    region->chunk = chunk;
    region->next = chunk->bytes + size;
    region->end = chunk->bytes + chunk->size;
    region->size += chunk->size;
    return chunk->bytes;
}

void region_rewind_slowly(Region *region, RegionMark mark)
{
    while (region->chunk != mark.chunk) {
        tracked_free(region->spare);
        region->spare = region->chunk;
        region->chunk = region->spare->previous;
        region->size -= region->spare->size;
    }
    region->end = mark.chunk != NULL ? mark.chunk->bytes + mark.chunk->size : NULL;
}

void region_trim(Region *region)
{
    tracked_free(region->spare);
    region->spare = NULL;
}

void region_free(Region *region)
{
    region_rewind(region, (RegionMark){0});
    region_trim(region);
}
