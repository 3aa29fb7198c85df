#include "bench/gpu/weights.h"

#include "tests/harness/random.h"
#include "tests/harness/random_model.h"

enum {
    NOISE_COUNT = 1 << 23,
    CODED_ROWS = 128,
};

static const uint16_t *somewhere(const uint16_t *noise, size_t count)
{
    return noise + random_below(NOISE_COUNT - count + 1);
}

static Status stream_noise(const Tensor *tensor, TensorSink sink)
{
    size_t piece = NOISE_COUNT / 2 / tensor->columns;

    for (size_t first = 0; first < tensor->rows; first += piece) {
        size_t count = smaller(piece, tensor->rows - first);
        TRY(sink.receive(
            sink.context,
            (TensorRows){somewhere(tensor->source, count * tensor->columns), first, count}));
    }
    return success();
}

/* Sends the same random rows again and again. */
static Status stream_codes(const Tensor *tensor, TensorSink sink)
{
    for (size_t first = 0; first < tensor->rows; first += CODED_ROWS) {
        TRY(sink.receive(sink.context, (TensorRows){tensor->source, first,
                                                    smaller(CODED_ROWS, tensor->rows - first)}));
    }
    return success();
}

static Tensor coded_matrix(WeightFormat format, Shape shape)
{
    Tensor rows = random_quantized(format, DTYPE_BF16, CODED_ROWS, shape.columns, 0.035F);

    return (Tensor){DTYPE_BF16,   shape.rows,        shape.columns,   NULL,
                    stream_codes, (void *)rows.data, .format = format};
}

ModelData noise_model(const ModelConfig *config, WeightFormat format)
{
    ModelTable table = table_of(config);
    ModelData model = {*config, table, test_allocate(table.site_count, sizeof(ModuleData))};
    void *noise = (void *)random_tensor(DTYPE_BF16, 1, NOISE_COUNT, 0.035F).data;

    for (size_t site = 0; site < table.site_count; site++) {
        Shape shape = table.modules[site].shape;
        Tensor *weight = &model.modules[site].weight;

        if (!stores_weight(&model, site)) {
            continue;
        }
        if (is_norm(&table.modules[site])) {
            *weight = random_tensor(DTYPE_BF16, 1, shape.columns, 1);
        } else if (is_quantized(format) && site != SITE_EMBEDDING) {
            *weight = coded_matrix(format, shape);
        } else {
            *weight = (Tensor){DTYPE_BF16, shape.rows, shape.columns, NULL, stream_noise, noise};
        }
    }
    return model;
}

/* Returns the rows of a module's A, which for experts is a stack. Routers get no LoRA. */
static size_t rows_of_lora_a(const ModelConfig *config, const Module *module, size_t rank)
{
    if (is_stack_of_experts(module)) {
        return config->mixture.count * rank;
    }
    return is_projection(module) && module->kind != MODULE_ROUTER ? rank : 0;
}

AdapterData noise_adapter(const ModelData *model, size_t rank)
{
    const uint16_t *noise = model->modules[SITE_EMBEDDING].weight.source;
    size_t count = model->table.site_count;
    AdapterData adapter = {test_allocate(count, sizeof(ModuleUpdate)), count};

    for (size_t site = 0; site < count; site++) {
        Shape shape = model->table.modules[site].shape;
        size_t rows = rows_of_lora_a(&model->config, &model->table.modules[site], rank);

        if (rows > 0) {
            adapter.updates[site] = (ModuleUpdate){
                .lora_a = {DTYPE_BF16, rows, shape.columns, somewhere(noise, rows * shape.columns)},
                .lora_b = {DTYPE_BF16, shape.rows, rank, somewhere(noise, shape.rows * rank)},
                .scale = 2,
            };
        }
    }
    for (size_t index = 0; index < DIGEST_SIZE; index++) {
        adapter.digest.bytes[index] = (uint8_t)random_below(256);
    }
    return adapter;
}

size_t noise_adapter_size(const ModelConfig *config, size_t rank)
{
    ModelTable table = table_of(config);
    size_t count = 0;

    for (const Module *module = table.modules; module < table.modules + table.site_count;
         module++) {
        size_t rows = rows_of_lora_a(config, module, rank);

        count += rows > 0 ? rows * module->shape.columns + module->shape.rows * rank : 0;
    }
    return count * dtype_size(DTYPE_BF16);
}
