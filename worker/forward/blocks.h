/*
 * The blocks that a forward pass is made of, and the steps that they share. Each kind of block has
 * a file of its own, and forward.c calls them in the order of the model's table of layers.
 *
 * A block leaves its output in `hidden` and does not add it to the residual. The next block's norm
 * does that, so that the addition and the norm are one kernel.
 */
#pragma once

#include "worker/forward/forward.h"

/* The activations that one block hands to the next. */
typedef struct {
    const Batch *batch; /* The plan's tokens, or only its outputs. */
    float *residual;
    float *hidden;
    const BlockSites *producer; /* The block whose output is in `hidden`. NULL before the first. */
} Rows;

/* Embeds the plan's tokens, and computes RoPE's rotations for their positions. */
Rows embedding_block(const Forward *pass);

/* Fills the workspace's `layer_embeddings`. `rows` are what embedding_block returned. */
void embed_for_layers(const Forward *pass, Rows rows);

/* A layer mixes its tokens with one of these two. */
Rows attention_block(const Forward *pass, Rows rows, const Layer *layer);
Rows recurrent_block(const Forward *pass, Rows rows, const Layer *layer);

/* `next` holds the projections that will run after this block, which a back end may prefetch. */
Rows mlp_block(const Forward *pass, Rows rows, const Layer *layer, Sites next);
Rows layer_embedding_block(const Forward *pass, Rows rows, const Layer *layer, Sites next);
Rows experts_block(const Forward *pass, Rows rows, const Layer *layer);

/* Drops the rows of the tokens that give no output. */
Rows keep_outputs(const Forward *pass, Rows rows);

/* Applies the final norm and the head, and samples. */
void output_block(const Forward *pass, Rows rows);

/* Does what output_block does, and computes the plan's reads too. `rows` must be all tokens. */
void output_block_with_reads(const Forward *pass, Rows rows);

/* Returns a norm's weight. For NO_SITE it returns a vector that the kernels skip. */
SiteVector block_vector(const Forward *pass, size_t site);

/* Adds the last block's output to the residual, and writes the normalised sum to `hidden`. */
void block_normalize(const Forward *pass, Rows rows, size_t site);

/* Returns the operation that block_normalize runs, for a caller that needs to change it. */
Norm block_norm(const Forward *pass, Rows rows, size_t site);

/* One matrix product. The fields after `next` are those of Linear in kernels/operands.h. */
typedef struct {
    Sites sites;
    Sites next; /* The projections that will run after these, if there are any. */
    const float *input;
    float *output;
    float *gated;
} BlockProduct;

void block_project(const Forward *pass, const Batch *batch, BlockProduct product);

/* Ends a layer's mixer by projecting the workspace's `mixed`. */
Rows block_finish_mixer(const Forward *pass, Rows rows, const Layer *layer);
