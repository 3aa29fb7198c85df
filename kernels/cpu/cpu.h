/* The CPU back end's state, shared by the files that implement its operations. */
#pragma once

#include "common/thread_pool.h"
#include "kernels/backend.h"
#include "kernels/cpu/instruction_sets.h"

enum {
    SHRUNK_STRIDE = MAX_LORA_RANK + LANES, /* The spare line keeps rows in different cache sets. */
    MOST_QUERIES = 48,                     /* That go over a span of keys while it is in cache. */
};

typedef struct {
    Backend table; /* First, so that a Backend pointer is also a Cpu pointer. */
    const InstructionSet *instruction_set;
    const Routines *routines; /* Its table. */
    Pool *pool;
    size_t thread_count;

    float *shrunk;         /* LoRA's intermediate: [part, token, SHRUNK_STRIDE] */
    float *reordered;      /* The input of each part that has an order of its own. */
    RoundedGroup *rounded; /* The input, and then each of those, for integer products. */
    float *scratch;        /* [thread, scratch_count] */
    size_t scratch_count;
    float *partials; /* Of queries whose spans are shared among threads. */
    size_t partials_count;
    Range *runs; /* Attention's; at most one for each token. */

    /* The pass in flight. */
    Computation computation;
    const Plan *plan;
    Sampled *sampled;
} Cpu;

static inline Cpu *cpu_of(Backend *backend)
{
    return (Cpu *)backend;
}

static inline float *cpu_scratch(const Cpu *cpu, size_t thread)
{
    return cpu->scratch + thread * cpu->scratch_count;
}

static inline void cpu_multiply_and_fetch(const Cpu *cpu, const Product *product,
                                          Prefetcher *prefetcher)
{
    if (product->matrix->use == MATRIX_INTEGER) {
        cpu->instruction_set->integer_product(product, prefetcher);
    } else {
        cpu->routines->product(product, prefetcher);
    }
}

static inline void cpu_multiply(const Cpu *cpu, const Product *product)
{
    Prefetcher prefetcher;

    prefetcher_clear(&prefetcher);
    cpu_multiply_and_fetch(cpu, product, &prefetcher);
}

/* What a row's adapter does at `site`; NULL for a base row. */
static inline const AdapterSite *batch_site(const Batch *batch, size_t row, size_t site)
{
    for (size_t low = 0, high = batch->segment_count; low < high;) {
        const Segment *segment = &batch->segments[(low + high) / 2];

        if (row < segment->first) {
            high = (low + high) / 2;
        } else if (row - segment->first >= segment->count) {
            low = (low + high) / 2 + 1;
        } else {
            return &segment->sites[site];
        }
    }
    return NULL;
}

static inline const float *vector_for_row(SiteVector vector, const Batch *batch, size_t row)
{
    const AdapterSite *site = batch_site(batch, row, vector.site);

    return site != NULL && site->vector != NULL ? site->vector : vector.base;
}

void cpu_embed(Backend *backend, const Embed *embed);
void cpu_rotations(Backend *backend, const Rotations *rotations);
void cpu_norm(Backend *backend, const Norm *norm);
void cpu_linear(Backend *backend, const Linear *linear);
void cpu_attention(Backend *backend, const Attention *attention);
void cpu_gather(Backend *backend, const Gather *gather);
void cpu_scale_logits(Backend *backend, const ScaleLogits *scale);
void cpu_sample(Backend *backend, const Sample *sample);
void cpu_read_out(Backend *backend, const ReadOut *read_out);

/* The last step of a gated Linear whose gate and up are one part. */
void cpu_gate(const Cpu *cpu, const Linear *linear);
