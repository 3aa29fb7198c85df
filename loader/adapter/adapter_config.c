#include "loader/adapter/adapter_config.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/log.h"
#include "loader/adapter/unsloth_layout.h"
#include "loader/model/family.h"

/* The lists below hold every field of every PEFT release up to this one. */
#define NEWEST_PEFT "0.22.0"

static const char applied_fields[] =
    "peft_type task_type r lora_alpha use_rslora use_dora lora_bias bias init_lora_weights "
    "rank_pattern alpha_pattern target_modules exclude_modules layers_to_transform layers_pattern "
    "modules_to_save trainable_token_indices ensure_weight_tying alora_invocation_tokens "
    "target_parameters " UNSLOTH_ORDER_FIELD " " UNSLOTH_DETAIL_FIELD;

/* Labels, and settings of training or of PEFT's own plumbing. */
static const char harmless_fields[] =
    "base_model_name_or_path revision auto_mapping peft_version inference_mode lora_dropout "
    "loftq_config eva_config corda_config astra_config lora_ga_config velora_config "
    "monteclora_config megatron_config megatron_core runtime_config fan_in_fan_out merge_weights "
    "qalora_group_size invocation_string";

static const struct {
    const char *name;
    const char *remedy;
} refused_fields[] = {
    {"enable_lora", "it is for fused projections, which these models lack; check the base model"},
    {"layer_replication", "it adds layers; " MERGE_INSTEAD},
    {"use_qalora", "QA-LoRA is for a quantised base; train a plain LoRA"},
    {"arrow_config", "Arrow routes each token among adapters; load those one by one"},
    {"use_bdlora", "its factors are block-diagonal; " MERGE_INSTEAD},
    {"kasa_config", "KaSA changes the base model; " MERGE_INSTEAD},
};

static const char *remedy_for_kind(const json_t *object)
{
    static const char unmergeable[] =
        "PROMPT_TUNING MULTITASK_PROMPT_TUNING P_TUNING PREFIX_TUNING "
        "ADAPTION_PROMPT CARTRIDGE CPT POLY XLORA";
    const char *kind = json_text(json_field(object, "peft_type")).data;

    if (kind[0] == '\0' || strcasecmp(kind, "LORA") == 0) {
        return "it must be \"LORA\"; use the config that PEFT saved";
    }
    if (name_in(kind, unmergeable)) {
        return "it must be \"LORA\", and this kind cannot be merged into its base; train a LoRA";
    }
    return "it must be \"LORA\"; " MERGE_INSTEAD;
}

static Status check_kind(const json_t *object)
{
    if (json_field(object, "peft_type") == NULL && json_field(object, "lora_parameters") != NULL) {
        return failure(STATUS_UNIMPLEMENTED, "'peft_type' is missing: this adapter is in MLX's "
                                             "format; convert it to PEFT's");
    }
    if (!json_field_is(object, "peft_type", "LORA")) {
        return json_unsupported_field(object, "peft_type", remedy_for_kind(object));
    }

    /* The value of "bias" changes nothing here, since the trained biases are in the file. */
    const char *bias = "none";
    TRY(json_get_string(object, "bias", &bias));
    return name_in(bias, "none all lora_only")
               ? success()
               : json_wrong_field(object, "bias", "none, all or lora_only");
}

static Status check_task(const json_t *object)
{
    const json_t *task = json_field(object, "task_type");

    if (task == NULL || json_field_is(object, "task_type", "CAUSAL_LM")) {
        return success();
    }
    if (!name_in(json_text(task).data, "SEQ_CLS FEATURE_EXTRACTION")) {
        return json_unsupported_field(object, "task_type",
                                      "use an adapter that was trained for \"CAUSAL_LM\", "
                                      "\"SEQ_CLS\" or \"FEATURE_EXTRACTION\"");
    }
    if (!json_is_unset(json_field(object, "alora_invocation_tokens"))) {
        return json_unsupported_field(object, "alora_invocation_tokens",
                                      "PEFT activates a LoRA only for the task_type \"CAUSAL_LM\"");
    }
    return success();
}

/* For an adapter without a task_type, PEFT records the class of the model that it was trained on.
 */
static Status check_base_class(const json_t *object)
{
    const char *name =
        json_text(json_field(json_field(object, "auto_mapping"), "base_model_class")).data;
    const char *problem = family_class_problem(name);

    return problem == NULL
               ? success()
               : failure(STATUS_UNIMPLEMENTED,
                         "'auto_mapping' says that it was trained on '%.100s': %s", name, problem);
}

static Status check_initialisation(const json_t *object)
{
    const char *name = "init_lora_weights";
    const char *method = "gaussian";

    if (!json_is_boolean(json_field(object, name))) {
        TRY(json_get_string(object, name, &method));
    }
    if (strcasecmp(method, "gaussian") == 0 || name_in(method, "eva orthogonal mica nora")) {
        return success();
    }
    if (starts_with(method, "pissa") || strcasecmp(method, "olora") == 0 ||
        name_in(method, "corda astra lora_ga")) {
        return json_unsupported_field(object, name,
                                      "it changes the base model; save the adapter again with "
                                      "path_initial_model_for_weight_conversion, which makes it "
                                      "a plain LoRA");
    }
    return json_unsupported_field(object, name, "it may change the base model; " MERGE_INSTEAD);
}

/*
 * Returns a negative number, 0 or a positive one if a version is before, at or after a release. A
 * development build, such as "0.22.1.dev0@HASH", comes before the release with its number.
 */
static int compare_version(const char *version, const char *release)
{
    while (*release != '\0') {
        char *version_end = NULL;
        char *release_end = NULL;
        unsigned long number = strtoul(version, &version_end, 10);
        unsigned long limit = strtoul(release, &release_end, 10);

        if (number != limit) {
            return number < limit ? -1 : 1;
        }
        version = version_end + (*version_end == '.');
        release = release_end + (*release_end == '.');
    }
    return starts_with(version, "dev") || starts_with(version, "rc") ? -1 : 0;
}

/* Returns NULL unless "peft_version" starts with a number. */
static const char *version_of(const json_t *object)
{
    const char *version = json_text(json_field(object, "peft_version")).data;

    return strspn(version, "0123456789") > 0 ? version : NULL;
}

/* PEFT writes its version since 0.18, so a config without one is older than that. */
static bool is_from_known_peft(const json_t *object)
{
    return json_is_unset(json_field(object, "peft_version")) ||
           (version_of(object) != NULL && compare_version(version_of(object), NEWEST_PEFT) <= 0);
}

bool adapter_config_is_since(const AdapterConfig *config, const char *release)
{
    const char *version = version_of(config->fields);

    return version != NULL && compare_version(version, release) >= 0;
}

static bool is_unknown(const char *name, const json_t *value)
{
    return !json_is_unset(value) && !name_in(name, applied_fields) &&
           !name_in(name, harmless_fields);
}

/* Forks of PEFT name their variants as PEFT does its own: "use_mora" beside "use_dora". */
static bool is_switch_of_variant(const char *name)
{
    return starts_with(name, "use_") && !name_in(name, "use_cache use_gradient_checkpointing");
}

/* IBM's library for activated LoRA gave the invocation as text, before PEFT took that over. */
static Status check_older_invocation(const json_t *object)
{
    if (json_is_unset(json_field(object, "invocation_string")) ||
        !json_is_unset(json_field(object, "alora_invocation_tokens"))) {
        return success();
    }
    return json_unsupported_field(object, "invocation_string",
                                  "it is the older form of an activated LoRA; tokenize that text "
                                  "without added special tokens, and put the ids in "
                                  "'alora_invocation_tokens'");
}

/* Whether an entry of "target_parameters" can name the experts or the router of some family. */
static bool is_mixture_parameter(const char *entry)
{
    const char *dot = strrchr(entry, '.');

    return name_in(dot != NULL ? dot + 1 : entry, "gate_up_proj down_proj") ||
           ends_with(entry, "put_linear.weight") || ends_with(entry, "gate.weight") ||
           ends_with(entry, "router.weight") || ends_with(entry, "layer.weight");
}

static Status check_parameters(const json_t *object)
{
    static const char field[] = "target_parameters";
    const json_t *list = json_field(object, field);

    if (json_is_unset(list)) {
        return success();
    }
    if (!json_is_array(list)) {
        return json_wrong_field(object, field, "a list of names");
    }

    for (size_t index = 0; index < json_array_size(list); index++) {
        if (!is_mixture_parameter(json_text(json_array_get(list, index)).data)) {
            return json_unsupported_field(
                object, field,
                "it may name only the weights of experts and routers; " MERGE_INSTEAD);
        }
    }
    return success();
}

static Status check_other_fields(json_t *object)
{
    TRY(check_parameters(object));
    TRY(check_older_invocation(object));
    for (size_t index = 0; index < COUNT_OF(refused_fields); index++) {
        if (!json_is_unset(json_field(object, refused_fields[index].name))) {
            return json_unsupported_field(object, refused_fields[index].name,
                                          refused_fields[index].remedy);
        }
    }

    /* A field that the saving PEFT did not have was added by another tool, usually as a label. */
    bool has_labels = is_from_known_peft(object);
    const char *name = NULL;
    json_t *value = NULL;

    json_object_foreach (object, name, value) {
        if (is_unknown(name, value) && is_switch_of_variant(name)) {
            return json_unsupported_field(object, name,
                                          "it may switch on a variant of LoRA that PEFT lacks; "
                                          "remove it if it does not change the result");
        }
        if (is_unknown(name, value) && !has_labels) {
            return json_unsupported_field(
                object, name,
                "the field is unknown, and 'peft_version' is not " NEWEST_PEFT
                " or older, so it may change the result; "
                "upgrade polylora, or remove it if it does not");
        }
    }
    return success();
}

void adapter_config_warn_of_labels(const AdapterConfig *config, const char *file)
{
    char names[1024] = "";
    const char *name = NULL;
    json_t *value = NULL;

    json_object_foreach (config->fields, name, value) {
        size_t used = strlen(names);
        if (is_unknown(name, value)) {
            snprintf(names + used, sizeof names - used, "%s'%.200s'", used > 0 ? ", " : "", name);
        }
    }
    if (names[0] != '\0') {
        log_warning("%.400s: what PEFT does not know is taken as a label, and has no effect: %s",
                    file, names);
    }
}

Status adapter_config_read(json_t *object, AdapterConfig *config)
{
    *config = (AdapterConfig){.fields = json_incref(object), .rank = 8, .alpha = 8};

    TRY(check_kind(object));
    TRY(check_task(object));
    TRY(check_base_class(object));
    TRY(check_initialisation(object));
    TRY(check_other_fields(object));

    config->is_classifier = json_field_is(object, "task_type", "SEQ_CLS");
    TRY(json_get_size(object, "r", UINT32_MAX, &config->rank));
    TRY(json_get_number(object, "lora_alpha", &config->alpha));
    TRY(json_get_bool(object, "use_rslora", &config->use_rslora));
    TRY(json_get_bool(object, "use_dora", &config->use_dora));
    TRY(json_get_bool(object, "lora_bias", &config->lora_bias));
    TRY(json_get_bool(object, "ensure_weight_tying", &config->ensure_weight_tying));

    if (config->use_dora && config->lora_bias) {
        return json_wrong_field(object, "lora_bias", "false when 'use_dora' is set");
    }
    return success();
}

Status adapter_config_parse(const char *name, Text text, AdapterConfig *config)
{
    json_t *object = NULL;
    TRY(json_parse_config(name, text, &object));

    Status status = adapter_config_read(object, config);
    json_decref(object);
    return status;
}

void adapter_config_free(AdapterConfig *config)
{
    json_decref(config->fields);
    config->fields = NULL;
}
