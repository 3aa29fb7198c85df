#include "tests/harness/random_model.h"

#include <math.h>

#include "tests/harness/random.h"

/* So that a product is about as large as its input. */
static Tensor random_weight(DType dtype, size_t rows, size_t columns)
{
    return random_tensor(dtype, rows, columns, rows == 1 ? 1.5F : 1.5F / sqrtf((float)columns));
}

static RopeTable rope_table(float ratio, float amplitude)
{
    RopeTable table = {.amplitude = amplitude};

    for (size_t pair = 0; pair < COUNT_OF(table.frequencies); pair++) {
        table.frequencies[pair] = powf(ratio, (float)pair);
    }
    return table;
}

/* What the families after Llama's have, in any mix. */
static void add_variants(ModelConfig *config)
{
    config->is_fused = random_below(2);
    config->has_post_norms = random_below(2);
    config->activation = random_below(2) == 0 ? ACTIVATION_SILU : ACTIVATION_GELU;
    config->rotary_size -= 2 * random_below(3);
    config->sliding_rope = rope_table(0.8F, (float)random_below(2));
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
        .rope = rope_table(0.6F, 1.1F),
    };

    config.query_heads = config.kv_heads * (1 + random_below(7));
    config.rotary_size = config.head_size;
    config.scales = usual_scales(config.head_size);
    if (random_below(2) == 0) {
        add_variants(&config);
    }
    for (ModuleKind kind = MODULE_QUERY; is_projection(kind); kind++) {
        config.has_bias[kind] = has_module(&config, kind) && random_below(3) == 0;
    }
    return config;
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
        .rotary_size = head_size,
        .rope = rope_table(0.6F, 1),
    };
}

ModelData random_model(const ModelConfig *config, DType dtype)
{
    ModelData model = {*config};

    model.modules = test_allocate(site_count(&model.config), sizeof *model.modules);
    for (size_t site = 0; site < site_count(&model.config); site++) {
        Shape shape = module_shape(&model.config, site_kind(site));

        if (model.config.has_bias[site_kind(site)]) {
            model.modules[site].bias = random_tensor(dtype, 1, shape.rows, 0.3F);
        }
        if (has_site(&model.config, site) && (site != MODULE_HEAD || !model.config.tied_head)) {
            model.modules[site].weight = random_weight(dtype, shape.rows, shape.columns);
        }
    }
    return model;
}

void quantize_randomly(ModelData *model)
{
    WeightFormat usual = random_format();

    for (size_t site = 0; site < site_count(&model->config); site++) {
        ModuleData *module = &model->modules[site];
        Tensor *weight = &module->weight;

        if (!tensor_exists(weight) || is_norm(site_kind(site)) || random_below(8) == 0) {
            continue;
        }
        *weight =
            random_quantized(random_below(4) == 0 ? random_format() : usual, weight->dtype,
                             weight->rows, weight->columns, 2 / sqrtf((float)weight->columns));
        if (site != MODULE_EMBEDDING && random_below(3) == 0) {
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

static void add_factors(ModuleUpdate *update, DType dtype, size_t outputs, size_t rank,
                        size_t inputs)
{
    update->lora_a = random_tensor(dtype, rank, inputs, 1.5F / sqrtf((float)inputs));
    update->lora_b = random_tensor(dtype, outputs, rank, 0.6F / sqrtf((float)rank));
    update->scale = 1.5F + random_signed();
}

static ModuleUpdate random_update(DType dtype, ModuleKind kind, Shape shape)
{
    bool is_embedding = kind == MODULE_EMBEDDING;
    size_t inputs = is_embedding ? shape.rows : shape.columns;
    size_t outputs = is_embedding ? shape.columns : shape.rows;
    size_t rank = 1 + random_below(20);
    ModuleUpdate update = {0};

    if ((is_embedding || kind == MODULE_HEAD) && rarely()) {
        return random_token_rows(dtype, shape);
    }
    if (rarely()) {
        update.weight = random_weight(dtype, shape.rows, shape.columns);
    }
    if (is_norm(kind) || rarely()) {
        return update;
    }

    add_factors(&update, dtype, outputs, rank, inputs);
    if (rarely()) {
        update.magnitude = random_tensor(dtype, 1, outputs, 2);
    } else if (!is_embedding && rarely()) {
        update.lora_b_bias = random_tensor(dtype, 1, outputs, 0.2F);
    }
    return update;
}

static AdapterData empty_adapter(const ModelConfig *config)
{
    size_t count = site_count(config);
    AdapterData adapter = {test_allocate(count, sizeof *adapter.updates), count};

    for (size_t index = 0; index < DIGEST_SIZE; index++) {
        adapter.digest.bytes[index] = (uint8_t)random_below(256);
    }
    return adapter;
}

AdapterData random_adapter(const ModelConfig *config)
{
    AdapterData adapter = empty_adapter(config);
    DType dtype = (DType)random_below(3);

    for (size_t site = 0; site < adapter.site_count; site++) {
        ModuleKind kind = site_kind(site);
        if (has_site(config, site)) {
            adapter.updates[site] = random_update(dtype, kind, module_shape(config, kind));
        }
    }
    return adapter;
}

AdapterData random_lora(const ModelConfig *config, size_t rank)
{
    AdapterData adapter = empty_adapter(config);
    DType dtype = (DType)random_below(3);

    for (size_t site = 0; site < adapter.site_count; site++) {
        Shape shape = module_shape(config, site_kind(site));
        if (is_projection(site_kind(site)) && has_site(config, site)) {
            add_factors(&adapter.updates[site], dtype, shape.rows, rank, shape.columns);
        }
    }
    return adapter;
}
