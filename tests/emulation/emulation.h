/*
 * A GPU on the host, for tests. It runs the shipped kernels, and stands in for cudart and cuBLAS.
 * It proves logic, never speed.
 *
 * It is as unkind as NVIDIA's documentation allows, and aborts on whatever that forbids. Work waits
 * in its stream until someone waits for it. Fresh memory is NaN, and the host cannot touch it.
 *
 *   EMULATION_ORDER=reverse    blocks, warps and lanes run from last to first
 *   EMULATION_MEMORY_MIB=N     of each of the two devices; default 2048
 *   EMULATION_PROCESSORS=N     default 3
 *   EMULATION_MACHINE=KIND     sm80, no-driver, old-driver, no-gpu or old-gpu; default an sm_90
 *   EMULATION_FAULT_FILE=PATH  once it exists, the next kernel has a sticky error
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    /* Since the process began. Captured work does not count. */
    size_t calls;
    size_t kernels;
    size_t products;
    size_t graph_launches;
    size_t captures;
    size_t allocations;
    size_t frees;
    size_t uploads;
    size_t pinned_uploads;
    size_t uploaded_bytes;
    size_t downloads;
    size_t pinned_downloads;
    size_t downloaded_bytes;
    size_t waits;

    size_t live_objects; /* Allocations, streams, events, graphs and handles. */
} EmulationCounts;

EmulationCounts emulation_counts(void);

/* Makes the call that brings `calls` to `number` fail; with `is_sticky`, all later ones too. */
void emulation_fail_call(size_t number, bool is_sticky);

/* As in a new process: no error, and nothing allocated. */
void emulation_reset(void);

#ifdef __cplusplus
}
#endif
