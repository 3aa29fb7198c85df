/* A bump allocator: memory is handed out in order, and freed all at once or back to a mark. */
#pragma once

#include <stddef.h>

typedef struct Chunk Chunk;

/* A zeroed region is empty. A region's memory is charged to the thread's memory tracker. */
typedef struct {
    Chunk *chunk; /* The chunk that is being filled. */
    char *next;
    char *end;
    Chunk *spare; /* An empty chunk is kept, so that rewinding and allocating in turn is quick. */
    size_t size;  /* The bytes of all chunks in use. */
} Region;

typedef struct {
    Chunk *chunk;
    char *next;
} RegionMark;

/* These are the slow paths of region_allocate and region_rewind. Do not call them directly. */
void *region_allocate_slowly(Region *region, size_t size);
void region_rewind_slowly(Region *region, RegionMark mark);

/* Returns memory that is aligned to 8 bytes and not zeroed, or NULL if memory has run out. */
static inline void *region_allocate(Region *region, size_t size)
{
    size = (size + 7) & ~(size_t)7;
    if (region->chunk == NULL || size > (size_t)(region->end - region->next)) {
        return region_allocate_slowly(region, size);
    }
    region->next += size;
    return region->next - size;
}

static inline RegionMark region_mark(const Region *region)
{
    return (RegionMark){region->chunk, region->next};
}

/* Frees everything that was allocated after the mark was made. */
static inline void region_rewind(Region *region, RegionMark mark)
{
    if (mark.chunk != region->chunk) {
        region_rewind_slowly(region, mark);
    }
    region->next = mark.next;
}

/* Frees the spare chunk. */
void region_trim(Region *region);

void region_free(Region *region);
