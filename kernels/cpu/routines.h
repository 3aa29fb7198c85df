/*
 * The inner loops of the CPU back end. simd/ is compiled once for each instruction set, and each
 * build fills one of these tables. A routine runs on the calling thread.
 */
#pragma once

#include <stdalign.h>

#include "kernels/cpu/layout.h"
#include "kernels/cpu/prefetch.h"

enum {
    BLOCK_PANELS = 6,    /* The most panels in a Product. */
    SLICE_INPUTS = 1024, /* The most inputs of a block that are kept in cache at once. */

    /* The spare lines keep panels in different cache sets. */
    WIDENED_PANEL = (SLICE_INPUTS + 11) * LANES,
    PRODUCT_SCRATCH = BLOCK_PANELS * WIDENED_PANEL,

    /* Attention takes keys in spans, at fixed positions, so threads can share one row's context. */
    SPAN_KEYS = 256,
    MOST_ATTENTION_PANELS = 4, /* The most panels in one of attention's tiles. */
};

typedef struct {
    size_t first;
    size_t end;
} Range;

/* Returns the intersection. If there is none, it is an empty range at the later start. */
static inline Range overlap(Range one, Range other)
{
    size_t first = larger(one.first, other.first);

    return (Range){first, larger(first, smaller(one.end, other.end))};
}

typedef struct {
    const Matrix *matrix;
    size_t first;
    size_t count;
} Panels;

/* Neighbouring inputs of one row, for a MATRIX_INTEGER. Each is its code times `scale`. */
typedef struct {
    int8_t codes[SMALLEST_GROUP];
    float scale;

    /*
     * Minus the sum of the codes, times 1 and times 128. These remove a zero point from a dot
     * product.
     */
    float negated_sum;
    int32_t negated_sum_128;
} RoundedGroup;

/*
 * Rounded rows are stored as [stretch, row, group], where a stretch is 32 groups of inputs. The
 * distance from one row to the next is then a constant, so a tile needs one pointer for all its
 * rows.
 */
enum {
    STRETCH_GROUPS = 32,
    STRETCH_INPUTS = STRETCH_GROUPS * SMALLEST_GROUP,
};

typedef struct {
    RoundedGroup *groups;
    size_t stretch_stride;
} RoundedRows;

static inline RoundedRows rounded_rows_from(RoundedRows rows, size_t first_row)
{
    return (RoundedRows){rows.groups + first_row * STRETCH_GROUPS, rows.stretch_stride};
}

/* Returns the first row's group that holds `input`. */
static inline RoundedGroup *rounded_group(RoundedRows rows, size_t input)
{
    return rows.groups + input / STRETCH_INPUTS * rows.stretch_stride +
           input % STRETCH_INPUTS / SMALLEST_GROUP;
}

/* Returns the number of groups that this many rows take. */
static inline size_t rounded_size(size_t rows, size_t inputs)
{
    return rows * divide_up(inputs, STRETCH_INPUTS) * STRETCH_GROUPS;
}

/* Some panels of `matrix` times some rows of activations. */
typedef struct {
    const Matrix *matrix;
    size_t first_panel;
    size_t panel_count;
    size_t row_count;
    const float *input;
    size_t input_stride;
    float *output; /* Where the first output of `first_panel` goes. */
    size_t output_stride;
    bool accumulate; /* Each sum starts from the value in `output`, and not from zero. */
    float *scratch;  /* PRODUCT_SCRATCH floats */
    Panels next;     /* What this thread multiplies next, if anything. */

    RoundedRows rounded; /* The input of a MATRIX_INTEGER, which never accumulates. */
} Product;

static inline size_t product_width(const Product *product)
{
    return smaller(product->panel_count * LANES,
                   product->matrix->rows - product->first_panel * LANES);
}

/* A product routine also fetches the memory that is queued in `prefetcher`. */
typedef void ProductRoutine(const Product *product, Prefetcher *prefetcher);

/* output = scale * A input, for rows of input that lie back to back */
typedef struct {
    const Matrix *lora_a;
    float scale;
    size_t row_count;
    const float *input;
    float *output;
    size_t output_stride;
    const void *next; /* The weights that this thread reads next, or NULL. */
} Shrink;

/* One query head of one token. */
typedef struct {
    const float *values;
    Range keys; /* The positions that the query attends to. */
    float *output;
} Query;

/* The keys of one KV head in a list of pages. */
typedef struct {
    const char *blocks;
    const uint32_t *pages;
    size_t page_count;
} KeyPages;

/* Queries of one sequence that share a KV head, in position order, and one span of their keys. */
typedef struct {
    KvHead head;
    const uint32_t *pages;
    size_t index;
    const Query *queries;
    size_t query_count;
    float scale; /* `scale` and `cap` are as in Attention. */
    float cap;
    KeyPages next; /* The keys that this thread reads next. */
} Span;

/* A query's softmax over some of its keys, before the division. It is all zero for no keys. */
typedef struct {
    float largest;
    float total;
    alignas(CACHE_LINE) float sums[];
} Partial;

/* Returns the floats of one Partial, with room for a whole tile's sums. */
static inline size_t partial_size(size_t head_size)
{
    return sizeof(Partial) / sizeof(float) +
           round_up(head_size, (size_t)MOST_ATTENTION_PANELS * LANES);
}

static inline Partial *partial_at(float *partials, size_t size, size_t index)
{
    return (Partial *)(partials + index * size);
}

typedef struct HeadRecurrence HeadRecurrence;

typedef struct {
    const char *name;

    ProductRoutine *product;
    void (*round_inputs)(const float *values, size_t count, RoundedRows row);
    void (*shrink)(const Shrink *shrink);

    void (*norm)(const Norm *norm, size_t row, const float *weight);
    void (*gate)(Activation activation, const float *gates, const float *ups, size_t width,
                 float *output);
    void (*clamped_gate)(Clamp clamp, const float *gates, const float *ups, size_t width,
                         float *output);
    void (*sigmoid_gate)(const float *gates, size_t width, float *values);
    void (*scale_logits)(const ScaleLogits *scale, size_t row);
    void (*rotate)(float *head, const float *rotation, size_t rotary_size);

    /* `slot` is page * PAGE_TOKENS plus the token's index in the page. */
    void (*store_kv)(const KvHead *head, size_t slot, const float *key, const float *value);

    /*
     * `attend` writes a Partial for each query. To get a query's output, `merge` its Partials in
     * the order of their spans, and `conclude` the result.
     */
    void (*attend)(const Span *span, float *partials);
    void (*merge)(Partial *earlier, const Partial *later, size_t head_size, float scale);
    void (*conclude)(const Partial *partial, size_t head_size, float *output);

    void (*recur)(const HeadRecurrence *head);

    /* `scratch` has 2 * round_up(vocab_size, LANES) floats. */
    Sampled (*sample)(const float *logits, size_t vocab_size, const SamplerSettings *sampler,
                      float *scratch);
} Routines;

extern const Routines routines_portable;
extern const Routines routines_avx2; /* Only x86-64 builds have these two. */
extern const Routines routines_avx512;
extern const Routines routines_neon; /* Only Arm builds have this. */

/*
 * The products for a MATRIX_INTEGER. They are not in Routines, because processors that share a
 * table may have different dot-product instructions.
 */
ProductRoutine integer_product_portable;
ProductRoutine integer_product_avx2;
ProductRoutine integer_product_avxvnni;
ProductRoutine integer_product_avx512vnni;
ProductRoutine integer_product_neon;
ProductRoutine integer_product_neondot;
