#include "worker/forward/blocks.h"
#include "worker/forward/routed_experts.h"

/* The choices are written whether or not they are wanted, so that a recorded pass serves both. */
static uint16_t *place_of_choices(const Forward *pass, const Layer *layer)
{
    const ModelWeights *model = pass->model;

    return pass->work->routed_experts +
           (size_t)(layer - model->table.layers) * model->config.mixture.chosen;
}

static void run_experts(const Forward *pass, Rows rows, const Layer *layer, float *output)
{
    const ModelWeights *model = pass->model;
    const ExpertSites *sites = &layer->experts;
    size_t stacks = sites->stacks.first;
    const PassBuffers *work = pass->work;
    Experts experts = {
        .batch = rows.batch,
        .parts = &model->matrices[stacks],
        .first_site = stacks,
        .biases = {model->vectors[stacks + EXPERT_GATE], model->vectors[stacks + EXPERT_UP],
                   model->vectors[stacks + EXPERT_DOWN]},
        .kind = product_bit(&model->table, stacks),
        .mixture = model->config.mixture,
        .activation = model->config.activation,
        .router_logits = work->projected,
        .input = rows.hidden,
        .output = output,
        .expert_scales = block_vector(pass, sites->scales).base,
        .choices = rows.batch == &pass->plan->tokens ? place_of_choices(pass, layer) : NULL,
        .choices_stride = routed_experts_width(&model->config),
    };

    block_normalize(pass, rows, sites->router_norm);
    block_project(pass, rows.batch,
                  (BlockProduct){sites->router, .input = rows.hidden, .output = work->projected});
    if (sites->shared_gate.count > 0) {
        block_project(
            pass, rows.batch,
            (BlockProduct){sites->shared_gate, .input = rows.hidden, .output = work->shared_gates});
    }
    if (sites->norm != sites->router_norm) {
        block_normalize(pass, (Rows){rows.batch, rows.residual, rows.hidden}, sites->norm);
    }
    model->backend->experts(model->backend, &experts);
}

/*
 * The shared expert uses up its normalised input, of which a GPU keeps only one. So the residual is
 * normalised again for the routed experts.
 */
static void run_beside_shared_expert(const Forward *pass, Rows rows, const Layer *layer)
{
    const ModelWeights *model = pass->model;
    const ExpertSites *sites = &layer->experts;
    const PassBuffers *work = pass->work;
    Merge merge = {
        .batch = rows.batch,
        .terms = {{work->routed, block_vector(pass, sites->post_norm)},
                  {work->hidden, block_vector(pass, sites->shared_post_norm),
                   sites->shared_gate.count > 0 ? work->shared_gates : NULL}},
        .run_count = 1,
        .width = model->config.hidden_size,
        .epsilon = model->config.norm_epsilon,
        .scale = 1,
        .output = work->hidden,
    };

    mlp_block(pass, rows, layer, sites->router);
    run_experts(pass, (Rows){rows.batch, rows.residual, work->routed}, layer, work->routed);
    model->backend->merge(model->backend, &merge);
}

Rows experts_block(const Forward *pass, Rows rows, const Layer *layer)
{
    if (layer->mlp.inputs.count > 0) {
        run_beside_shared_expert(pass, rows, layer);
    } else {
        run_experts(pass, rows, layer, pass->work->hidden);
    }
    return (Rows){rows.batch, rows.residual, pass->work->hidden, &layer->mlp};
}
