/* The CPU back end's state, shared by the files that implement its operations. */
#pragma once

#include <stdlib.h>

#include "common/thread_pool.h"
#include "kernels/backend.h"
#include "kernels/cpu/instruction_sets.h"

enum {
    SHRUNK_STRIDE = MAX_LORA_RANK + LANES, /* The spare line keeps rows in different cache sets. */

    /* The queries that go over a span of keys while it is in cache. */
    MOST_QUERIES = 48,
};

typedef struct ExpertsScratch ExpertsScratch;

typedef struct {
    Backend table; /* This is first, so that a Backend pointer is also a Cpu pointer. */
    const InstructionSet *instruction_set;
    const Routines *routines; /* The routines of that instruction set. */
    Pool *pool;
    size_t thread_count;

    float *shrunk; /* The products with LoRA's A, as [part, token, SHRUNK_STRIDE]. */

    /* A reordered copy of the input for each part that has an input order. */
    float *reordered;

    RoundedGroup *rounded; /* The input and its reordered copies, rounded for integer products. */
    float *scratch;        /* [thread, scratch_count] */
    size_t scratch_count;
    float *partials; /* The partial results of queries whose spans are shared among threads. */
    size_t partials_count;
    Range *runs; /* Attention's runs of tokens of one sequence, at most one for each token. */
    ExpertsScratch *experts; /* It is NULL for a model without experts. */

    /* The pass in flight. */
    Computation computation;
    const Plan *plan;
    Sampled *sampled;
} Cpu;

static inline Cpu *cpu_of(Backend *backend)
{
    return (Cpu *)backend;
}

/* Returns floats that start on a cache line, or NULL. The caller frees them. */
static inline float *allocate_lines(size_t count)
{
    void *floats = NULL;

    return posix_memalign(&floats, CACHE_LINE, count * sizeof(float)) == 0 ? floats : NULL;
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

/* Returns a row's segment, or NULL for a base row. */
static inline const Segment *batch_segment(const Batch *batch, size_t row)
{
    for (size_t low = 0, high = batch->segment_count; low < high;) {
        const Segment *segment = &batch->segments[(low + high) / 2];

        if (row < segment->first) {
            high = (low + high) / 2;
        } else if (row - segment->first >= segment->count) {
            low = (low + high) / 2 + 1;
        } else {
            return segment;
        }
    }
    return NULL;
}

/* Returns what a row's adapter does at `site`, or NULL for a base row. */
static inline const AdapterSite *batch_site(const Batch *batch, size_t row, size_t site)
{
    const Segment *segment = batch_segment(batch, row);

    return segment != NULL ? &segment->sites[site] : NULL;
}

static inline const float *vector_for_row(SiteVector vector, const Batch *batch, size_t row)
{
    const AdapterSite *site = batch_site(batch, row, vector.site);

    return site != NULL && site->vector != NULL ? site->vector : vector.base;
}

typedef void (*RowFunction)(const Cpu *cpu, const void *operands, size_t row, size_t thread);

/* Calls `function` for each row, on as many threads as rows of `width` cheap elements repay. */
void cpu_for_each_row(const Cpu *cpu, const Batch *batch, size_t width, RowFunction function,
                      const void *operands);

void cpu_embed(Backend *backend, const Embed *embed);
void cpu_rotations(Backend *backend, const Rotations *rotations);
void cpu_norm(Backend *backend, const Norm *norm);
void cpu_linear(Backend *backend, const Linear *linear);
void cpu_experts(Backend *backend, const Experts *experts);
void cpu_attention(Backend *backend, const Attention *attention);
void cpu_gate(Backend *backend, const Gate *gate);
void cpu_merge(Backend *backend, const Merge *merge);
void cpu_recurrence(Backend *backend, const Recurrence *recurrence);
void cpu_gather(Backend *backend, const Gather *gather);
void cpu_scale_logits(Backend *backend, const ScaleLogits *scale);
void cpu_sample(Backend *backend, const Sample *sample);
void cpu_read_out(Backend *backend, const ReadOut *read_out);

/* Computes activation(gate) * up for a Linear whose gate and up are the halves of one part. */
void cpu_gate_halves(const Cpu *cpu, const Linear *linear);
