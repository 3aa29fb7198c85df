#include "worker/forward/blocks.h"

#include <stdatomic.h>

#include "common/system.h"

SiteVector block_vector(const Forward *pass, size_t site)
{
    return site != NO_SITE ? (SiteVector){pass->model->vectors[site], site} : (SiteVector){0};
}

Norm block_norm(const Forward *pass, Rows rows, size_t site)
{
    const ModelConfig *config = &pass->model->config;
    Norm norm = {
        .residual = rows.residual,
        .values = rows.hidden,
        .weight = block_vector(pass, site),
        .width = config->hidden_size,
        .epsilon = config->norm_epsilon,
        .is_for_outputs = rows.batch == &pass->plan->outputs,
    };

    if (rows.producer != NULL) {
        norm.post_weight = block_vector(pass, rows.producer->post_norm);
        norm.scalar = block_vector(pass, rows.producer->scalar).base;
        norm.added_scale = config->scales.residual;
    }
    return norm;
}

void block_normalize(const Forward *pass, Rows rows, size_t site)
{
    Norm norm = block_norm(pass, rows, site);

    pass->model->backend->norm(pass->model->backend, &norm);
}

void block_project(const Forward *pass, const Batch *batch, BlockProduct product)
{
    const ModelWeights *model = pass->model;
    Sites sites = product.sites;
    Linear linear = {
        .batch = batch,
        .parts = &model->matrices[sites.first],
        .biases = &model->vectors[sites.first],
        .part_count = sites.count,
        .first_site = sites.first,
        .kind = product_bit(&model->table, sites.first),
        .input = product.input,
        .output = product.output,
        .gated = product.gated,
        .activation = model->config.activation,
        .next_parts = &model->matrices[product.next.first],
        .next_site = product.next.first,
        .next_count = product.next.count,
    };

    for (size_t part = 0; part < sites.count; part++) {
        linear.input_orders[part] = model->input_orders[sites.first + part];
    }
    model->backend->linear(model->backend, &linear);
    atomic_store_explicit(pass->last_progress, system_seconds(), memory_order_relaxed);
}

Rows block_finish_mixer(const Forward *pass, Rows rows, const Layer *layer)
{
    const BlockSites *sites = &layer->mixer;
    Sites next = layer->mlp.inputs.count > 0 ? layer->mlp.inputs : layer->experts.router;

    block_project(pass, rows.batch,
                  (BlockProduct){sites->output, next, pass->work->mixed, rows.hidden});
    return (Rows){rows.batch, rows.residual, rows.hidden, sites};
}
