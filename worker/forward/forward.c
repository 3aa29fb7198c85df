#include "worker/forward/forward.h"

#include <stdatomic.h>

#include "common/sizes.h"
#include "common/system.h"
#include "worker/weights/placement.h"

#define NO_BLOCK SIZE_MAX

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
    place_scratch(placer, tokens * config->rotary_size, &workspace->rotations);
    workspace->sliding_rotations = workspace->rotations;
    if (has_sliding_rope(config)) {
        place_scratch(placer, tokens * config->rotary_size, &workspace->sliding_rotations);
    }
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

/*
 * Adds the last block's output to the residual, and normalises that for the next block. `last` is
 * the site of the last block's post-norm, whether or not the model has those.
 */
static void normalize(const Forward *pass, size_t last, size_t site)
{
    const ModelConfig *config = &pass->model->config;
    Norm norm = {
        .residual = pass->work->residual,
        .values = pass->work->hidden,
        .weight = vector_at(pass, site),
        .width = config->hidden_size,
        .epsilon = config->norm_epsilon,
    };

    if (last != NO_BLOCK) {
        norm.post_weight = config->has_post_norms ? vector_at(pass, last) : (SiteVector){0};
        norm.added_scale = config->scales.residual;
    }
    pass->model->backend->norm(pass->model->backend, &norm);
}

static size_t norm_of_mlp_before(size_t layer)
{
    return layer > 0 ? layer_site(layer - 1, MODULE_POST_MLP_NORM) : NO_BLOCK;
}

/* The consecutive sites that one Linear covers. */
typedef struct {
    size_t first;
    size_t count;
} Sites;

static Sites attention_inputs(const ModelConfig *config, size_t layer)
{
    return config->is_fused ? (Sites){layer_site(layer, MODULE_QKV), 1}
                            : (Sites){layer_site(layer, MODULE_QUERY), 3};
}

static Sites mlp_inputs(const ModelConfig *config, size_t layer)
{
    return config->is_fused ? (Sites){layer_site(layer, MODULE_GATE_UP), 1}
                            : (Sites){layer_site(layer, MODULE_GATE), 2};
}

/* `gated` is NULL, but for the MLP's gate and up. */
static void project(const Forward *pass, Sites sites, Sites next, const float *input, float *output,
                    float *gated)
{
    ModuleKind kind = site_kind(sites.first);
    Linear linear = {
        .batch = sites.first == MODULE_HEAD ? &pass->plan->outputs : &pass->plan->tokens,
        .parts = &pass->model->matrices[sites.first],
        .biases = &pass->model->vectors[sites.first],
        .part_count = sites.count,
        .first_site = sites.first,
        .input = input,
        .activation = pass->model->config.activation,
        .next_parts = &pass->model->matrices[next.first],
        .next_site = next.first,
        .next_count = next.count,
        .precedes_attention = kind == MODULE_QUERY || kind == MODULE_QKV,
    };

    for (size_t part = 0; part < sites.count; part++) {
        linear.input_orders[part] = pass->model->input_orders[sites.first + part];
    }
    linear.output = output;
    linear.gated = gated;
    pass->model->backend->linear(pass->model->backend, &linear);
    atomic_store_explicit(pass->last_progress, system_seconds(), memory_order_relaxed);
}

static void attention_block(const Forward *pass, size_t layer)
{
    const ModelConfig *config = &pass->model->config;
    const Workspace *work = pass->work;
    Sites output = {layer_site(layer, MODULE_OUTPUT), 1};
    Attention attention = {
        .pool = pass->kv,
        .layer = layer,
        .query_heads = config->query_heads,
        .window = layer_window(config, layer),
        .scale = config->scales.attention,
        .cap = config->scales.attention_cap,
        .query_norm = vector_at(pass, layer_site(layer, MODULE_QUERY_NORM)),
        .key_norm = vector_at(pass, layer_site(layer, MODULE_KEY_NORM)),
        .epsilon = config->norm_epsilon,
        .rotary_size = config->rotary_size,
        .rotations = config->slides[layer] ? work->sliding_rotations : work->rotations,
        .projected = work->projected,
        .output = work->mixed,
    };

    normalize(pass, norm_of_mlp_before(layer), layer_site(layer, MODULE_ATTENTION_NORM));
    project(pass, attention_inputs(config, layer), output, work->hidden, work->projected, NULL);
    pass->model->backend->attention(pass->model->backend, &attention);
    project(pass, output, mlp_inputs(config, layer), work->mixed, work->hidden, NULL);
}

static void mlp_block(const Forward *pass, size_t layer)
{
    const ModelConfig *config = &pass->model->config;
    const Workspace *work = pass->work;
    ModuleKind norm = config->has_post_norms ? MODULE_PRE_MLP_NORM : MODULE_POST_ATTENTION_NORM;
    Sites down = {layer_site(layer, MODULE_DOWN), 1};
    Sites next = layer + 1 < config->layer_count ? attention_inputs(config, layer + 1) : (Sites){0};

    normalize(pass, layer_site(layer, MODULE_POST_ATTENTION_NORM), layer_site(layer, norm));
    project(pass, mlp_inputs(config, layer), down, work->hidden, work->projected, work->mixed);
    project(pass, down, next, work->mixed, work->hidden, NULL);
}

static void head_block(const Forward *pass)
{
    Backend *backend = pass->model->backend;
    const ModelConfig *config = &pass->model->config;
    const Workspace *work = pass->work;
    float *output_rows = work->residual; /* The final norm is the last to need it. */
    ScaleLogits scale = {work->logits, config->vocab_size, config->scales.logits,
                         config->scales.logit_cap};

    normalize(pass, norm_of_mlp_before(config->layer_count), MODULE_FINAL_NORM);
    backend->gather(backend, &(Gather){work->hidden, output_rows, config->hidden_size});
    project(pass, (Sites){MODULE_HEAD, 1}, (Sites){0}, output_rows, work->logits, NULL);

    if (scale.scale != 1 || scale.cap > 0) {
        backend->scale_logits(backend, &scale);
    }
    backend->sample(backend, &(Sample){work->logits, config->vocab_size});
}

static void input_block(const Forward *pass)
{
    const ModelWeights *model = pass->model;
    const ModelConfig *config = &model->config;
    const Workspace *work = pass->work;
    Backend *backend = model->backend;

    backend->embed(backend, &(Embed){&model->matrices[MODULE_EMBEDDING], work->residual,
                                     MODULE_EMBEDDING, config->scales.embedding});
    backend->rotations(backend, &(Rotations){model->rope_frequencies, config->rotary_size,
                                             config->rope.amplitude, work->rotations});
    if (has_sliding_rope(config)) {
        backend->rotations(backend,
                           &(Rotations){model->sliding_frequencies, config->rotary_size,
                                        config->sliding_rope.amplitude, work->sliding_rotations});
    }
}

static void issue_operations(void *context)
{
    const Forward *pass = context;

    input_block(pass);
    for (size_t layer = 0; layer < pass->model->config.layer_count; layer++) {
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
