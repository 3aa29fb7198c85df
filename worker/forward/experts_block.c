#include "worker/forward/blocks.h"

Rows experts_block(const Forward *pass, Rows rows, const Layer *layer)
{
    const ModelWeights *model = pass->model;
    const BlockSites *sites = &layer->mlp;
    size_t stacks = layer->experts.stacks.first;
    const PassBuffers *work = pass->work;
    Experts experts = {
        .batch = rows.batch,
        .parts = &model->matrices[stacks],
        .first_site = stacks,
        .kind = product_bit(&model->table, stacks),
        .mixture = model->config.mixture,
        .activation = model->config.activation,
        .router_logits = work->projected,
        .input = rows.hidden,
        .output = work->hidden,
    };

    block_normalize(pass, rows, sites->norm);
    block_project(
        pass, rows.batch,
        (BlockProduct){layer->experts.router, .input = rows.hidden, .output = work->projected});
    model->backend->experts(model->backend, &experts);

    return (Rows){rows.batch, rows.residual, work->hidden, sites};
}
