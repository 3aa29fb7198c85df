#include "loader/adapter/adapter_tensors.h"

#include <stdlib.h>
#include <string.h>

#include "common/cancellation.h"
#include "loader/adapter/adapter_keys.h"
#include "loader/adapter/adapter_survey.h"
#include "loader/adapter/expert_factors.h"
#include "loader/adapter/split_qkv.h"
#include "loader/files/safetensors.h"
#include "loader/model/model_heads.h"

#define RESIZE_REMEDY "serve a copy of the base model with the adapter's resized embeddings"

typedef struct {
    const AdapterConfig *config;
    bool is_bare;
    Text weights;
    Safetensors index;

    Survey survey;
    bool knows_model; /* If this is false, the survey's model is a guess. */
    const ModelTable *table;
    Target *targets; /* One for each site, then one for each tensor of `experts`, then `split`'s. */
    ModuleUpdate *updates;
    ExpertInput experts;
    SplitQkv split; /* It has no parts unless the file has. */
} Attachment;

/* Returns NULL if the config asks for a tensor, and otherwise the fields that would have to. */
static const char *unasked_by(const Attachment *attachment, size_t site, const Target *target,
                              const AdapterKey *key)
{
    bool follows_embedding = site == SITE_HEAD && attachment->survey.trained.is_tied &&
                             attachment->targets[SITE_EMBEDDING].token_indices != NULL;
    bool has_tokens = target->token_indices != NULL || follows_embedding;

    if (key->role == ROLE_TOKEN_ROWS) {
        return has_tokens ? NULL : "'trainable_token_indices'";
    }
    if (attachment->is_bare) {
        return NULL;
    }

    /* PEFT may save an embedding or an lm_head unasked, but never a score head. */
    bool is_own_score =
        site == attachment->table->score && key->role == ROLE_WEIGHT && !key->is_wrapped;
    if ((key->is_copy || is_own_score) && !target->is_saved && !target->may_be_saved) {
        return "'modules_to_save'";
    }

    bool is_whole = key->role == ROLE_WEIGHT || key->role == ROLE_BIAS;
    if (is_whole ? key->is_wrapped != (target->has_lora || has_tokens) : !target->has_lora) {
        return MODULE_FIELDS;
    }
    if (key->role == ROLE_MAGNITUDE && !attachment->config->use_dora) {
        return "'use_dora'";
    }
    return key->role == ROLE_LORA_B_BIAS && !attachment->config->lora_bias ? "'lora_bias'" : NULL;
}

static Status find_site(const Attachment *attachment, const SafetensorsEntry *entry,
                        AdapterKey *key, size_t *site)
{
    const ModelConfig *model = &attachment->survey.model;

    TRY(adapter_key_parse(entry->name, key));
    if ((is_multimodal(key->module.nesting) || key->is_for_media) && !model->may_be_multimodal) {
        return failure(STATUS_UNIMPLEMENTED,
                       "tensor '%s' is not supported: it is for a multimodal model; export the "
                       "language model's adapter",
                       entry->name);
    }

    if (is_leftover_module(model, key->module.kind, key->module.layer)) {
        key->role = ROLE_UNUSED;
        return success();
    }

    *site = model_table_find(attachment->table, key->module.kind, key->module.layer);
    if (*site == NO_SITE ||
        (*site == SITE_HEAD && attachment->survey.trained.calls_head_embedding &&
         !model->tied_head) ||
        (key->role == ROLE_BIAS && !attachment->table->modules[*site].has_bias)) {
        return failure(STATUS_INVALID_ARGUMENT, "tensor '%s' has no place in this model: %s",
                       entry->name, WRONG_BASE);
    }
    return success();
}

/* Lists the tensors for experts, and gives each a target, before the config selects among those. */
static Status list_expert_tensors(Attachment *attachment)
{
    size_t count = attachment->survey.expert_tensors;
    ExpertInput *experts = &attachment->experts;

    for (const SafetensorsEntry *entry = attachment->index.entries; experts->tensor_count < count;
         entry++) {
        AdapterKey key;
        size_t site = 0;

        TRY(find_site(attachment, entry, &key, &site));
        if (key.experts.layout != LAYOUT_NONE) {
            Target *target =
                &attachment->targets[attachment->table->site_count + experts->tensor_count];

            /* A parameter's tensors use their site's target, so nothing selects this one. */
            *target = (Target){&attachment->table->modules[site], key.name,
                               .is_parameter = key.experts.layout == LAYOUT_PARAMETER};
            experts->tensors[experts->tensor_count++] =
                (ExpertTensor){entry, key.experts, key.role, site, target};
        }
    }
    return success();
}

static Status attach(Attachment *attachment, const SafetensorsEntry *entry)
{
    const ModelConfig *model = &attachment->survey.model;
    AdapterKey key;
    size_t site = 0;

    TRY(find_site(attachment, entry, &key, &site));
    if (key.role == ROLE_UNUSED || key.experts.layout != LAYOUT_NONE) {
        return success();
    }
    if (site == SITE_HEAD && model->lacks_lm_head) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "tensor '%s' is for an lm_head, and the model was saved without one: %s",
                       entry->name, WRONG_BASE);
    }

    Target *target = &attachment->targets[site];
    ModuleUpdate *update = &attachment->updates[site];
    if (key.is_qkv_part) {
        target = &attachment->split.targets[split_qkv_index(&attachment->split, &key)];
        update = &attachment->split.parts[split_qkv_index(&attachment->split, &key)];
    }

    const char *fields = unasked_by(attachment, site, target, &key);
    if (fields != NULL) {
        return refuse_unasked(entry->name, fields);
    }

    Tensor *tensor = update_tensor(update, key.role);
    if (tensor_exists(tensor)) {
        return refuse_repeated(entry->name);
    }
    TRY(safetensors_describe(entry, tensor));
    tensor->data = attachment->weights.data + entry->offset;

    if (attachment->is_bare || target->may_be_saved) {
        target->is_saved |= key.role == ROLE_WEIGHT && !key.is_wrapped;
    }
    target->has_lora |= is_lora_role(key.role) || key.role == ROLE_MAGNITUDE;
    target->is_optional = false;
    return check_finite(entry->name, tensor, (TensorRows){tensor->data, 0, tensor->rows});
}

/* On a tied base, what is done to the one weight shows in both of its modules. */
static void follow_tied_weight(const Attachment *attachment)
{
    ModuleUpdate *embedding = &attachment->updates[SITE_EMBEDDING];
    ModuleUpdate *head = &attachment->updates[SITE_HEAD];
    const Target *embedding_target = &attachment->targets[SITE_EMBEDDING];
    Target *head_target = &attachment->targets[SITE_HEAD];

    /* modules_to_save makes a copy, which is on its own unless the config ties it again. */
    if (attachment->config->ensure_weight_tying ||
        (!embedding_target->is_saved && !head_target->is_saved)) {
        embedding->weight = head->weight =
            tensor_exists(&head->weight) ? head->weight : embedding->weight;
    }

    if (embedding_target->token_indices != NULL &&
        (head_target->token_indices == NULL ||
         json_equal(head_target->token_indices, embedding_target->token_indices))) {
        head_target->token_indices = embedding_target->token_indices;
        head->token_rows =
            tensor_exists(&head->token_rows) ? head->token_rows : embedding->token_rows;
    }
}

static Status require(const Attachment *attachment, size_t site, Role role, const char *reason)
{
    if (!tensor_exists(update_tensor(&attachment->updates[site], role))) {
        return refuse_missing(adapter_key_name(&attachment->table->modules[site], role).text,
                              reason);
    }
    return success();
}

static Status require_all(const Attachment *attachment, size_t site)
{
    const Target *target = &attachment->targets[site];
    const char *reason = attachment->is_bare    ? "its module has LoRA"
                         : target->is_parameter ? "'target_parameters' selects its weight"
                                                : "'target_modules' selects its module";

    if (target->has_lora) {
        TRY(require(attachment, site, ROLE_LORA_A, reason));
        TRY(require(attachment, site, ROLE_LORA_B, reason));
    }
    if (target->has_lora && attachment->config->use_dora) {
        TRY(require(attachment, site, ROLE_MAGNITUDE, "'use_dora' is set"));
    }
    if (target->has_lora && attachment->config->lora_bias &&
        !is_embedding(&attachment->table->modules[site])) {
        TRY(require(attachment, site, ROLE_LORA_B_BIAS, "'lora_bias' is set"));
    }
    if (target->is_saved) {
        TRY(require(attachment, site, ROLE_WEIGHT, "'modules_to_save' selects its module"));
    }
    if (target->token_indices != NULL) {
        TRY(require(attachment, site, ROLE_TOKEN_ROWS, "'trainable_token_indices' is set"));
    }
    return success();
}

static Status settle_scale(const Attachment *attachment, size_t site)
{
    const Target *target = &attachment->targets[site];
    ModuleUpdate *update = &attachment->updates[site];
    ModuleName name = adapter_key_name(&attachment->table->modules[site], ROLE_LORA_A);

    TRY(target_scale(attachment->config, target, name.text, update->lora_a.rows, &update->scale));
    if (tensor_exists(&update->magnitude) && tensor_exists(&update->lora_b_bias)) {
        return failure(STATUS_INVALID_ARGUMENT, "tensor '%s' cannot go with DoRA",
                       adapter_key_name(&attachment->table->modules[site], ROLE_LORA_B_BIAS).text);
    }
    return success();
}

static Status read_token_ids(const Attachment *attachment, size_t site)
{
    const Target *target = &attachment->targets[site];
    IdList *ids = &attachment->updates[site].token_ids;
    size_t limit = attachment->knows_model ? attachment->survey.model.vocab_size : MAX_VOCAB_SIZE;

    if (target->has_lora || target->is_saved) {
        return failure(STATUS_UNIMPLEMENTED,
                       "'trainable_token_indices' reaches '%s', which is also adapted otherwise; "
                       "train one or the other",
                       target->name.text);
    }

    bool *is_taken = calloc(limit, sizeof *is_taken);
    Status status = is_taken != NULL ? success() : out_of_memory("token indices");

    for (size_t index = 0; index < json_array_size(target->token_indices) && !failed(status);
         index++) {
        size_t id = 0;
        if (!json_as_index(json_array_get(target->token_indices, index), UINT32_MAX, &id) ||
            (id < limit && is_taken[id])) {
            status = failure(STATUS_INVALID_ARGUMENT,
                             "entry %zu of 'trainable_token_indices' is no token id, or a repeat",
                             index);
        } else if (id >= limit) {
            status = failure(STATUS_UNIMPLEMENTED,
                             "'trainable_token_indices' has token %zu, but the model's vocabulary "
                             "has %zu; " RESIZE_REMEDY,
                             id, limit);
        } else {
            is_taken[id] = true;
            status = id_list_push(ids, (uint32_t)id);
        }
    }
    free(is_taken);
    return status;
}

static Shape expected_shape(const ModelTable *table, size_t site, Role role,
                            const ModuleUpdate *update)
{
    Shape base = table->modules[site].shape;

    /* An adapter's own score head may have any number of labels. */
    if (site == table->score && tensor_exists(&update->weight)) {
        base.rows = update->weight.rows;
    }

    size_t inputs = is_embedding(&table->modules[site]) ? base.rows : base.columns;
    size_t outputs = is_embedding(&table->modules[site]) ? base.columns : base.rows;

    switch (role) {
    case ROLE_LORA_A:
        return (Shape){update->lora_a.rows, inputs};
    case ROLE_LORA_B:
        return (Shape){outputs, update->lora_a.rows};
    case ROLE_WEIGHT:
        return base;
    case ROLE_TOKEN_ROWS:
        return (Shape){update->token_ids.count, base.columns};
    default:
        return (Shape){1, outputs};
    }
}

/*
 * Returns the size of the vocabulary that a site's tensors were made for, or 0 if they do not show
 * it.
 */
static size_t vocabulary_of(size_t site, const ModuleUpdate *update)
{
    if (site != SITE_EMBEDDING && site != SITE_HEAD) {
        return 0;
    }
    if (tensor_exists(&update->weight)) {
        return update->weight.rows;
    }
    return site == SITE_EMBEDDING ? update->lora_a.columns : update->lora_b.rows;
}

static Status check_shapes(const Attachment *attachment, size_t site)
{
    const ModelConfig *model = &attachment->survey.model;
    ModuleUpdate *update = &attachment->updates[site];
    size_t vocab_size = vocabulary_of(site, update);

    if (vocab_size != 0 && vocab_size != model->vocab_size) {
        return failure(STATUS_UNIMPLEMENTED,
                       "the tensors of '%s' are for a vocabulary of %zu tokens, and the model's "
                       "has %zu; unless it is for another base model, " RESIZE_REMEDY,
                       module_name(&attachment->table->modules[site], "").text, vocab_size,
                       model->vocab_size);
    }

    for (Role role = 0; role < ROLE_COUNT; role++) {
        const Tensor *tensor = update_tensor(update, role);
        if (tensor_exists(tensor)) {
            TRY(check_shape(adapter_key_name(&attachment->table->modules[site], role).text, tensor,
                            expected_shape(attachment->table, site, role, update),
                            role == ROLE_TOKEN_ROWS ? "it does not fit 'trainable_token_indices'"
                                                    : WRONG_BASE));
        }
    }
    return success();
}

/* A classifier needs a score head, which is either its own or the base's. */
static Status check_score(const Attachment *attachment)
{
    size_t site = attachment->table->score;
    bool base_lacks_head = attachment->knows_model && attachment->survey.model.label_count == 0;

    if (attachment->survey.trained.has_score && base_lacks_head) {
        TRY(require(attachment, site, ROLE_WEIGHT,
                    "the adapter is a classifier and the base model has no score head"));
    }
    return check_label_count(adapter_key_name(&attachment->table->modules[site], ROLE_WEIGHT).text,
                             attachment->updates[site].weight.rows);
}

static bool has_factor(const ModuleUpdate *update)
{
    return tensor_exists(&update->lora_a) || tensor_exists(&update->lora_b);
}

static bool has_factor_in_attention(const Attachment *attachment, size_t layer)
{
    Sites sites = attachment->table->layers[layer].modules;

    for (size_t site = sites.first; site < sites.first + sites.count; site++) {
        if (is_attention_kind(attachment->table->modules[site].kind) &&
            has_factor(&attachment->updates[site])) {
            return true;
        }
    }
    return false;
}

/*
 * A guess cannot know which of Gemma 4's later layers have no projections for keys or values, nor
 * whether a layer that has no LoRA on attention is recurrent.
 */
static bool may_be_absent(const Attachment *attachment, size_t site)
{
    const Module *module = &attachment->table->modules[site];
    bool may_be_shared =
        module->layer > 0 && (module->kind == MODULE_KEY || module->kind == MODULE_KEY_NORM ||
                              module->kind == MODULE_VALUE);

    return !attachment->knows_model && is_attention_kind(module->kind) &&
           !has_factor(&attachment->updates[site]) &&
           (may_be_shared || !has_factor_in_attention(attachment, module->layer));
}

/* Checks a site's tensors against the config and the model. Sets `has_lora` if they are a LoRA. */
static Status settle_site(const Attachment *attachment, size_t site, AdapterData *adapter,
                          bool *has_lora)
{
    const Target *target = &attachment->targets[site];
    const Module *module = &attachment->table->modules[site];

    if (!is_stack_of_experts(module) && (!target->is_optional || target->is_saved) &&
        !may_be_absent(attachment, site)) {
        TRY(require_all(attachment, site));
        TRY(target->has_lora ? settle_scale(attachment, site) : success());
        TRY(target->token_indices != NULL ? read_token_ids(attachment, site) : success());
        TRY(attachment->knows_model ? check_shapes(attachment, site) : success());
    }
    if (module->kind == MODULE_DELTA_QKV && attachment->survey.trained.splits_qkv) {
        TRY(split_qkv_join(&attachment->split, site, adapter));
    }
    *has_lora |= has_factor(&attachment->updates[site]);
    return success();
}

static Status attach_all(Attachment *attachment, AdapterData *adapter)
{
    size_t count = attachment->table->site_count;
    bool has_lora = attachment->experts.tensor_count > 0;

    for (size_t entry = 0; entry < attachment->index.count; entry++) {
        TRY(cancellation_check());
        TRY(attach(attachment, &attachment->index.entries[entry]));
    }
    if (attachment->survey.trained.is_tied) {
        follow_tied_weight(attachment);
    }
    TRY(check_score(attachment));
    TRY(expert_factors_attach(&attachment->experts, adapter));

    for (size_t site = 0; site < count; site++) {
        TRY(settle_site(attachment, site, adapter, &has_lora));
    }

    if (!has_lora) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "the file has no LoRA tensors; name an adapter that PEFT saved");
    }
    return success();
}

static Status run(const AdapterInput *input, const ModelConfig *model, Attachment *attachment,
                  ModelTable *table, AdapterData *adapter)
{
    TRY(status_within(input->weights_name, safetensors_parse(input->weights, &attachment->index)));
    TRY(status_within(input->weights_name, adapter_survey(&attachment->index, input->config, model,
                                                          &attachment->survey)));
    TRY(model_table_build(&attachment->survey.model, table));

    size_t count = table->site_count;
    size_t expert_tensors = attachment->survey.expert_tensors;
    size_t parts = attachment->survey.trained.splits_qkv ? QKV_PART_COUNT * table->state_count : 0;
    size_t target_count = count + expert_tensors + parts;

    attachment->targets = calloc(target_count, sizeof *attachment->targets);
    attachment->updates = adapter->updates = calloc(count, sizeof *adapter->updates);
    attachment->experts =
        (ExpertInput){input->config,
                      input->weights,
                      table,
                      model != NULL ? model->mixture.count : 0,
                      attachment->targets,
                      calloc(expert_tensors + 1, sizeof(ExpertTensor)),
                      .interleaves_experts = attachment->survey.model.interleaves_experts};
    attachment->split = (SplitQkv){input->config, table, model != NULL ? &model->delta_net : NULL,
                                   .parts = calloc(parts + 1, sizeof(ModuleUpdate))};
    if (attachment->split.parts == NULL || attachment->targets == NULL ||
        adapter->updates == NULL || attachment->experts.tensors == NULL) {
        return out_of_memory("an adapter");
    }
    adapter->site_count = count;
    attachment->split.targets = attachment->targets + count + expert_tensors;
    if (parts > 0) {
        split_qkv_name_targets(&attachment->split, attachment->survey.trained.nesting);
    }

    TRY(status_within(input->weights_name, list_expert_tensors(attachment)));
    if (!attachment->is_bare) {
        TRY(status_within(input->config_name,
                          adapter_targets_select(input->config, table, &attachment->survey.trained,
                                                 attachment->targets, target_count)));
    }
    return status_within(input->weights_name, attach_all(attachment, adapter));
}

Status adapter_tensors_attach(const AdapterInput *input, const ModelConfig *model,
                              ModelTable *table, AdapterData *adapter)
{
    Attachment attachment = {
        .config = input->config,
        .is_bare = input->config->fields == NULL,
        .weights = input->weights,
        .knows_model = model != NULL,
        .table = table,
    };
    Status status = run(input, model, &attachment, table, adapter);

    safetensors_free(&attachment.index);
    free(attachment.targets);
    free(attachment.experts.tensors);
    free(attachment.split.parts);
    return status;
}
