#pragma once

#include "kernels/backend.h"

/* Returns NOT_FOUND if the machine has no such GPU, and another code if it cannot be used. */
Status cuda_backend_create(int ordinal, Backend **backend);

/* Switches for the optimisations of a pass, so that a benchmark can show what each is worth. */
typedef struct {
    /* If off, cuBLASLt's first choice runs, whose bits depend on the batch. */
    bool pins_products;

    bool overlaps_kernels;  /* Use PDL, if the card has it and the warm-up found it sound. */
    bool shrinks_early;     /* LoRA's shrink runs beside the base product. */
    bool splits_keys;       /* Many blocks share the keys of one decode row. */
    bool splits_vocabulary; /* Many blocks share the logits of one row. */
    bool replays_graphs;
} CudaTuning;

#define CUDA_EVERY_IDEA ((CudaTuning){true, true, true, true, true, true})

/* Call this only between passes. A back end starts with every switch on. */
void cuda_set_tuning(Backend *backend, CudaTuning tuning);
