#include "loader/adapter/adapter_targets.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "common/log.h"
#include "loader/adapter/adapter_keys.h"
#include "loader/adapter/target_matching.h"

#define PARAMETERS "target_parameters"

/*
 * Applies "layers_to_transform", which spares a module that "target_modules" gives by its whole
 * name.
 */
static Status filter_layers(const Selection *selection)
{
    const json_t *field = json_field(selection->fields, "layers_to_transform");
    bool is_chosen[MAX_LAYERS] = {false};

    if (json_is_unset(field)) {
        return success();
    }
    if (json_is_string(json_field(selection->fields, "target_modules"))) {
        return json_wrong_field(selection->fields, "layers_to_transform",
                                "null when 'target_modules' is a string");
    }

    for (size_t index = 0; index < (json_is_array(field) ? json_array_size(field) : 1); index++) {
        size_t layer = 0;
        if (!json_as_index(json_is_array(field) ? json_array_get(field, index) : field,
                           MAX_LAYERS - 1, &layer)) {
            return json_wrong_field(selection->fields, "layers_to_transform", "layer numbers");
        }
        is_chosen[layer] = true;
    }

    TRY(mark_in_layers(selection));
    for (size_t site = 0; site < selection->count; site++) {
        Target *target = &selection->targets[site];
        target->has_lora &= target->is_matched &&
                            module_traits(target->module->kind)->is_in_layer &&
                            is_chosen[target->module->layer];
    }

    TRY(mark_listed(selection, "target_modules", true));
    for (size_t site = 0; site < selection->count; site++) {
        selection->targets[site].has_lora |= selection->targets[site].is_matched;
    }
    return success();
}

/*
 * Trainers differ in whether a router counts as a linear layer. The one that splits `in_proj_qkv`
 * need not train every part, nor the narrow gates.
 */
static bool may_not_count_as_linear(ModuleKind kind, const TrainedClass *trained)
{
    bool is_gate =
        module_traits(kind)->product == PRODUCT_DELTA_GATES || kind == MODULE_SHARED_EXPERT_GATE;

    return kind == MODULE_ROUTER || (trained->splits_qkv && (kind == MODULE_DELTA_QKV || is_gate));
}

static Status select_lora(const Selection *selection, const TrainedClass *trained)
{
    const json_t *field = json_field(selection->fields, "target_modules");
    bool is_all_linear = strcasecmp(json_text(field).data, "all-linear") == 0;
    bool has_defaults = field == NULL && json_is_unset(json_field(selection->fields, PARAMETERS));

    TRY(mark_named(selection, "target_modules"));
    for (size_t site = 0; site < selection->count; site++) {
        Target *target = &selection->targets[site];
        ModuleKind kind = target->module->kind;
        bool is_linear = is_projection(target->module) || is_stack_of_experts(target->module) ||
                         (kind == MODULE_HEAD && trained->has_tinker_head);

        target->has_lora = target->is_matched || (is_all_linear && is_linear) ||
                           (has_defaults && (kind == MODULE_QUERY || kind == MODULE_VALUE));
        target->is_optional = is_all_linear && may_not_count_as_linear(kind, trained);
    }
    TRY(filter_layers(selection));

    TRY(mark_named(selection, "exclude_modules"));
    for (size_t site = 0; site < selection->count; site++) {
        selection->targets[site].has_lora &= !selection->targets[site].is_matched;
    }

    TRY(mark_saved(selection, false));
    for (size_t site = 0; site < selection->count; site++) {
        selection->targets[site].may_be_saved = selection->targets[site].is_matched;
    }

    TRY(mark_saved(selection, true));
    for (size_t site = 0; site < selection->count; site++) {
        Target *target = &selection->targets[site];
        target->is_saved = target->is_matched;
        target->has_lora &=
            !target->is_saved && !is_vector(target->module) && !target->is_parameter;
    }
    return success();
}

/* Replaces the end of a target's name, from the dot at `start` on. */
static void rename_from(Target *target, const char *start, const char *ending)
{
    size_t kept = (size_t)(start - target->name.text);

    snprintf(target->name.text + kept, sizeof target->name.text - kept, "%s", ending);
}

/* Returns the dot after the layer's number in a name. */
static const char *inside_layer(const char *name)
{
    return strchr(strstr(name, "layers.") + strlen("layers."), '.');
}

static void name_site(const Module *module, const TrainedClass *trained, Target *target)
{
    const char *name = target->name.text;
    bool is_down = module->kind == MODULE_EXPERT_DOWN;

    target->module = module;
    target->name = module_name_in(trained->nesting, module, "");
    target->is_parameter = is_stack_of_experts(module);

    if (module->kind == MODULE_HEAD && trained->calls_head_embedding) {
        target->name = (ModuleName){TINKER_TIED_HEAD};
    } else if (module->kind == MODULE_ROUTER && trained->router.text[0] != '\0') {
        rename_from(target, inside_layer(name), inside_layer(trained->router.text));
    } else if (target->is_parameter && trained->has_linear_experts) {
        rename_from(target, inside_layer(name),
                    is_down ? ".block_sparse_moe.output_linear.weight"
                            : ".block_sparse_moe.input_linear.weight");
    } else if (target->is_parameter) {
        rename_from(target, strrchr(name, '.'), is_down ? ".down_proj" : ".gate_up_proj");
    }
}

/* Selects a target if `names` has its parameter. Each entry that matches is set to false. */
static void select_parameter(json_t *names, Target *target)
{
    Target selected = *target;

    if (target->module->kind == MODULE_ROUTER) {
        rename_from(&selected, strchr(selected.name.text, '\0'), ".weight");
    } else if (!target->is_parameter) {
        return;
    }
    selected.is_parameter = selected.has_lora = true;
    selected.is_optional = false;

    for (const char *parts = selected.name.text; parts != NULL; parts = later_parts(parts)) {
        void *entry = json_object_iter_at(names, parts);

        if (entry != NULL) {
            json_object_iter_set_new(names, entry, json_false());
            *target = selected;
        }
    }
}

/* PEFT applies neither "exclude_modules" nor "layers_to_transform" to parameters. */
static Status select_parameters(const Selection *selection)
{
    json_t *names = NULL;
    const char *name = NULL;
    json_t *is_unused = NULL;
    Status status = success();

    if (json_is_unset(json_field(selection->fields, PARAMETERS))) {
        return success();
    }
    TRY(collect_names(selection, PARAMETERS, &names));
    for (size_t site = 0; site < selection->count; site++) {
        select_parameter(names, &selection->targets[site]);
    }

    json_object_foreach (names, name, is_unused) {
        if (json_is_true(is_unused)) {
            status = failure(STATUS_INVALID_ARGUMENT,
                             "'" PARAMETERS "' has '%.200s', which names no experts or router "
                             "here; the adapter was made for another base model, or the config for "
                             "other weights",
                             name);
            break;
        }
    }
    json_decref(names);
    return status;
}

/* The experts' kernels have only plain LoRA, and PEFT has no more for any parameter. */
static Status check_plain_lora(const AdapterConfig *config, const Target *target)
{
    bool is_experts = is_stack_of_experts(target->module);
    const char *field = NULL;

    if (is_experts && target->is_saved) {
        field = "modules_to_save";
    } else if ((is_experts || target->is_parameter || target->is_qkv_part) && target->has_lora) {
        field = config->use_dora ? "use_dora" : config->lora_bias ? "lora_bias" : NULL;
    }
    return field == NULL
               ? success()
               : failure(STATUS_UNIMPLEMENTED,
                         "'%s' reaches '%s', which may have only plain LoRA; " MERGE_INSTEAD, field,
                         target->name.text);
}

static Status set_rank(const json_t *map, const char *key, Target *target)
{
    return json_get_size(map, key, UINT32_MAX, &target->rank);
}

static Status set_alpha(const json_t *map, const char *key, Target *target)
{
    return json_get_number(map, key, &target->alpha);
}

static Status apply_key(const Selection *selection, const char *field, const char *key,
                        Status (*set)(const json_t *, const char *, Target *))
{
    size_t uses = 0;

    TRY(mark_matches(selection, "(?:.*\\.)?", key, "$"));
    for (size_t site = 0; site < selection->count; site++) {
        Target *target = &selection->targets[site];

        if (target->is_matched && !target->is_settled) {
            TRY(set(json_field(selection->fields, field), key, target));
            target->is_settled = true;
            uses++;
        }
    }

    if (uses == 0) {
        log_warning("the key '%.200s' of an adapter's %s applies to none of its modules", key,
                    field);
    }
    return success();
}

/* For each module the first key that matches wins. */
static Status apply_pattern(const Selection *selection, const char *field,
                            Status (*set)(const json_t *, const char *, Target *))
{
    json_t *map = json_field(selection->fields, field);
    const char *key = NULL;
    json_t *value = NULL;

    if (map != NULL && !json_is_object(map)) {
        return json_wrong_field(selection->fields, field, "a map from patterns to numbers");
    }
    for (size_t site = 0; site < selection->count; site++) {
        Target *target = &selection->targets[site];
        target->is_settled = target->is_matched = !target->has_lora;
    }

    json_object_foreach (map, key, value) {
        TRY(status_within(field, apply_key(selection, field, key, set)));
    }
    return success();
}

static Status select_tokens(const Selection *selection)
{
    static const char field[] = "trainable_token_indices";
    json_t *indices = json_field(selection->fields, field);
    const char *module = NULL;
    json_t *list = NULL;

    if (json_is_unset(indices)) {
        return success();
    }
    if (json_is_array(indices)) {
        selection->targets[SITE_EMBEDDING].token_indices = indices;
        return success();
    }
    if (!json_is_object(indices)) {
        return json_wrong_field(selection->fields, field, "a list, or a map to lists");
    }

    json_object_foreach (indices, module, list) {
        Target *target = &selection->targets[SITE_HEAD];
        if (!ends_with(target->name.text, module)) {
            target = &selection->targets[SITE_EMBEDDING];
        }
        if (!ends_with(target->name.text, module) || !json_is_array(list)) {
            return json_wrong_field(selection->fields, field,
                                    "a map from embed_tokens or lm_head to a list");
        }
        target->token_indices = list;
    }
    return success();
}

/* PEFT ignores a target that names no module of its model. */
static void deselect(Target *target)
{
    target->has_lora = target->is_saved = target->may_be_saved = false;
}

Status adapter_targets_select(const AdapterConfig *config, const ModelTable *table,
                              const TrainedClass *trained, Target *targets, size_t count)
{
    Selection selection = selection_start(config->fields, targets, count);

    for (size_t site = 0; site < table->site_count; site++) {
        name_site(&table->modules[site], trained, &targets[site]);
    }
    TRY(select_lora(&selection, trained));
    TRY(select_parameters(&selection));

    for (Target *target = targets; target < targets + count; target++) {
        TRY(check_plain_lora(config, target));
        target->rank = config->rank;
        target->alpha = config->alpha;
    }

    if (!trained->has_lm_head) {
        deselect(&targets[SITE_HEAD]);
    }
    if (trained->calls_head_embedding) {
        deselect(&targets[SITE_EMBEDDING]);
    }
    if (!trained->has_score) {
        deselect(&targets[table->score]);
    }

    /* Older PEFT saves a classifier's head without listing it in 'modules_to_save'. */
    targets[table->score].may_be_saved |= config->is_classifier;

    if (config->ensure_weight_tying && trained->is_tied) {
        Target *embedding = &targets[SITE_EMBEDDING];
        Target *head = &targets[SITE_HEAD];

        embedding->is_saved = head->is_saved = embedding->is_saved || head->is_saved;
        embedding->has_lora = head->has_lora =
            (embedding->has_lora || head->has_lora) && !head->is_saved;
    }

    TRY(apply_pattern(&selection, "rank_pattern", set_rank));
    TRY(apply_pattern(&selection, "alpha_pattern", set_alpha));
    return select_tokens(&selection);
}

Status target_scale(const AdapterConfig *config, const Target *target, const char *name,
                    size_t rank, float *scale)
{
    bool is_bare = config->fields == NULL;

    if (rank > MAX_LORA_RANK) {
        return failure(STATUS_UNIMPLEMENTED,
                       "tensor '%s' has rank %zu, and the highest is %d; merge the adapter into "
                       "its base, or train a smaller one",
                       name, rank, MAX_LORA_RANK);
    }
    if (!is_bare && rank != target->rank) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "tensor '%s' has rank %zu, but 'r' and 'rank_pattern' give it %zu; use the "
                       "config that was saved with these weights",
                       name, rank, target->rank);
    }

    double alpha = is_bare ? config->alpha : target->alpha;
    double divisor = config->use_rslora ? sqrt((double)rank) : (double)rank;
    *scale = is_bare && alpha == 0 ? 1 : (float)(alpha / divisor);
    return success();
}

Status refuse_unasked(const char *name, const char *fields)
{
    return failure(STATUS_INVALID_ARGUMENT,
                   "tensor '%s' is not one that the config asks for; check %s, or use the config "
                   "that was saved with these weights",
                   name, fields);
}
