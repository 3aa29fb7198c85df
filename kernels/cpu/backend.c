/* The CPU back end's life cycle and memory. */
#include "kernels/cpu/backend.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "common/arithmetic.h"
#include "common/system.h"
#include "kernels/cpu/blocks.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/experts.h"
#include "kernels/cpu/recurrence.h"

/* Raise this whenever a kernel's arithmetic changes: it is part of `numerics_id`. */
enum {
    NUMERICS_VERSION = 2
};

/* Up to this many tokens, at the longest context, can have their spans shared among threads. */
enum {
    SHARING_TOKENS = 8
};

#define HUGE_PAGE_SIZE (2 * MEBIBYTE)

static Status cpu_allocate(Backend *backend, size_t size, DeviceMemory *memory)
{
    (void)backend;
    void *data = NULL;

    if (size >= HUGE_PAGE_SIZE) {
        data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (data == MAP_FAILED) {
            data = NULL;
        } else {
            /* A decode step reads every weight once, so small pages would mean a TLB miss each. */
            madvise(data, size, MADV_HUGEPAGE);
        }
    } else if (posix_memalign(&data, DEVICE_ALIGNMENT, larger(size, 1)) != 0) {
        data = NULL;
    }

    if (data == NULL) {
        return failure_of(CAUSE_OUT_OF_MEMORY, STATUS_RESOURCE_EXHAUSTED,
                          "out of memory: cannot allocate %zu MiB", divide_up(size, MEBIBYTE));
    }
    *memory = (DeviceMemory){data, size};
    return success();
}

static void cpu_release(Backend *backend, DeviceMemory *memory)
{
    (void)backend;

    if (memory->size >= HUGE_PAGE_SIZE) {
        munmap(memory->data, memory->size);
    } else {
        free(memory->data);
    }
    *memory = (DeviceMemory){0};
}

static Status cpu_free_memory(Backend *backend, size_t *size)
{
    (void)backend;
    *size = system_free_memory();
    return success();
}

static Status cpu_write_matrix(Backend *backend, const Matrix *matrix, TensorRows rows)
{
    (void)backend;
    layout_write_rows(matrix, rows);
    return success();
}

static Status cpu_read_matrix(Backend *backend, const Matrix *matrix, size_t first_row,
                              size_t count, float *host)
{
    (void)backend;

    for (size_t row = 0; row < count; row++) {
        layout_read_row(matrix, first_row + row, host + row * matrix->columns);
    }
    return success();
}

static Status cpu_copy(Backend *backend, void *destination, const void *source, size_t size)
{
    (void)backend;
    memcpy(destination, source, size);
    return success();
}

static size_t rounded_count(const PassLimits *limits)
{
    size_t copies = 1 + (limits->has_input_orders ? MAX_LINEAR_PARTS : 0);
    size_t for_linear = copies * rounded_size(limits->tokens, limits->input_width);
    size_t for_experts = rounded_size(limits->tokens * limits->mixture.chosen,
                                      larger(limits->hidden_size, limits->mixture.width));

    return limits->has_integer_matrices ? larger(for_linear, for_experts) : 0;
}

/* In a mixture, a token is shrunk for the gate and the up of each expert that it takes. */
static size_t shrunk_count(const PassLimits *limits)
{
    return larger(MAX_LINEAR_PARTS, 2 * limits->mixture.chosen) * limits->tokens * SHRUNK_STRIDE;
}

static Status cpu_prepare(Backend *backend, const PassLimits *limits)
{
    Cpu *cpu = cpu_of(backend);
    size_t for_attention = (size_t)2 * MOST_QUERIES * partial_size(MAX_HEAD_SIZE);
    size_t for_sampling = 2 * round_up(limits->vocab_size, LANES);

    cpu->scratch_count =
        larger(larger(BLOCK_SCRATCH, RECURRENCE_SCRATCH), larger(for_attention, for_sampling));
    cpu->partials_count = SHARING_TOKENS * limits->query_heads *
                          divide_up(limits->context, SPAN_KEYS) * partial_size(limits->head_size);

    cpu->scratch = allocate_lines(cpu->thread_count * cpu->scratch_count);
    cpu->shrunk = allocate_lines(shrunk_count(limits));
    cpu->reordered = allocate_lines(
        limits->has_input_orders ? MAX_LINEAR_PARTS * limits->tokens * limits->input_width : 1);
    cpu->rounded = calloc(larger(rounded_count(limits), 1), sizeof *cpu->rounded);
    cpu->partials = allocate_lines(cpu->partials_count);
    cpu->runs = calloc(limits->tokens, sizeof *cpu->runs);

    if (cpu->scratch == NULL || cpu->shrunk == NULL || cpu->reordered == NULL ||
        cpu->rounded == NULL || cpu->partials == NULL || cpu->runs == NULL) {
        return out_of_memory("the kernels' scratch space");
    }
    if (limits->mixture.count > 0) {
        TRY(experts_scratch_create(limits, &cpu->experts));
    }

    /* Quantised weights are read in half the time, and only integers are multiplied any faster. */
    bool unpacks = limits->quantized_weights > 0 && !limits->has_integer_matrices;
    backend->draft_costs.ridge = cpu->instruction_set->ridge / (unpacks ? 2.0F : 1.0F);

    /* Only integer products tell apart the instruction sets that share a table. */
    if (limits->has_integer_matrices) {
        snprintf(backend->name, sizeof backend->name, "cpu:%s", cpu->instruction_set->name);
    }
    return success();
}

/*
 * The caller's thread is one of those that compute, so there is no spare core to start on. Leaving
 * all the work to `collect` lets the caller deliver the last pass's tokens before this one runs.
 */
static void cpu_launch(Backend *backend, const Computation *computation)
{
    cpu_of(backend)->computation = *computation;
}

static Status cpu_collect(Backend *backend, Sampled *sampled)
{
    Cpu *cpu = cpu_of(backend);
    fenv_t callers = use_default_arithmetic();

    cpu->plan = cpu->computation.plan;
    cpu->sampled = sampled;
    cpu->computation.issue(cpu->computation.context);

    backend->returned_logits = cpu->computation.logits;
    backend->returned_values = cpu->computation.values;
    backend->returned_experts = cpu->computation.routed_experts;
    fesetenv(&callers);
    return success();
}

static Status cpu_copy_page(Backend *backend, const KvPool *pool, size_t source, size_t target)
{
    return cpu_copy(backend, kv_page(pool, target), kv_page(pool, source), pool->page_size);
}

static Status cpu_health(Backend *backend)
{
    (void)backend;
    return success();
}

static void cpu_destroy(Backend *backend)
{
    Cpu *cpu = cpu_of(backend);

    pool_destroy(cpu->pool);
    free(cpu->scratch);
    free(cpu->shrunk);
    free(cpu->reordered);
    free(cpu->rounded);
    free(cpu->partials);
    free(cpu->runs);
    experts_scratch_destroy(cpu->experts);
    free(cpu);
}

static const Backend cpu_table = {
    .multiplies_integers = true,
    .prefill_tokens = 256,
    .draft_costs = {.least_chance = 0.15F},
    .destroy = cpu_destroy,
    .health = cpu_health,
    .allocate = cpu_allocate,
    .release = cpu_release,
    .free_memory = cpu_free_memory,
    .matrix_size = layout_matrix_size,
    .kv_layer_size = layout_kv_layer_size,
    .kv_page_size = layout_kv_page_size,
    .write_matrix = cpu_write_matrix,
    .read_matrix = cpu_read_matrix,
    .upload = cpu_copy,
    .download = cpu_copy,
    .prepare = cpu_prepare,
    .launch = cpu_launch,
    .collect = cpu_collect,
    .copy_page = cpu_copy_page,
    .embed = cpu_embed,
    .rotations = cpu_rotations,
    .norm = cpu_norm,
    .linear = cpu_linear,
    .experts = cpu_experts,
    .attention = cpu_attention,
    .gate = cpu_gate,
    .merge = cpu_merge,
    .recurrence = cpu_recurrence,
    .gather = cpu_gather,
    .scale_logits = cpu_scale_logits,
    .sample = cpu_sample,
    .read_out = cpu_read_out,
};

Status cpu_backend_create(const char *instruction_set, size_t threads, Backend **backend)
{
    const InstructionSet *set = instruction_set_find(instruction_set);
    if (set == NULL) {
        return failure(STATUS_UNIMPLEMENTED,
                       "device 'cpu:%s' is not available here; 'cpu' picks the best that is",
                       instruction_set);
    }

    Cpu *cpu = calloc(1, sizeof *cpu);
    if (cpu == NULL) {
        return out_of_memory("the CPU back end");
    }

    *cpu = (Cpu){cpu_table, set, set->routines, .thread_count = threads};
    cpu->table.threads = threads;
    snprintf(cpu->table.name, sizeof cpu->table.name, "cpu:%s", set->routines->name);
    snprintf(cpu->table.numerics, sizeof cpu->table.numerics, "cpu-%s-v%d", set->routines->name,
             NUMERICS_VERSION);

    Status status = pool_create(threads, &cpu->pool);
    if (failed(status)) {
        cpu_destroy(&cpu->table);
        return status;
    }
    *backend = &cpu->table;
    return success();
}
