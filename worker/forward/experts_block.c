#include "worker/forward/blocks.h"

Rows experts_block(const Forward *pass, Rows rows, const Layer *layer)
{
    const ModelWeights *model = pass->model;
    const BlockSites *sites = &layer->mlp;
    const PassBuffers *work = pass->work;
    Experts experts = {
        .batch = rows.batch,
        .parts = &model->matrices[sites->output.first],
        .first_site = sites->output.first,
        .kind = product_kind(&model->table, sites->output),
        .mixture = model->config.mixture,
        .activation = model->config.activation,
        .router_logits = work->projected,
        .input = rows.hidden,
        .output = work->hidden,
    };

    block_normalize(pass, rows, sites->norm);
    block_project(pass, rows.batch,
                  (BlockProduct){sites->inputs, .input = rows.hidden, .output = work->projected});
    model->backend->experts(model->backend, &experts);

    return (Rows){rows.batch, rows.residual, work->hidden, sites};
}
