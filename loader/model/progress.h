#pragma once

#include "common/status.h"

/*
 * A callback that is told how many bytes of weights have been read. If it fails, the reading stops.
 * Any thread that reads may call it, but only one at a time.
 */
typedef struct {
    Status (*report)(void *context, size_t done, size_t total);
    void *context;
} Progress;
