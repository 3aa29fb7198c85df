#pragma once

#include "kernels/backend.h"

/* NOT_FOUND means that the machine has no such GPU, rather than one that cannot be used. */
Status cuda_backend_create(int ordinal, Backend **backend);

/* The ideas that make a pass fast, so that a benchmark can show what each is worth. */
typedef struct {
    bool pins_products;     /* Off: cuBLASLt's first choice, whose bits depend on the batch. */
    bool overlaps_kernels;  /* PDL, where the card has it and the warm-up found it sound. */
    bool prefetches;        /* A product ends by fetching the start of the next into L2. */
    bool shrinks_early;     /* LoRA's shrink runs beside the base product. */
    bool splits_keys;       /* Many blocks share the keys of one decode row. */
    bool splits_vocabulary; /* Many blocks share the logits of one row. */
    bool replays_graphs;
} CudaTuning;

#define CUDA_EVERY_IDEA ((CudaTuning){true, true, true, true, true, true, true})

/* Between passes. A back end starts with every idea. */
void cuda_set_tuning(Backend *backend, CudaTuning tuning);
