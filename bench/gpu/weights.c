#include "bench/gpu/weights.h"

#include "tests/harness/random.h"

enum {
    NOISE_COUNT = 1 << 22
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

ModelData noise_model(const ModelConfig *config)
{
    ModelData model = {*config, test_allocate(site_count(config), sizeof(ModuleData))};
    void *noise = (void *)random_tensor(DTYPE_BF16, 1, NOISE_COUNT, 0.035F).data;

    for (size_t site = 0; site < site_count(config); site++) {
        Shape shape = module_shape(config, site_kind(site));
        Tensor *weight = &model.modules[site].weight;

        if (!has_site(config, site) || (site == MODULE_HEAD && config->tied_head)) {
            continue;
        }
        *weight = is_norm(site_kind(site))
                      ? random_tensor(DTYPE_BF16, 1, shape.columns, 1)
                      : (Tensor){DTYPE_BF16, shape.rows, shape.columns, NULL, stream_noise, noise};
    }
    return model;
}

AdapterData noise_adapter(const ModelData *model, size_t rank)
{
    const uint16_t *noise = model->modules[MODULE_EMBEDDING].weight.source;
    size_t count = site_count(&model->config);
    AdapterData adapter = {test_allocate(count, sizeof(ModuleUpdate)), count};

    for (size_t site = 0; site < count; site++) {
        Shape shape = module_shape(&model->config, site_kind(site));

        if (is_projection(site_kind(site)) && has_site(&model->config, site)) {
            adapter.updates[site] = (ModuleUpdate){
                .lora_a = {DTYPE_BF16, rank, shape.columns, somewhere(noise, rank * shape.columns)},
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
    size_t widths = 0;

    for (ModuleKind kind = MODULE_QUERY; kind <= MODULE_DOWN; kind++) {
        Shape shape = module_shape(config, kind);

        widths += shape.rows + shape.columns;
    }
    return config->layer_count * widths * rank * dtype_size(DTYPE_BF16);
}
