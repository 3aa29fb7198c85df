/* Gemma 4's small models give each token another embedding for every layer. */
#include "worker/forward/blocks.h"

void embed_for_layers(const Forward *pass, Rows rows)
{
    const ModelWeights *model = pass->model;
    const ModelConfig *config = &model->config;
    const LayerEmbeddingSites *sites = &model->table.layer_embeddings;
    const PassBuffers *work = pass->work;
    Embed embed = {&model->matrices[sites->table], work->layer_embeddings, sites->table,
                   sqrtf((float)config->layer_embedding_size)};
    Merge merge = {
        .batch = rows.batch,
        .terms = {{work->projected, block_vector(pass, sites->norm)}, {work->layer_embeddings}},
        .run_count = config->layer_count,
        .width = config->layer_embedding_size,

        /* This does what dividing the projection by sqrt(hidden_size) before its norm would. */
        .epsilon = config->norm_epsilon * (float)config->hidden_size,
        .scale = (float)M_SQRT1_2,
        .output = work->layer_embeddings,
    };

    model->backend->embed(model->backend, &embed);
    block_project(
        pass, rows.batch,
        (BlockProduct){sites->projection, .input = rows.residual, .output = work->projected});
    model->backend->merge(model->backend, &merge);
}

Rows layer_embedding_block(const Forward *pass, Rows rows, const Layer *layer, Sites next)
{
    const ModelWeights *model = pass->model;
    const BlockSites *sites = &layer->embedding;
    const PassBuffers *work = pass->work;
    size_t width = model->config.layer_embedding_size;
    Gate gate = {
        .batch = rows.batch,
        .activation = model->config.activation,
        .gates = work->projected,
        .output = work->mixed,
        .width = width,
        .factors = work->layer_embeddings + (size_t)(layer - model->table.layers) * width,
        .factor_stride = model->table.layer_count * width,
    };

    block_normalize(pass, rows, sites->norm);
    block_project(pass, rows.batch,
                  (BlockProduct){sites->inputs, sites->output, rows.hidden, work->projected});
    model->backend->gate(model->backend, &gate);
    block_project(pass, rows.batch, (BlockProduct){sites->output, next, work->mixed, work->hidden});

    return (Rows){rows.batch, rows.residual, work->hidden, sites};
}
