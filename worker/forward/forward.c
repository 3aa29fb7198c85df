#include "worker/forward/forward.h"

#include "common/sizes.h"
#include "worker/forward/blocks.h"
#include "worker/weights/placement.h"

typedef struct {
    const ModelWeights *model;
    const PassLimits *limits;
    PassBuffers *workspace;
} Layout;

static Status describe_workspace(Placer *placer, void *context)
{
    const Layout *layout = context;
    const ModelConfig *config = &layout->model->config;
    PassBuffers *workspace = layout->workspace;
    size_t tokens = layout->limits->tokens;
    size_t outputs = layout->limits->outputs;
    Extents most = model_table_extents(&layout->model->table);

    place_scratch(placer, tokens * config->hidden_size, &workspace->residual);
    place_scratch(placer, tokens * config->hidden_size, &workspace->hidden);
    place_scratch(placer, outputs * config->hidden_size, &workspace->output_residual);
    place_scratch(placer, outputs * config->hidden_size, &workspace->output_hidden);
    place_scratch(placer, larger(tokens * most.outputs, layout->limits->values),
                  &workspace->projected);
    place_scratch(placer, tokens * most.inputs, &workspace->mixed);
    place_scratch(placer, config->shared_expert_size > 0 ? tokens * config->hidden_size : 0,
                  &workspace->routed);
    place_scratch(placer, config->gates_shared_expert ? tokens : 0, &workspace->shared_gates);
    place_scratch(placer, tokens * 2 * config->delta_net.value_heads, &workspace->delta_gates);
    place_scratch(placer, tokens * config->layer_count * config->layer_embedding_size,
                  &workspace->layer_embeddings);
    for (RopeIndex rope = 0; rope < ROPE_TABLE_COUNT; rope++) {
        if (has_rope_table(config, rope)) {
            place_scratch(placer, tokens * config->ropes[rope].size, &workspace->rotations[rope]);
        }
    }
    place_scratch(placer, outputs * config->vocab_size, &workspace->logits);
    place_scratch_ids(placer, layout->limits->routed_experts, &workspace->routed_experts);
    return success();
}

Status pass_buffers_create(const ModelWeights *model, const PassLimits *limits,
                           PassBuffers *workspace)
{
    return place_all(model->backend, 1, describe_workspace, &(Layout){model, limits, workspace},
                     &workspace->memory);
}

static Rows mix(const Forward *pass, Rows rows, const Layer *layer)
{
    return layer->is_recurrent ? recurrent_block(pass, rows, layer)
                               : attention_block(pass, rows, layer);
}

/* `next` names the projections that will follow, if there are any. */
static Rows feed_forward(const Forward *pass, Rows rows, const Layer *layer, Sites next)
{
    bool has_embedding = layer->embedding.inputs.count > 0;

    rows = layer->has_experts
               ? experts_block(pass, rows, layer)
               : mlp_block(pass, rows, layer, has_embedding ? layer->embedding.inputs : next);
    return has_embedding ? layer_embedding_block(pass, rows, layer, next) : rows;
}

/* A pass that gives nothing has no need of the last layers, if they store nothing. */
static const Layer *last_needed_layer(const Forward *pass)
{
    const ModelTable *table = &pass->model->table;
    bool gives_nothing =
        pass->plan->read_count == 0 && pass->plan->outputs.count == 0 && !pass->returns_experts;
    size_t storing = table->cache_count + table->state_count;

    return &table->layers[(gives_nothing ? storing : table->layer_count) - 1];
}

static void issue_operations(void *context)
{
    const Forward *pass = context;
    const ModelTable *table = &pass->model->table;
    const Layer *last = last_needed_layer(pass);
    Rows rows = embedding_block(pass);

    for (const Layer *layer = table->layers; layer < last; layer++) {
        rows = mix(pass, rows, layer);
        rows = feed_forward(pass, rows, layer, layer[1].mixer.inputs);
    }
    rows = mix(pass, rows, last);

    /*
     * Every key, value and state is now stored, so only the tokens that give something need the
     * rest. A pass with reads computes it for all tokens, because a pooled prompt reads all of its
     * own. So does one that returns experts. In a decode pass, the last two branches issue the same
     * operations, so one recording serves both.
     */
    if (pass->plan->read_count > 0) {
        rows = feed_forward(pass, rows, last, (Sites){0});
        output_block_with_reads(pass, rows);
    } else if (pass->returns_experts) {
        rows = feed_forward(pass, rows, last, (Sites){0});
        if (pass->plan->outputs.count > 0) {
            output_block(pass, keep_outputs(pass, rows));
        }
    } else if (pass->plan->outputs.count > 0) {
        rows = keep_outputs(pass, rows);
        rows = feed_forward(pass, rows, last, (Sites){0});
        output_block(pass, rows);
    }
}

Computation forward_computation(Forward *forward)
{
    return (Computation){
        .plan = forward->plan,
        .issue = issue_operations,
        .context = forward,
        .is_whole_model = true,
        .logits = forward->work->logits,
        .values = forward->work->projected,
        .routed_experts = forward->work->routed_experts,
    };
}
