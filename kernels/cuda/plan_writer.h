/* Writes arrays one after another into a block on the host, which is then copied to the device. */
#pragma once

#include "common/sizes.h"

enum {
    PLAN_ALIGNMENT = 16 /* Each array has this alignment. */
};

typedef struct {
    char *host;
    const char *device;
    size_t used;

    /*
     * The rows of a decode pass that may be replayed from a graph, or zero. In such a pass, each
     * array's size must follow from this and the limits, unless no kernel is given its address.
     */
    size_t bucket;
} PlanWriter;

static inline void *plan_claim(PlanWriter *writer, size_t count, size_t size)
{
    void *array = writer->host + writer->used;

    writer->used += round_up(count * size, PLAN_ALIGNMENT);
    return array;
}

static inline const void *plan_on_device(const PlanWriter *writer, const void *array)
{
    return writer->device + ((const char *)array - writer->host);
}
