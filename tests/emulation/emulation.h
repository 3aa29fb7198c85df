/*
 * A GPU on the host, for tests. It runs the shipped kernels, and stands in for cudart and cuBLAS.
 * It proves logic, never speed.
 *
 * It is as unkind as NVIDIA's documentation allows, and aborts on whatever that forbids. Work waits
 * in its stream until someone waits for it. Fresh memory is NaN, and the host cannot touch it.
 * The bytes of cp.async and of the TMA land only at their wait. A kernel aborts if it breaks the
 * rules for overlapping with others, or for the TMA's stages: see overlap.cpp and tma.cpp. Events
 * read a simulated clock, on which a kernel takes 20 ms.
 *
 *   EMULATION_ORDER=reverse    blocks, warps and lanes run from last to first
 *   EMULATION_MEMORY_MIB=N     of each of the two devices; default 2048
 *   EMULATION_PROCESSORS=N     of each device; default 3
 *   EMULATION_FAULT_FILE=PATH  once it exists, the next kernel has a sticky error
 *   EMULATION_MACHINE=KIND     instead of sm_90 cards with 227 KiB of shared memory for a block:
 *       sm80                   sm_80 cards with 99 KiB, on which kernels cannot overlap
 *       broken-pdl             cards on which kernels that overlap silently give wrong results
 *       racy                   cards on which they do so once, after 20 crowded passes
 *       noisy                  sm_80 cards on which one kernel in eight is held up
 *       no-driver, old-driver, no-gpu, old-gpu
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    /* These count from the start of the process. Captured work does not count. */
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

    /*
     * The device memory that kernels and products have touched. A byte counts once for each of
     * them.
     */
    size_t read_bytes;
    size_t written_bytes;

    /* The bytes that kernels have loaded from the watched range. Here every load counts. */
    size_t watched_bytes;

    /* The overlapping kernels of over 100 KiB that left a processor room for a second block. */
    size_t crowding_kernels;

    size_t live_objects; /* Allocations, streams, events, graphs and handles. */
} EmulationCounts;

EmulationCounts emulation_counts(void);

/* Returns false under a sanitizer, where plain loads and stores are neither checked nor counted. */
bool emulation_sees_accesses(void);

/* Makes this range of device memory the one that `watched_bytes` counts the loads from. */
void emulation_watch(const void *data, size_t size);

/* Fails the call that brings `calls` to `number`, and with `is_sticky` all later calls too. */
void emulation_fail_call(size_t number, bool is_sticky);

/* Returns to the state of a new process, with no error and nothing allocated. */
void emulation_reset(void);

#ifdef __cplusplus
}
#endif
