/* A gated delta net, which three layers in four of Qwen3.5 have in place of attention. */
#include "worker/forward/blocks.h"

static void recur(const Forward *pass, const Layer *layer)
{
    const ModelWeights *model = pass->model;
    const DeltaNet *net = &model->config.delta_net;
    const DeltaNetSites *sites = &layer->delta_net;
    const PassBuffers *work = pass->work;
    size_t channels = conv_channels(net);
    size_t width = channels + net->value_heads * net->value_size;
    Recurrence recurrence = {
        .pool = pass->kv,
        .net = *net,
        .layer = layer->state,
        .channels = {work->projected, width},
        .z = {work->projected + channels, width},
        .b = {work->delta_gates, 2 * net->value_heads},
        .a = {work->delta_gates + net->value_heads, 2 * net->value_heads},
        .conv = model->vectors[sites->conv],
        .a_log = model->vectors[sites->a_log],
        .dt_bias = model->vectors[sites->dt_bias],
        .norm = block_vector(pass, sites->norm),
        .epsilon = model->config.norm_epsilon,
        .output = work->mixed,
    };

    model->backend->recurrence(model->backend, &recurrence);
}

/*
 * The four input projections are too many for one Linear. The two narrow ones are split off, since
 * they often have no LoRA and are not quantised. They go first, so that the wide product can hide
 * the prefetch for the output's.
 */
Rows recurrent_block(const Forward *pass, Rows rows, const Layer *layer)
{
    const BlockSites *sites = &layer->mixer;
    const PassBuffers *work = pass->work;

    block_normalize(pass, rows, sites->norm);
    block_project(
        pass, rows.batch,
        (BlockProduct){layer->delta_net.gates, .input = rows.hidden, .output = work->delta_gates});
    block_project(pass, rows.batch,
                  (BlockProduct){sites->inputs, sites->output, rows.hidden, work->projected});
    recur(pass, layer);
    return block_finish_mixer(pass, rows, layer);
}
