#include "worker/forward/forward.h"

#include <stdatomic.h>

#include "common/sizes.h"
#include "common/system.h"
#include "worker/weights/placement.h"

typedef struct {
    const ModelConfig *config;
    const PassLimits *limits;
    Workspace *workspace;
} Layout;

static Status describe_workspace(Placer *placer, void *context)
{
    const Layout *layout = context;
    const ModelConfig *config = layout->config;
    Workspace *workspace = layout->workspace;
    size_t tokens = layout->limits->tokens;
    size_t queries = config->query_heads * config->head_size;
    size_t projected = queries + 2 * config->kv_heads * config->head_size;

    place_scratch(placer, tokens * config->hidden_size, &workspace->residual);
    place_scratch(placer, tokens * config->hidden_size, &workspace->hidden);
    place_scratch(placer, tokens * larger(projected, 2 * config->intermediate_size),
                  &workspace->projected);
    place_scratch(placer, tokens * larger(queries, config->intermediate_size), &workspace->mixed);
    place_scratch(placer, tokens * config->head_size, &workspace->rotations);
    place_scratch(placer, layout->limits->outputs * config->vocab_size, &workspace->logits);
    return success();
}

Status workspace_create(const ModelWeights *model, const PassLimits *limits, Workspace *workspace)
{
    return place_all(model->backend, describe_workspace,
                     &(Layout){&model->config, limits, workspace}, &workspace->memory);
}

static SiteVector vector_at(const Forward *pass, size_t site)
{
    return (SiteVector){pass->model->vectors[site], site};
}

/* Adds the last block's output to the residual, and normalises that for the next block. */
static void normalize(const Forward *pass, size_t site)
{
    Norm norm = {
        .residual = pass->work->residual,
        .values = pass->work->hidden,
        .weight = vector_at(pass, site),
        .width = pass->model->config.hidden_size,
        .epsilon = pass->model->config.norm_epsilon,
        .add = site != layer_site(0, MODULE_ATTENTION_NORM),
    };
    pass->model->backend->norm(pass->model->backend, &norm);
}

/* The consecutive sites that one Linear covers. */
typedef struct {
    size_t first;
    size_t count;
} Sites;

static Sites sites_from(size_t layer, ModuleKind kind)
{
    return (Sites){layer_site(layer, kind), kind == MODULE_QUERY ? 3 : kind == MODULE_GATE ? 2 : 1};
}

/* `gated` is NULL, but for the MLP's gate and up. */
static void project(const Forward *pass, Sites sites, Sites next, const float *input, float *output,
                    float *gated)
{
    Linear linear = {
        .batch = sites.first == MODULE_HEAD ? &pass->plan->outputs : &pass->plan->tokens,
        .parts = &pass->model->matrices[sites.first],
        .biases = &pass->model->vectors[sites.first],
        .part_count = sites.count,
        .first_site = sites.first,
        .input = input,
        .next_parts = &pass->model->matrices[next.first],
        .next_site = next.first,
        .next_count = next.count,
        .precedes_attention = site_kind(sites.first) == MODULE_QUERY,
    };
    linear.output = output;
    linear.gated = gated;
    pass->model->backend->linear(pass->model->backend, &linear);
    atomic_store_explicit(pass->last_progress, system_seconds(), memory_order_relaxed);
}

static void attention_block(const Forward *pass, size_t layer)
{
    const Workspace *work = pass->work;
    Attention attention = {
        .pool = pass->kv,
        .layer = layer,
        .query_heads = pass->model->config.query_heads,
        .window = layer_window(&pass->model->config, layer),
        .query_norm = vector_at(pass, layer_site(layer, MODULE_QUERY_NORM)),
        .key_norm = vector_at(pass, layer_site(layer, MODULE_KEY_NORM)),
        .epsilon = pass->model->config.norm_epsilon,
        .rotations = work->rotations,
        .projected = work->projected,
        .output = work->mixed,
    };

    Sites output = sites_from(layer, MODULE_OUTPUT);

    normalize(pass, layer_site(layer, MODULE_ATTENTION_NORM));
    project(pass, sites_from(layer, MODULE_QUERY), output, work->hidden, work->projected, NULL);
    pass->model->backend->attention(pass->model->backend, &attention);
    project(pass, output, sites_from(layer, MODULE_GATE), work->mixed, work->hidden, NULL);
}

static void mlp_block(const Forward *pass, size_t layer)
{
    const Workspace *work = pass->work;
    Sites down = sites_from(layer, MODULE_DOWN);
    bool is_last = layer + 1 == pass->model->config.layer_count;

    normalize(pass, layer_site(layer, MODULE_MLP_NORM));
    project(pass, sites_from(layer, MODULE_GATE), down, work->hidden, work->projected, work->mixed);
    project(pass, down, is_last ? (Sites){0} : sites_from(layer + 1, MODULE_QUERY), work->mixed,
            work->hidden, NULL);
}

static void head_block(const Forward *pass)
{
    const Workspace *work = pass->work;
    const ModelConfig *config = &pass->model->config;
    float *output_rows = work->residual; /* The final norm is the last to need it. */

    normalize(pass, MODULE_FINAL_NORM);
    pass->model->backend->gather(pass->model->backend,
                                 &(Gather){work->hidden, output_rows, config->hidden_size});
    project(pass, (Sites){MODULE_HEAD, 1}, (Sites){0}, output_rows, work->logits, NULL);
    pass->model->backend->sample(pass->model->backend, &(Sample){work->logits, config->vocab_size});
}

static void issue_operations(void *context)
{
    const Forward *pass = context;
    const ModelWeights *model = pass->model;
    Embed embed = {&model->matrices[MODULE_EMBEDDING], pass->work->residual, MODULE_EMBEDDING};
    Rotations rotations = {model->rope_frequencies, model->config.head_size,
                           model->config.rope_amplitude, pass->work->rotations};

    pass->model->backend->embed(pass->model->backend, &embed);
    pass->model->backend->rotations(pass->model->backend, &rotations);

    for (size_t layer = 0; layer < model->config.layer_count; layer++) {
        attention_block(pass, layer);
        mlp_block(pass, layer);
    }
    if (pass->plan->outputs.count > 0) {
        head_block(pass);
    }
}

Computation forward_computation(Forward *forward)
{
    return (Computation){forward->plan, issue_operations, forward, .is_whole_model = true,
                         .logits = forward->work->logits};
}
