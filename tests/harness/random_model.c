#include "tests/harness/random_model.h"

#include <math.h>
#include <stdlib.h>

#include "tests/harness/random.h"

/* The weights are scaled so that a product is about as large as its input. */
static Tensor random_weight(DType dtype, size_t rows, size_t columns)
{
    return random_tensor(dtype, rows, columns, rows == 1 ? 1.5F : 1.5F / sqrtf((float)columns));
}

static RopeTable rope_table(size_t size, float ratio, float amplitude)
{
    RopeTable table = {size, .amplitude = amplitude};

    for (size_t pair = 0; pair < COUNT_OF(table.frequencies); pair++) {
        table.frequencies[pair] = powf(ratio, (float)pair);
    }
    return table;
}

/* Adds a random mix of the features that Llama lacks. */
static void add_variants(ModelConfig *config)
{
    config->is_fused = random_below(2);
    config->has_post_norms = random_below(2);
    config->activation = random_below(2) == 0 ? ACTIVATION_SILU : ACTIVATION_GELU;
    config->ropes[ROPE_MAIN].size -= 2 * random_below(3);
    config->ropes[ROPE_SLIDING] =
        rope_table(config->ropes[ROPE_MAIN].size, 0.8F, (float)random_below(2));
    config->scales = (Scales){
        .embedding = 3,
        .attention = config->scales.attention * 0.8F,
        .attention_cap = 4 * (float)random_below(2),
        .residual = 0.7F,
        .logits = 1.5F,
        .logit_cap = 6 * (float)random_below(2),
        .norm_offset = 0.25F,
    };
}

ModelConfig random_config(void)
{
    ModelConfig config = {
        .vocab_size = 90 + random_below(150),
        .hidden_size = 24 + random_below(90),
        .intermediate_size = 40 + random_below(170),
        .layer_count = 2,
        .kv_heads = 1 + random_below(2),
        .head_size = 2 * (4 + random_below(16)),
        .max_context = 128,
        .norm_epsilon = 1e-5F,
        .tied_head = random_below(2),
        .has_head_norms = random_below(2),
        .window = 5 + random_below(30),
        .slides = {random_below(2), random_below(2)},
    };

    config.query_heads = config.kv_heads * (1 + random_below(7));
    config.ropes[ROPE_MAIN] = rope_table(config.head_size, 0.6F, 1.1F);
    config.scales = usual_scales(config.head_size);
    if (random_below(2) == 0) {
        add_variants(&config);
    }
    for (ModuleKind kind = 0; kind < MODULE_KIND_COUNT; kind++) {
        config.has_bias[kind] = module_traits(kind)->role == MODULE_ROLE_PROJECTION &&
                                has_module(&config, kind) && random_below(3) == 0;
    }
    return config;
}

ModelConfig random_config_with_experts(void)
{
    ModelConfig config = random_config();
    Mixture *mixture = &config.mixture;

    config.hidden_size = round_up(config.hidden_size, EXPERT_WIDTH_UNIT);
    mixture->count = 3 + random_below(6);
    mixture->chosen = 2 + random_below(mixture->count / 2);
    mixture->width = EXPERT_WIDTH_UNIT * (1 + random_below(3));
    mixture->renormalizes = random_below(2);

    config.has_experts[0] = random_below(2);
    config.has_experts[1] = !config.has_experts[0] || random_below(2);
    return config;
}

ModelConfig random_config_with_recurrence(void)
{
    ModelConfig config = random_config();
    DeltaNet *net = &config.delta_net;
    size_t full_layer = random_below(3);

    config.layer_count = 3;
    config.window = 0;
    config.is_fused = false;
    config.gates_attention = true;
    for (size_t layer = 0; layer < config.layer_count; layer++) {
        config.slides[layer] = false;
        config.is_recurrent[layer] = layer != full_layer;
    }

    *net = (DeltaNet){.layer_count = 2, .key_heads = 1 + random_below(2), .conv_width = 4};
    net->value_heads = net->key_heads * (1 + random_below(2));
    net->key_size = 16 * (1 + random_below(2));
    net->value_size = 16 * (1 + random_below(2));
    return config;
}

void add_gpt_oss_layers(ModelConfig *config)
{
    config->has_sinks = true;
    config->mixture.clamp = (Clamp){1, 1.702F};
    for (ModuleKind kind = MODULE_ROUTER; kind <= MODULE_EXPERT_DOWN; kind++) {
        config->has_bias[kind] = true;
    }
}

void add_shared_expert(ModelConfig *config)
{
    config->shared_expert_size = 20 + random_below(40);
    config->gates_shared_expert = true;
}

void add_gemma_4_layers(ModelConfig *config)
{
    config->is_fused = false;
    config->layer_count = 4;
    config->slides[0] = config->slides[2] = config->window > 0;
    config->slides[1] = config->slides[3] = false;
    config->full_heads = (Heads){1, 2 * config->head_size};
    config->ropes[ROPE_MAIN] = rope_table(config->full_heads.head_size, 0.7F, 1);
    config->ropes[ROPE_SLIDING] = rope_table(config->head_size, 0.6F, 1);
    config->has_head_norms = config->has_post_norms = config->has_layer_scalars = true;
    config->normalizes_values = config->full_values_are_keys = config->doubles_sharing_mlp = true;
    config->sharing_layers = 2;
    config->layer_embedding_size = 5 + random_below(30);
    config->layer_embedding_vocab = config->vocab_size;
    config->has_expert_norms = config->shared_expert_size > 0;
    config->has_experts[3] = config->mixture.count > 0;
}

ModelConfig plain_config(size_t hidden_size, size_t query_heads, size_t kv_heads, size_t head_size)
{
    return (ModelConfig){
        .vocab_size = 2 * hidden_size,
        .hidden_size = hidden_size,
        .intermediate_size = 2 * hidden_size,
        .layer_count = 2,
        .query_heads = query_heads,
        .kv_heads = kv_heads,
        .head_size = head_size,
        .max_context = 4096,
        .norm_epsilon = 1e-5F,
        .scales = usual_scales(head_size),
        .ropes = {rope_table(head_size, 0.6F, 1)},
    };
}

static void *lasting_copy(const void *items, size_t count, size_t size)
{
    return memcpy(test_allocate(count, size), items, count * size);
}

ModelTable table_of(const ModelConfig *config)
{
    ModelTable built;

    if (failed(model_table_build(config, &built))) {
        abort();
    }

    ModelTable table = built;
    table.modules = lasting_copy(built.modules, built.site_count, sizeof(Module));
    table.layers = lasting_copy(built.layers, built.layer_count, sizeof(Layer));
    model_table_free(&built);
    return table;
}

/* A delta net's decays are so spread that some heads forget at once, and others remember. */
static Tensor random_base_weight(DType dtype, const Module *module)
{
    Shape shape = module->shape;

    if (module->kind == MODULE_DELTA_CONV || module->kind == MODULE_DELTA_A_LOG) {
        return random_tensor(dtype, shape.rows, shape.columns,
                             module->kind == MODULE_DELTA_CONV ? 1 : 5);
    }
    return random_weight(dtype, shape.rows, shape.columns);
}

ModelData random_model(const ModelConfig *config, DType dtype)
{
    ModelData model = {*config, table_of(config)};

    model.modules = test_allocate(model.table.site_count, sizeof *model.modules);
    for (size_t site = 0; site < model.table.site_count; site++) {
        Shape shape = model.table.modules[site].shape;

        if (model.table.modules[site].has_bias) {
            model.modules[site].bias = random_tensor(dtype, 1, shape.rows, 0.3F);
        }
        if (stores_weight(&model, site)) {
            model.modules[site].weight = random_base_weight(dtype, &model.table.modules[site]);
        }
    }
    return model;
}

void quantize_randomly(ModelData *model, WeightFormat usual)
{
    for (size_t site = 0; site < model->table.site_count; site++) {
        ModuleData *module = &model->modules[site];
        Tensor *weight = &module->weight;

        if (!tensor_exists(weight) || is_vector(&model->table.modules[site]) ||
            random_below(8) == 0) {
            continue;
        }
        *weight =
            random_quantized(random_below(4) == 0 ? random_format() : usual, weight->dtype,
                             weight->rows, weight->columns, 2 / sqrtf((float)weight->columns));
        if (!is_embedding(&model->table.modules[site]) &&
            !is_stack_of_experts(&model->table.modules[site]) && random_below(3) == 0) {
            module->input_order = random_order(weight->columns);
        }
    }
}

static bool rarely(void)
{
    return random_below(4) == 0;
}

static ModuleUpdate random_token_rows(DType dtype, Shape shape)
{
    size_t count = 1 + random_below(40);
    uint32_t *ids = test_allocate(count, sizeof *ids);

    for (size_t index = 0; index < count; index++) {
        ids[index] = (uint32_t)(index * 7 % 89);
    }
    return (ModuleUpdate){.token_rows = random_tensor(dtype, count, shape.columns, 0.3F),
                          .token_ids = {ids, count}};
}

/* A has more rows than `rank` if it is stacked. */
static void add_factors(ModuleUpdate *update, DType dtype, size_t outputs, size_t rank,
                        Shape lora_a)
{
    size_t inputs = lora_a.columns;

    update->lora_a = random_tensor(dtype, lora_a.rows, inputs, 1.5F / sqrtf((float)inputs));
    update->lora_b = random_tensor(dtype, outputs, rank, 0.6F / sqrtf((float)rank));
    update->scale = 1.5F + random_signed();
}

static ModuleUpdate random_update(DType dtype, const Module *module)
{
    Shape shape = module->shape;
    size_t inputs = is_embedding(module) ? shape.rows : shape.columns;
    size_t outputs = is_embedding(module) ? shape.columns : shape.rows;
    size_t rank = 1 + random_below(20);
    ModuleUpdate update = {0};

    if ((module->kind == MODULE_EMBEDDING || module->kind == MODULE_HEAD) && rarely()) {
        return random_token_rows(dtype, shape);
    }
    if (rarely()) {
        update.weight = random_weight(dtype, shape.rows, shape.columns);
    }
    if (is_norm(module) || rarely()) {
        return update;
    }

    add_factors(&update, dtype, outputs, rank, (Shape){rank, inputs});
    if (rarely()) {
        update.magnitude = random_tensor(dtype, 1, outputs, 2);
    } else if (!is_embedding(module) && rarely()) {
        update.lora_b_bias = random_tensor(dtype, 1, outputs, 0.2F);
    }
    return update;
}

/* The experts may share either factor. */
static ModuleUpdate random_experts_update(DType dtype, Shape stack, size_t experts)
{
    size_t rank = 1 + random_below(20);
    size_t outputs = rarely() ? stack.rows / experts : stack.rows;
    Shape lora_a = {rarely() ? rank : experts * rank, stack.columns};
    ModuleUpdate update = {0};

    if (!rarely()) {
        add_factors(&update, dtype, outputs, rank, lora_a);
    }
    return update;
}

static AdapterData empty_adapter(size_t count)
{
    AdapterData adapter = {test_allocate(count, sizeof *adapter.updates), count};

    for (size_t index = 0; index < DIGEST_SIZE; index++) {
        adapter.digest.bytes[index] = (uint8_t)random_below(256);
    }
    return adapter;
}

AdapterData random_adapter(const ModelConfig *config)
{
    ModelTable table = table_of(config);
    AdapterData adapter = empty_adapter(table.site_count);
    DType dtype = (DType)random_below(3);

    for (size_t site = 0; site < adapter.site_count; site++) {
        const Module *module = &table.modules[site];

        if (is_stack_of_experts(module)) {
            adapter.updates[site] =
                random_experts_update(dtype, module->shape, config->mixture.count);
        } else if (module->shape.rows > 0 && !is_parameter(module)) {
            adapter.updates[site] = random_update(dtype, module);
        }
    }
    return adapter;
}

AdapterData random_lora(const ModelConfig *config, size_t rank)
{
    ModelTable table = table_of(config);
    AdapterData adapter = empty_adapter(table.site_count);
    DType dtype = (DType)random_below(3);

    for (size_t site = 0; site < adapter.site_count; site++) {
        const Module *module = &table.modules[site];
        size_t copies = is_stack_of_experts(module) ? config->mixture.count : 1;

        if (is_projection(module) || is_stack_of_experts(module)) {
            add_factors(&adapter.updates[site], dtype, module->shape.rows, rank,
                        (Shape){copies * rank, module->shape.columns});
        }
    }
    return adapter;
}

void add_score_head(AdapterData *adapter, const ModelData *model, size_t label_count)
{
    adapter->updates[model->table.score] =
        (ModuleUpdate){.weight = random_weight(DTYPE_F32, label_count, model->config.hidden_size)};
}
