#include "loader/adapter/adapter_survey.h"

#include <string.h>

#include "loader/adapter/adapter_keys.h"

static void guess_experts(const AdapterKey *key, size_t layer, ModelConfig *guess)
{
    ModuleKind kind = key->module.kind;
    Naming naming = key->module.naming;
    bool is_expert_norm = kind == MODULE_PRE_EXPERTS_NORM || kind == MODULE_POST_EXPERTS_NORM ||
                          kind == MODULE_POST_SHARED_EXPERT_NORM;

    if (kind == MODULE_ROUTER || key->experts.layout != LAYOUT_NONE || is_expert_norm ||
        kind == MODULE_SHARED_EXPERT_GATE || naming == NAMING_SHARED_EXPERT) {
        guess->mixture.count = 1;
        guess->has_experts[layer] = true;
    }
    guess->has_expert_norms |= is_expert_norm;
    guess->gates_shared_expert |= kind == MODULE_SHARED_EXPERT_GATE;

    /* Granite 4's names include those of Granite's experts. */
    if (naming != NAMING_USUAL && guess->naming != NAMING_GRANITE_4) {
        guess->naming = naming;
    }
    guess->has_fused_mlp |= naming == NAMING_GRANITE_4;
}

static bool is_for_layer_embeddings(ModuleKind kind)
{
    return kind >= MODULE_LAYER_EMBEDDINGS && kind <= MODULE_POST_LAYER_EMBEDDING_NORM;
}

/* `has_mlp` says for each layer whether a name so far was of its MLP. */
static void widen_guess(const AdapterKey *key, bool *has_mlp, ModelConfig *guess)
{
    ModuleKind kind = key->module.kind;
    ProductKind product = module_traits(kind)->product;
    size_t layer = smaller(key->module.layer, MAX_LAYERS - 1);

    if (module_traits(kind)->is_in_layer) {
        guess->layer_count = larger(guess->layer_count, layer + 1);
    }
    guess_experts(key, layer, guess);
    guess->is_recurrent[layer] |= is_delta_net_kind(kind);
    guess->delta_net.layer_count |= is_delta_net_kind(kind);
    has_mlp[layer] |= product == PRODUCT_MLP_INPUTS || product == PRODUCT_MLP_OUTPUT;
    guess->shared_expert_size |= has_mlp[layer] && guess->has_experts[layer];
    guess->layer_embedding_size |= is_for_layer_embeddings(kind);
    guess->has_head_norms |= kind == MODULE_QUERY_NORM || kind == MODULE_KEY_NORM;
    guess->has_post_norms |= kind == MODULE_PRE_MLP_NORM || kind == MODULE_POST_MLP_NORM;
    guess->is_fused &=
        module_traits(kind)->role != MODULE_ROLE_PROJECTION || has_module(guess, kind);
    guess->has_bias[kind] |= key->role == ROLE_BIAS;
    guess->tied_head |= kind == MODULE_HEAD;
}

static void learn_class(const AdapterKey *key, TrainedClass *trained)
{
    if (key->module.nesting != NESTING_NONE) {
        trained->nesting = key->module.nesting;
    }
    if (key->module.kind == MODULE_ROUTER) {
        trained->router = key->name;
    }
    trained->has_lm_head |= key->module.kind == MODULE_HEAD;
    trained->has_score |= key->module.kind == MODULE_SCORE;
    trained->has_tinker_head |= strcmp(key->name.text, TINKER_HEAD) == 0;
    trained->calls_head_embedding |=
        key->module.kind == MODULE_HEAD && strcmp(key->name.text, TINKER_TIED_HEAD) == 0;
    trained->splits_qkv |= key->is_qkv_part;
    trained->has_linear_experts |=
        key->experts.layout == LAYOUT_PARAMETER && ends_with(key->name.text, "_linear");
}

static Status survey_keys(const Safetensors *index, Survey *survey)
{
    ModelConfig *guess = &survey->model;
    AdapterKey named = {0};
    bool has_mlp[MAX_LAYERS] = {false};

    if (index->count == 0) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "the file has no tensors; a sharded trainer (ZeRO-3, FSDP) must gather its "
                       "weights before saving");
    }

    /*
     * The guess is fused until a name shows otherwise, since PEFT ignores the targets that a fused
     * model lacks.
     */
    guess->is_fused = true;
    guess->may_be_multimodal = true;

    for (const SafetensorsEntry *entry = index->entries; entry < index->entries + index->count;
         entry++) {
        AdapterKey key;
        TRY(adapter_key_parse(entry->name, &key));

        if (named.adapter[0] == '\0') {
            named = key;
        } else if (key.adapter[0] != '\0' && strcmp(key.adapter, named.adapter) != 0) {
            return failure(STATUS_UNIMPLEMENTED,
                           "tensor '%s' is of another adapter than '%s'; save each on its own",
                           entry->name, named.adapter);
        }

        widen_guess(&key, has_mlp, guess);
        learn_class(&key, &survey->trained);
        survey->expert_tensors += key.experts.layout != LAYOUT_NONE;
    }
    return success();
}

/* Adds the heads that the trained class must have had, though no tensor's name shows them. */
static void infer_heads(const AdapterConfig *config, const ModelConfig *model,
                        TrainedClass *trained)
{
    trained->has_score |= config->is_classifier;
    trained->has_lm_head |=
        !trained->has_score && !is_headless(trained->nesting) && !model->lacks_lm_head;
    trained->is_tied = trained->has_lm_head && model->tied_head;
}

Status adapter_survey(const Safetensors *index, const AdapterConfig *config,
                      const ModelConfig *model, Survey *survey)
{
    *survey = (Survey){0};
    TRY(survey_keys(index, survey));

    if (model != NULL) {
        survey->model = *model;
    }
    infer_heads(config, &survey->model, &survey->trained);
    return success();
}
