#include "loader/adapter/adapter_targets.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "common/cancellation.h"
#include "common/log.h"
#include "common/regex.h"
#include "common/system.h"

/* The limit on all of a config's matching. Real configs need a few milliseconds. */
#define MATCHING_SECONDS 2.0

typedef struct {
    json_t *fields;
    Target *targets;
    size_t count;
    double deadline; /* Is measured in this thread's processor time. */
} Selection;

static Status check_deadline(const Selection *selection)
{
    if (system_thread_seconds() > selection->deadline) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "matching its patterns takes over %g seconds; simplify them",
                       MATCHING_SECONDS);
    }
    return cancellation_check();
}

static Status note_match(void *is_matched, size_t start, size_t end)
{
    (void)start;
    (void)end;
    *(bool *)is_matched = true;
    return success();
}

/* Sets `is_matched` on the sites whose name matches `before`, a Python regex, and `after`. */
static Status mark_matches(const Selection *selection, const char *before, const char *pattern,
                           const char *after)
{
    char whole[MAX_PATTERN_SIZE + 2];
    Regex *regex = NULL;

    /* Python reads this as a repetition, and PCRE2 as plain text. */
    if (strstr(pattern, "{,") != NULL) {
        return failure(STATUS_UNIMPLEMENTED, "in '%.200s', write {0,n} for {,n}", pattern);
    }
    snprintf(whole, sizeof whole, "^%s(?:%s)%s", before, pattern, after);
    TRY(regex_compile(text_of(whole), &regex));

    Status status = check_deadline(selection);
    for (size_t site = 0; site < selection->count && !failed(status); site++) {
        Target *target = &selection->targets[site];
        if (!target->is_matched && !is_norm(target->module)) {
            status =
                regex_for_each(regex, text_of(target->name.text), note_match, &target->is_matched);
        }
    }
    regex_destroy(regex);
    return status;
}

static void clear_marks(const Selection *selection)
{
    for (size_t site = 0; site < selection->count; site++) {
        selection->targets[site].is_matched = false;
    }
}

static Status check_names(const Selection *selection, const char *field)
{
    const json_t *list = json_field(selection->fields, field);
    bool is_valid = list == NULL || json_is_array(list);

    for (size_t index = 0; index < json_array_size(list); index++) {
        is_valid = is_valid && json_is_string(json_array_get(list, index));
    }
    return is_valid ? success() : json_wrong_field(selection->fields, field, "a list of names");
}

typedef bool (*NameRule)(const char *module, const char *entry);

static bool is_whole_name(const char *module, const char *entry)
{
    return strcmp(module, entry) == 0;
}

static bool is_last_part(const char *module, const char *entry)
{
    return ends_with(module, entry) &&
           (is_whole_name(module, entry) || module[strlen(module) - strlen(entry) - 1] == '.');
}

/* Whether `entry` ends the module's name, or the name of a module around it. */
static bool ends_a_name(const char *module, const char *entry, bool from_a_dot)
{
    for (const char *found = strstr(module, entry); found != NULL && entry[0] != '\0';
         found = strstr(found + 1, entry)) {
        char after = found[strlen(entry)];

        if ((after == '\0' || after == '.') &&
            (!from_a_dot || found == module || found[-1] == '.')) {
            return true;
        }
    }
    return false;
}

static bool is_saved_by(const char *module, const char *entry)
{
    return ends_a_name(module, entry, true);
}

static bool may_be_saved_by(const char *module, const char *entry)
{
    return ends_a_name(module, entry, false);
}

static Status mark_listed(const Selection *selection, const char *field, NameRule rule)
{
    const json_t *list = json_field(selection->fields, field);

    TRY(check_names(selection, field));
    clear_marks(selection);

    for (size_t index = 0; index < json_array_size(list); index++) {
        const char *entry = json_string_value(json_array_get(list, index));
        TRY(status_within(field, check_deadline(selection)));

        for (size_t site = 0; site < selection->count; site++) {
            Target *target = &selection->targets[site];
            target->is_matched = target->is_matched || rule(target->name.text, entry);
        }
    }
    return success();
}

/* Marks the sites that a field selects. The field is a list of names or one regex. */
static Status mark_named(const Selection *selection, const char *field)
{
    const char *pattern = json_string_value(json_field(selection->fields, field));

    if (pattern == NULL) {
        return mark_listed(selection, field, is_last_part);
    }
    clear_marks(selection);
    return status_within(field, mark_matches(selection, "", pattern, "\\z"));
}

/* Marks the sites in which a layer's number follows the "layers_pattern". */
static Status mark_in_layers(const Selection *selection)
{
    const json_t *field = json_field(selection->fields, "layers_pattern");
    bool is_one = !json_is_array(field) || json_is_unset(field);

    if (!json_is_string(field)) {
        TRY(check_names(selection, "layers_pattern"));
    }
    clear_marks(selection);

    for (size_t index = 0; index < (is_one ? 1 : json_array_size(field)); index++) {
        const char *pattern = json_is_unset(field) ? "layers"
                              : is_one             ? json_string_value(field)
                                       : json_string_value(json_array_get(field, index));
        TRY(status_within("layers_pattern",
                          mark_matches(selection, "(?:.*\\.)?", pattern, "\\.\\d+\\.")));
    }
    return success();
}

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

    TRY(mark_listed(selection, "target_modules", is_whole_name));
    for (size_t site = 0; site < selection->count; site++) {
        selection->targets[site].has_lora |= selection->targets[site].is_matched;
    }
    return success();
}

static Status select_lora(const Selection *selection)
{
    const json_t *field = json_field(selection->fields, "target_modules");
    bool is_all_linear = strcasecmp(json_text(field).data, "all-linear") == 0;

    TRY(mark_named(selection, "target_modules"));
    for (size_t site = 0; site < selection->count; site++) {
        Target *target = &selection->targets[site];
        ModuleKind kind = target->module->kind;

        target->has_lora = target->is_matched || (is_all_linear && is_projection(target->module)) ||
                           (field == NULL && (kind == MODULE_QUERY || kind == MODULE_VALUE));
    }
    TRY(filter_layers(selection));

    TRY(mark_named(selection, "exclude_modules"));
    for (size_t site = 0; site < selection->count; site++) {
        selection->targets[site].has_lora &= !selection->targets[site].is_matched;
    }

    TRY(mark_listed(selection, "modules_to_save", may_be_saved_by));
    for (size_t site = 0; site < selection->count; site++) {
        selection->targets[site].may_be_saved = selection->targets[site].is_matched;
    }

    TRY(mark_listed(selection, "modules_to_save", is_saved_by));
    for (size_t site = 0; site < selection->count; site++) {
        Target *target = &selection->targets[site];
        target->is_saved = target->is_matched;
        target->has_lora &= !target->is_saved && !is_norm(target->module);
    }
    return success();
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
                              const TrainedClass *trained, Target *targets)
{
    Selection selection = {config->fields, targets, table->site_count,
                           system_thread_seconds() + MATCHING_SECONDS};

    for (size_t site = 0; site < selection.count; site++) {
        targets[site].module = &table->modules[site];
        targets[site].name = module_name_in(trained->nesting, &table->modules[site], "");
        targets[site].rank = config->rank;
        targets[site].alpha = config->alpha;
    }
    TRY(select_lora(&selection));

    if (!trained->has_lm_head) {
        deselect(&targets[SITE_HEAD]);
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
