#include "loader/model/model_digest.h"

#include "common/hash.h"
#include "loader/model/module_names.h"

static Status hash_tensor(Hash *hash, TensorDigester digest_of, const Module *module,
                          const char *suffix, const Tensor *tensor)
{
    Digest digest;

    if (tensor_exists(tensor)) {
        TRY(digest_of(tensor, &digest));
        hash_tensor_header(hash, module_name(module, suffix).text, tensor);
        hash_bytes(hash, &digest, sizeof digest);
    }
    return success();
}

static void hash_quantization(Hash *hash, const ModuleData *module)
{
    if (is_quantized(module->weight.format)) {
        hash_string(hash, "format");
        hash_bytes(hash, &module->weight.format, sizeof module->weight.format);
    }
    if (module->input_order != NULL) {
        hash_string(hash, "input order");
        hash_bytes(hash, module->input_order, module->weight.columns * sizeof(uint32_t));
    }
}

static void hash_rope(Hash *hash, const RopeTable *table)
{
    hash_bytes(hash, table->frequencies, table->size / 2 * sizeof(float));
    hash_bytes(hash, &table->amplitude, sizeof table->amplitude);
}

/*
 * A setting is hashed only if it differs from Llama's, so that a new setting changes no old digest.
 */
static void hash_unusual_settings(Hash *hash, const ModelConfig *config)
{
    Scales usual = usual_scales(config->head_size);

    /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison): it is the bits that are hashed. */
    if (memcmp(&config->scales, &usual, sizeof usual) != 0) {
        hash_string(hash, "scales");
        hash_bytes(hash, &config->scales, sizeof config->scales);
    }
    if (config->activation != ACTIVATION_SILU) {
        hash_string(hash, "activation");
        hash_size(hash, config->activation);
    }
    if (config->ropes[ROPE_MAIN].size != config->head_size) {
        hash_string(hash, "rotary size");
        hash_size(hash, config->ropes[ROPE_MAIN].size);
    }
    for (size_t layer = 0; layer < config->layer_count; layer++) {
        if (config->skips_rope[layer]) {
            hash_string(hash, "no rope");
            hash_size(hash, layer);
        }
    }
    if (config->query_growth.rate != 0) {
        hash_string(hash, "query growth");
        hash_bytes(hash, &config->query_growth, sizeof config->query_growth);
    }
    if (config->mixture.count > 0) {
        hash_string(hash, "experts");
        hash_size(hash, config->mixture.chosen);
        hash_size(hash, config->mixture.renormalizes);
    }
    if (config->mixture.clamp.limit > 0) {
        hash_string(hash, "clamp");
        hash_bytes(hash, &config->mixture.clamp, sizeof config->mixture.clamp);
    }
    if (config->gates_attention) {
        hash_string(hash, "attention gate");
    }
    if (config->delta_net.layer_count > 0) {
        hash_string(hash, "delta net");
        hash_bytes(hash, &config->delta_net, sizeof config->delta_net);
    }
    if (config->lacks_lm_head) {
        hash_string(hash, "no lm_head"); /* The tensors alone would be those of a tied model. */
    }
    if (has_rope_table(config, ROPE_SLIDING)) {
        hash_string(hash, "sliding rope");
        hash_rope(hash, &config->ropes[ROPE_SLIDING]);
    }
}

/* Which modules a layer has shows in its tensors, so this needs only what they do not show. */
static void hash_unusual_layers(Hash *hash, const ModelData *data)
{
    if (data->config.normalizes_values) {
        hash_string(hash, "value norm");
    }
    for (size_t index = 0; index < data->table.layer_count; index++) {
        const Layer *layer = &data->table.layers[index];

        if (layer->head_size != data->config.head_size || layer->shares_cache) {
            hash_string(hash, "layer");
            hash_size(hash, index);
            hash_size(hash, layer->head_size);
            hash_size(hash, layer->cache);
        }
    }
}

static Status hash_model(const ModelData *data, TensorDigester digest_of, Hash *hash)
{
    const ModelConfig *config = &data->config;

    /* The other sizes are in the tensors' shapes. */
    hash_string(hash, "polylora model 1");
    hash_size(hash, config->head_size);
    hash_bytes(hash, &config->norm_epsilon, sizeof config->norm_epsilon);
    hash_rope(hash, &config->ropes[ROPE_MAIN]);
    hash_unusual_settings(hash, config);
    hash_unusual_layers(hash, data);

    for (size_t layer = 0; layer < config->layer_count; layer++) {
        hash_size(hash, data->table.layers[layer].window);
    }
    for (size_t site = 0; site < data->table.site_count; site++) {
        const Module *module = &data->table.modules[site];

        TRY(hash_tensor(hash, digest_of, module, ".weight", &data->modules[site].weight));
        TRY(hash_tensor(hash, digest_of, module, ".bias", &data->modules[site].bias));
        hash_quantization(hash, &data->modules[site]);
    }
    return success();
}

Status model_digest(const ModelData *data, TensorDigester digest_of, Digest *digest)
{
    Hash hash = hash_start();
    Status status = hash_model(data, digest_of, &hash);
    Status hashed = hash_finish(&hash, digest);

    return failed(status) ? status : hashed;
}
