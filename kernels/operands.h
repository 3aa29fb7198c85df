/*
 * What the operations of a back end work on.
 *
 * Every pointer marked "device" is device memory: only the back end may follow it. Activations are
 * float32, one dense row per token.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/activation.h"
#include "common/capacity.h"
#include "common/mixture.h"
#include "common/query_growth.h"
#include "common/weight_format.h"

enum {
    PAGE_TOKENS = 16,
    MAX_LINEAR_PARTS = 3,
    MAX_TOP_LOGPROBS = 20,
    MAX_DECODE_TOKENS = 16, /* The most tokens in a decode row: the newest, and a draft. */
};

typedef struct {
    void *data; /* device */
    size_t size;
} DeviceMemory;

/* How a matrix will be read. The back end picks a layout to suit. */
typedef enum {
    MATRIX_PRODUCT, /* Many long rows: a projection, an embedding. */
    MATRIX_SHRINK,  /* Few long rows: LoRA's A. */
    MATRIX_EXPAND,  /* Many short rows: LoRA's B. */

    /*
     * A MATRIX_PRODUCT with integer codes, whose inputs are rounded to 8 bits. Each run of 32
     * inputs shares a scale, which is the largest |x[2i]| + |x[2i + 1]| divided by 127. Only a back
     * end with `multiplies_integers` accepts one.
     */
    MATRIX_INTEGER,
} MatrixUse;

/* A matrix has PyTorch's shape, [rows, columns], with a row for each output. */
typedef struct {
    void *data; /* device, in the back end's own layout; NULL if there is no such matrix */
    DType dtype;
    MatrixUse use;
    size_t rows;
    size_t columns;

    /*
     * LoRA's factors are never quantised. A 16-bit product rounds dequantised weights to `dtype`.
     */
    WeightFormat format;
} Matrix;

/*
 * What an adapter changes at one site. The engine numbers the sites, and an adapter is an array of
 * these with one entry for each. Whatever is zero changes nothing. With all of it, a projection is
 *
 *   y = gain * (weight x + scale * B A x) + bias
 *
 * and an embedding is the same for a one-hot x, with `weight` transposed.
 *
 * An adapter may move between passes: adapter_sites_rebase must know every pointer here.
 */
typedef struct {
    Matrix lora_a; /* [rank, inputs] */
    Matrix lora_b; /* [outputs, rank] */
    float scale;

    Matrix weight;       /* If it exists, it replaces the base's weight. */
    const float *vector; /* device: stands in for the base's bias, or for a norm's weight */
    const float *gain;   /* device */

    /*
     * These replace single rows of an embedding or a head. A site with them has no other field set.
     */
    Matrix token_rows;         /* MATRIX_SHRINK */
    const uint32_t *token_ids; /* device */
} AdapterSite;

static inline bool site_has_extras(const AdapterSite *site)
{
    return site->weight.data != NULL || site->vector != NULL || site->gain != NULL ||
           site->token_rows.data != NULL;
}

/* Neighbouring rows of activations that share an adapter. */
typedef struct {
    const AdapterSite *sites; /* device */
    uint32_t first;
    uint32_t count;
    bool has_extras;     /* At some site, the adapter has more than `lora_a` and `lora_b`. */
    uint32_t untargeted; /* The `kind` of each Linear for which it has no LoRA in any layer. */
} Segment;

/* Rows of activations, and their adapters in row order. A row in no segment is a base row. */
typedef struct {
    size_t count;
    const Segment *segments;
    size_t segment_count;
} Batch;

/* A norm's weight or a projection's bias. */
typedef struct {
    const float *base; /* device; NULL if the model has none */
    size_t site;       /* An adapter's own vector, if it has one, is at this site. */
} SiteVector;

/*
 * Changes one token's logit before sampling: adds `bias`, divides by `factor` (or multiplies, if
 * the logit is negative), and subtracts `penalty`.
 */
typedef struct {
    uint32_t token;
    float bias;
    float factor;
    float penalty;
} LogitAdjustment;

/* Says how to sample a token from one output's logits, and which given token to score, if any. */
typedef struct {
    float temperature; /* 0: the likeliest token. */
    uint32_t top_k;    /* 0: off. */
    float top_p;       /* 0 or 1: off. */
    float min_p;
    double draw;                        /* In [0, 1): where the draw falls among the candidates. */
    const uint8_t *allowed;             /* Host memory, a bit for each token; NULL allows all. */
    size_t allowed_size;                /* Tokens past these bytes are not allowed. */
    const LogitAdjustment *adjustments; /* Host memory, with no token twice. */
    uint32_t adjustment_count;
    uint32_t top_count; /* At most MAX_TOP_LOGPROBS, and at most the vocabulary. */
    bool scores;
    uint32_t scored_token;
} SamplerSettings;

typedef struct {
    uint32_t token;
    float logprob;
} TokenLogprob;

/* Every logprob is the model's own, before adjustments, masks and temperature. */
typedef struct {
    uint32_t token;
    float logprob; /* NaN if the logits were not all finite; the rest then means nothing. */
    TokenLogprob top_logprobs[MAX_TOP_LOGPROBS]; /* The likeliest tokens, in order. */

    /* These are set if the output scores a token. The rank counts the tokens at least as likely. */
    TokenLogprob scored;
    uint32_t scored_rank;
} Sampled;

typedef enum {
    READ_HIDDEN, /* The hidden state itself. */
    READ_SCORES, /* The hidden state's product with every row of the score head. */
    READ_YES_NO, /* The logit of `yes_token` minus the logit of `no_token`. */
} ReadKind;

/* A request for floats, called values, that are made from one token's final hidden state. */
typedef struct {
    ReadKind kind;
    uint32_t token;           /* An index among the plan's tokens. */
    const AdapterSite *sites; /* device: the adapter that applies to the head, or NULL */
    size_t first_value;       /* Where the result starts among the values of the pass. */
    uint32_t value_count;
    uint32_t yes_token;
    uint32_t no_token;
} Read;

/* One forward pass, in host memory. It is built once and serves every layer. */
typedef struct {
    Batch tokens;
    const uint32_t *token_ids;
    const uint32_t *positions;
    const uint32_t *page_tables; /* For each token, where its sequence starts in `pages`. */
    const uint32_t *pages;
    size_t page_count;

    Batch outputs;                 /* The tokens whose logits are computed. */
    const uint32_t *output_tokens; /* The index of each output among `tokens`. */
    const SamplerSettings *samplers;

    const Read *reads; /* A token has at most one read, and is then not among the outputs. */
    size_t read_count;

    /* This is set if every token is an output, and no row has more than MAX_DECODE_TOKENS. */
    bool is_decode;
} Plan;

/* The most that any plan or operation will ask for. A back end sizes its scratch memory by it. */
typedef struct {
    size_t rows;
    size_t tokens;
    size_t outputs; /* This is at least `rows`. */
    size_t context;
    size_t pages;       /* The entries of all page tables together. */
    size_t adjustments; /* The logit adjustments of all outputs together. */
    size_t values;      /* The floats of all reads together. */
    size_t vocab_size;
    size_t query_heads;
    size_t head_size;
    size_t input_width; /* The widest input of any projection. */
    size_t hidden_size;
    Mixture mixture;

    /*
     * Projections take their inputs in this type. If it has 16 bits, so do all their weights and
     * LoRA's factors. With float32, those may be of any type.
     */
    DType input_dtype;

    /*
     * The most weights that one Linear of a layer has, with each row padded to whole groups. It is
     * 0 if the model has no quantised weights.
     */
    size_t quantized_weights;
    bool has_input_orders;
    bool has_integer_matrices;
} PassLimits;

typedef struct {
    DeviceMemory memory; /* In the back end's own layout. */
    DType dtype;
    size_t layer_count;
    size_t head_count;
    size_t head_size;
    size_t page_count;
    bool is_fp8; /* The pool holds codes, as in fp8.h. They widen to `dtype`, which is then f16. */
} KvPool;

/* Returns the name that --kv-dtype has for the pool's type. */
static inline const char *kv_type_name(const KvPool *pool)
{
    return pool->is_fp8 ? "fp8" : dtype_name(pool->dtype);
}

/* output = the row of `table` for each token, times `scale` */
typedef struct {
    const Matrix *table;
    float *output; /* device */
    size_t site;
    float scale;
} Embed;

/*
 * Ends one block and begins the next:
 *
 *   values = RMSNorm(values) * post_weight, if there is such a weight
 *   residual += values * added_scale, unless that is zero
 *   values = RMSNorm(residual) * weight
 */
typedef struct {
    float *residual; /* device */
    float *values;   /* device */
    SiteVector weight;
    size_t width;
    float epsilon;
    SiteVector post_weight;
    float added_scale;
    bool is_for_outputs; /* The rows are the plan's outputs, and not its tokens. */
    bool keeps_floats;   /* The next operation is not a Linear, so it needs `values` in float32. */
} Norm;

/* Projections of one input, side by side in one output, each with its rows' adapters applied. */
typedef struct {
    const Batch *batch; /* The plan's tokens, or its outputs. */
    const Matrix *parts;
    const float *const *biases; /* For each part: device, or NULL. */
    size_t part_count;
    size_t first_site;  /* The parts' sites are consecutive. */
    uint32_t kind;      /* One bit, which names this Linear and its likes in the other layers. */
    const float *input; /* device */
    float *output;      /* device */

    /* For each part, NULL or a device array that gives the input index of each of its columns. */
    const uint32_t *input_orders[MAX_LINEAR_PARTS];

    /*
     * If this is not NULL, it is device memory that gets activation(gate) * up, and `output` is
     * only scratch space. Gate and up are the two parts, or the two halves of a single part.
     */
    float *gated;
    Activation activation;

    /* The CPU prefetches the weights and factors of the batch's next Linear, which these name. */
    const Matrix *next_parts;
    size_t next_site;
    size_t next_count;
} Linear;

static inline size_t gated_width(const Linear *linear)
{
    return linear->part_count == 1 ? linear->parts[0].rows / 2 : linear->parts[0].rows;
}

enum {
    EXPERT_GATE,
    EXPERT_UP,
    EXPERT_DOWN,
    EXPERT_PARTS,
};

/*
 * For each row, the sum over its chosen experts of weight * down(activation(gate x) * up x), which
 * is added up in the order of their choice: see mixture.h. A row whose logits are not all finite
 * gets NaN, and disturbs no other.
 *
 * Each part stacks its experts' matrices: with n outputs, expert e has rows [e * n, e * n + n). An
 * adapter may have only LoRA at these sites, with its factors stacked in the same way, as
 * [count * rank, inputs] and [count * n, rank]. A factor with the rows of just one expert is shared
 * by all. The gate's A and the up's may be the same memory.
 */
typedef struct {
    const Batch *batch;  /* The plan's tokens, or its outputs. */
    const Matrix *parts; /* The gate, up and down projections, whose sites are consecutive. */
    size_t first_site;
    uint32_t kind; /* As in Linear. */
    Mixture mixture;
    Activation activation;

    const float *router_logits; /* device: `mixture.count` for each row */
    const float *input;         /* device: the same that the router's Linear has just read */
    float *output;              /* device; it may be `input` */
} Experts;

/*
 * Normalises each query and key head if there are weights for that, applies RoPE, stores keys and
 * values in the pool, and attends causally.
 */
typedef struct {
    const KvPool *pool;
    size_t layer;
    size_t query_heads;
    size_t window; /* A token sees this many keys, its own included; 0 for all. */
    float scale;   /* A key's score is its product with the query, times this. */
    float cap;     /* Unless it is zero, a score becomes cap * tanh(score / cap). */
    QueryGrowth query_growth;
    SiteVector query_norm;
    SiteVector key_norm;
    float epsilon;
    size_t rotary_size;     /* RoPE turns this many of a head's dimensions, the first ones. */
    const float *rotations; /* device, from Rotations */
    float *projected;       /* device: queries, keys and values side by side; overwritten */
    float *output;          /* device */
} Attention;

/* For each token, the cosines and then the sines of position * frequency, times `amplitude`. */
typedef struct {
    const float *frequencies; /* device, rotary_size / 2 of them */
    size_t rotary_size;
    float amplitude;
    float *output; /* device */
} Rotations;

/* Copies the rows of the plan's output tokens. */
typedef struct {
    const float *input; /* device */
    float *output;      /* device */
    size_t width;
} Gather;

/* Multiplies each output's logits by `scale`, and then caps them as Attention does its scores. */
typedef struct {
    float *logits; /* device */
    size_t vocab_size;
    float scale;
    float cap;
} ScaleLogits;

/* Samples and scores each output, as the plan's samplers say. */
typedef struct {
    const float *logits; /* device */
    size_t vocab_size;
} Sample;

/* A projection from the final hidden state, of which ReadOut computes single outputs. */
typedef struct {
    Matrix weight;               /* The base may have none, if every read's adapter has one. */
    SiteVector bias;             /* `bias.site` is the head's site, even if it has no bias. */
    const uint32_t *input_order; /* device; as in Linear */
} Head;

/* Computes the values of each of the plan's reads, without rounding the hidden state. */
typedef struct {
    const float *hidden; /* device: a row for each of the plan's tokens */
    size_t width;
    Head score_head;
    Head lm_head;
    float logit_scale; /* These two are applied as in ScaleLogits. */
    float logit_cap;
    float *values; /* device */
} ReadOut;
