#include "worker/forward/forward.h"

#include <stdatomic.h>

#include "common/sizes.h"
#include "common/system.h"
#include "worker/weights/placement.h"

#define NO_BLOCK SIZE_MAX

typedef struct {
    const ModelConfig *config;
    const PassLimits *limits;
    PassBuffers *workspace;
} Layout;

static Status describe_workspace(Placer *placer, void *context)
{
    const Layout *layout = context;
    const ModelConfig *config = layout->config;
    PassBuffers *workspace = layout->workspace;
    size_t tokens = layout->limits->tokens;
    size_t outputs = layout->limits->outputs;
    size_t queries = config->query_heads * config->head_size;
    size_t projected = queries + 2 * config->kv_heads * config->head_size;

    place_scratch(placer, tokens * config->hidden_size, &workspace->residual);
    place_scratch(placer, tokens * config->hidden_size, &workspace->hidden);
    place_scratch(placer, outputs * config->hidden_size, &workspace->output_residual);
    place_scratch(placer, outputs * config->hidden_size, &workspace->output_hidden);
    place_scratch(placer, tokens * larger(projected, 2 * config->intermediate_size),
                  &workspace->projected);
    place_scratch(placer, tokens * larger(queries, config->intermediate_size), &workspace->mixed);
    place_scratch(placer, tokens * config->rotary_size, &workspace->rotations);
    workspace->sliding_rotations = workspace->rotations;
    if (has_sliding_rope(config)) {
        place_scratch(placer, tokens * config->rotary_size, &workspace->sliding_rotations);
    }
    place_scratch(placer, outputs * config->vocab_size, &workspace->logits);
    return success();
}

Status pass_buffers_create(const ModelWeights *model, const PassLimits *limits,
                           PassBuffers *workspace)
{
    return place_all(model->backend, describe_workspace,
                     &(Layout){&model->config, limits, workspace}, &workspace->memory);
}

/* The rows that a block works on. */
typedef struct {
    const Batch *batch; /* The plan's tokens, or its outputs. */
    float *residual;
    float *hidden;
} Rows;

static SiteVector vector_at(const Forward *pass, size_t site)
{
    return (SiteVector){pass->model->vectors[site], site};
}

/*
 * Adds the last block's output to the residual, and normalises that for the next block. `last` is
 * the site of the last block's post-norm, whether or not the model has those.
 */
static void normalize(const Forward *pass, Rows rows, size_t last, size_t site)
{
    const ModelConfig *config = &pass->model->config;
    Norm norm = {
        .residual = rows.residual,
        .values = rows.hidden,
        .weight = vector_at(pass, site),
        .width = config->hidden_size,
        .epsilon = config->norm_epsilon,
        .is_for_outputs = rows.batch == &pass->plan->outputs,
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

/* The result of the MLP's gate and up is their gated product. */
static void project(const Forward *pass, const Batch *batch, Sites sites, Sites next,
                    const float *input, float *result)
{
    ModuleKind kind = site_kind(sites.first);
    bool is_gated = kind == MODULE_GATE || kind == MODULE_GATE_UP;
    Linear linear = {
        .batch = batch,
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
    linear.output = is_gated ? pass->work->projected : result;
    linear.gated = is_gated ? result : NULL;
    pass->model->backend->linear(pass->model->backend, &linear);
    atomic_store_explicit(pass->last_progress, system_seconds(), memory_order_relaxed);
}

static void attention_block(const Forward *pass, Rows rows, size_t layer)
{
    const ModelConfig *config = &pass->model->config;
    const PassBuffers *work = pass->work;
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

    normalize(pass, rows, norm_of_mlp_before(layer), layer_site(layer, MODULE_ATTENTION_NORM));
    project(pass, rows.batch, attention_inputs(config, layer), output, rows.hidden,
            work->projected);
    pass->model->backend->attention(pass->model->backend, &attention);
    project(pass, rows.batch, output, mlp_inputs(config, layer), work->mixed, rows.hidden);
}

/* Its output is in `hidden` whatever its rows: a GPU has tuned each product for its address. */
static void mlp_block(const Forward *pass, Rows rows, size_t layer)
{
    const ModelConfig *config = &pass->model->config;
    const PassBuffers *work = pass->work;
    ModuleKind norm = config->has_post_norms ? MODULE_PRE_MLP_NORM : MODULE_POST_ATTENTION_NORM;
    Sites down = {layer_site(layer, MODULE_DOWN), 1};
    Sites next = layer + 1 < config->layer_count ? attention_inputs(config, layer + 1) : (Sites){0};

    normalize(pass, rows, layer_site(layer, MODULE_POST_ATTENTION_NORM), layer_site(layer, norm));
    project(pass, rows.batch, mlp_inputs(config, layer), down, rows.hidden, work->mixed);
    project(pass, rows.batch, down, next, work->mixed, work->hidden);
}

static Rows keep_outputs(const Forward *pass, Rows rows)
{
    Backend *backend = pass->model->backend;
    size_t width = pass->model->config.hidden_size;
    Rows kept = {&pass->plan->outputs, pass->work->output_residual, pass->work->output_hidden};

    if (kept.batch->count == rows.batch->count) {
        return rows;
    }
    backend->gather(backend, &(Gather){rows.residual, kept.residual, width});
    backend->gather(backend, &(Gather){rows.hidden, kept.hidden, width});
    return kept;
}

static void head_block(const Forward *pass, Rows rows)
{
    Backend *backend = pass->model->backend;
    const ModelConfig *config = &pass->model->config;
    const PassBuffers *work = pass->work;
    ScaleLogits scale = {work->logits, config->vocab_size, config->scales.logits,
                         config->scales.logit_cap};

    normalize(pass, rows, norm_of_mlp_before(config->layer_count), MODULE_FINAL_NORM);
    project(pass, &pass->plan->outputs, (Sites){MODULE_HEAD, 1}, (Sites){0}, rows.hidden,
            work->logits);

    if (scale.scale != 1 || scale.cap > 0) {
        backend->scale_logits(backend, &scale);
    }
    backend->sample(backend, &(Sample){work->logits, config->vocab_size});
}

static void input_block(const Forward *pass)
{
    const ModelWeights *model = pass->model;
    const ModelConfig *config = &model->config;
    const PassBuffers *work = pass->work;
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
    size_t last = pass->model->config.layer_count - 1;
    Rows rows = {&pass->plan->tokens, pass->work->residual, pass->work->hidden};

    input_block(pass);
    for (size_t layer = 0; layer < last; layer++) {
        attention_block(pass, rows, layer);
        mlp_block(pass, rows, layer);
    }
    attention_block(pass, rows, last);

    /* Every key and value is now stored, so the rest is of use to the outputs alone. */
    if (pass->plan->outputs.count > 0) {
        rows = keep_outputs(pass, rows);
        mlp_block(pass, rows, last);
        head_block(pass, (Rows){rows.batch, rows.residual, pass->work->hidden});
    }
}

Computation forward_computation(Forward *forward)
{
    return (Computation){forward->plan, issue_operations, forward, .is_whole_model = true,
                         .logits = forward->work->logits};
}
