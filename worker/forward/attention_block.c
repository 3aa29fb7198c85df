#include "worker/forward/blocks.h"

static Projected projections_of(const Layer *layer)
{
    if (layer->shares_cache) {
        return PROJECTED_Q;
    }
    return layer->values_are_keys ? PROJECTED_QK : PROJECTED_QKV;
}

static void attend(const Forward *pass, const Layer *layer)
{
    const ModelConfig *config = &pass->model->config;
    const PassBuffers *work = pass->work;
    Attention attention = {
        .pool = pass->kv,
        .cache = pass->kv_layers[layer->cache],
        .query_heads = config->query_heads,
        .window = layer->window,
        .scale = config->scales.attention,
        .cap = config->scales.attention_cap,
        .query_growth = config->query_growth,
        .query_norm = block_vector(pass, layer->query_norm),
        .key_norm = block_vector(pass, layer->key_norm),
        .normalizes_values = config->normalizes_values,
        .sinks = block_vector(pass, layer->sinks),
        .epsilon = config->norm_epsilon,
        .rotary_size = layer->rotary_size,
        .rotations = work->rotations[layer->rope],
        .projects = projections_of(layer),
        .has_gates = config->gates_attention,
        .projected = work->projected,
        .output = work->mixed,
    };

    pass->model->backend->attention(pass->model->backend, &attention);
}

Rows attention_block(const Forward *pass, Rows rows, const Layer *layer)
{
    const BlockSites *sites = &layer->mixer;
    const PassBuffers *work = pass->work;

    block_normalize(pass, rows, sites->norm);
    block_project(pass, rows.batch,
                  (BlockProduct){sites->inputs, sites->output, rows.hidden, work->projected});
    attend(pass, layer);
    return block_finish_mixer(pass, rows, layer);
}
