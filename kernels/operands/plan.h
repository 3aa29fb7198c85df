/* The plan of one forward pass, and the limits of all plans. */
#pragma once

#include "common/delta_net.h"
#include "common/mixture.h"
#include "kernels/operands/weights.h"

enum {
    PAGE_TOKENS = 16,
    MAX_TOP_LOGPROBS = 20,
    MAX_DECODE_TOKENS = 16, /* The most tokens in a decode row: the newest, and a draft. */
};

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

#define NO_STATE UINT32_MAX

typedef struct {
    uint32_t after; /* The state is saved once it has taken this many of the row's steps. */
    uint32_t state;
} StateSave;

/*
 * What the recurrent layers do for one row. Its steps are the first `confirmed` tokens that wait in
 * `inputs`, and then its own. States and inputs are named by where their pages start in the plan's
 * `pages`. A state changes only by a save, which may overwrite `source`. Other rows may read the
 * same source, but then no row saves to it.
 */
typedef struct {
    uint32_t first_token;
    uint32_t token_count;
    uint32_t source; /* NO_STATE stands for zeros. */
    uint32_t confirmed;
    uint32_t inputs;
    bool stores_inputs; /* The row has at most MAX_DECODE_TOKENS, which replace those that wait. */
    uint32_t save_count;
    StateSave saves[1 + MAX_ROW_CHECKPOINTS]; /* These are in no order, and `after` may repeat. */
} StateRow;

/* One forward pass, in host memory. It is built once and serves every layer. */
typedef struct {
    Batch tokens;
    const uint32_t *token_ids;
    const uint32_t *positions;

    /*
     * `page_tables[table * tokens.count + token]` is the index in `pages` that the entry for the
     * first page of the token's sequence has, or would have. A layer with a window reads no entry
     * before that of the first key which the row's first token sees, so those may be other rows'.
     */
    const uint32_t *page_tables;
    size_t table_count; /* This is the same in all plans of one model. */
    const uint32_t *pages;
    size_t page_count;

    const StateRow *state_rows; /* With recurrent layers, these cover all tokens in order. */
    size_t state_row_count;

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
    size_t table_count;    /* This is at most MAX_PAGE_TABLES. */
    size_t pages;          /* The entries of all page tables and states together. */
    size_t adjustments;    /* The logit adjustments of all outputs together. */
    size_t values;         /* The floats of all reads together. */
    size_t routed_experts; /* The chosen experts of all tokens in all layers. */
    size_t vocab_size;
    size_t query_heads;
    size_t head_size;
    size_t input_width; /* The widest input of any projection. */
    size_t hidden_size;
    Mixture mixture;
    DeltaNet delta_net;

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
