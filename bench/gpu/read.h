/* A kernel that only reads, to measure the GPU's memory bandwidth. */
#pragma once

#include "kernels/cuda/device/launches.h"
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const void *data;
    size_t size;
    uint32_t *sink; /* A store to this keeps the loads from being optimised away. */
} ReadLaunch;

cudaError_t launch_read(const ReadLaunch *read, Queue queue);

#ifdef __cplusplus
}
#endif
