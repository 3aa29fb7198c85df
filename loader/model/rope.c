#include "loader/model/rope.h"

#include <math.h>
#include <string.h>

#include "common/log.h"

#define ORIGINAL_CONTEXT "original_max_position_embeddings"
#define USUAL_THETA 10000.0

static Status get_positive(const json_t *object, const char *name, double *value)
{
    TRY(json_get_number(object, name, value));
    return *value >= 1e-30 ? success() : json_wrong_field(object, name, "a positive number");
}

/*
 * The state of parsing one RoPE block, which is an object such as "rope_parameters", into a table.
 */
typedef struct {
    const char *name;
    json_t *block;
    const Family *family;
    const char *default_kind;
    double theta;
    double fraction; /* The share of a head's dimensions that are rotated. */
    size_t original_context;
    size_t head_size;
    RopeTable *table;
} Rope;

/*
 * This rounds to float at the same steps as transformers, since positions magnify any difference.
 */
static float wavelength_of(const Rope *rope, size_t pair)
{
    float exponent = (float)(2 * pair) / (float)rope->table->size;

    return (float)pow((double)(float)rope->theta, (double)exponent);
}

static Status parse_fraction(const json_t *object, bool may_be_partial, Rope *rope)
{
    static const char name[] = "partial_rotary_factor";

    TRY(json_get_number(object, name, &rope->fraction));
    if (rope->fraction != 1 && !may_be_partial) {
        return json_unsupported_field(object, name, "it must be 1");
    }
    return rope->fraction > 0 && rope->fraction <= 1
               ? success()
               : json_wrong_field(object, name, "above 0 and at most 1");
}

static double clamp_fraction(double value)
{
    return fmin(fmax(value, 0), 1);
}

/* Interpolates from a frequency (`share` 0) to that frequency divided by `factor` (`share` 1). */
static void stretch(float *frequency, double factor, double share)
{
    *frequency = (float)(share * *frequency / factor + (1 - share) * *frequency);
}

static Status scale_linear(const Rope *rope, ModelConfig *config)
{
    (void)config;
    double factor = 0;
    TRY(get_positive(rope->block, "factor", &factor));

    for (size_t pair = 0; pair < rope->table->size / 2; pair++) {
        stretch(&rope->table->frequencies[pair], factor, 1);
    }
    return success();
}

/* The pairs span the whole head, but only the first of them turn. */
static Status scale_proportional(const Rope *rope, ModelConfig *config)
{
    (void)config;
    size_t turning = (size_t)(rope->fraction * (double)rope->table->size / 2);
    double factor = 1;
    TRY(get_positive(rope->block, "factor", &factor));

    for (size_t pair = 0; pair < rope->table->size / 2; pair++) {
        float *frequency = &rope->table->frequencies[pair];
        *frequency = pair < turning ? *frequency / (float)factor : 0;
    }
    return success();
}

static Status scale_llama3(const Rope *rope, ModelConfig *config)
{
    (void)config;
    double factor = 0;
    double low = 0;
    double high = 0;

    TRY(get_positive(rope->block, "factor", &factor));
    TRY(get_positive(rope->block, "low_freq_factor", &low));
    TRY(get_positive(rope->block, "high_freq_factor", &high));
    if (high < low) {
        return json_wrong_field(rope->block, "high_freq_factor", "at least low_freq_factor");
    }

    for (size_t pair = 0; pair < rope->table->size / 2; pair++) {
        float *frequency = &rope->table->frequencies[pair];
        double turns = (double)rope->original_context * *frequency / (2 * M_PI);
        stretch(frequency, factor, 1 - clamp_fraction((turns - low) / (high - low)));
    }
    return success();
}

static double yarn_gain(double factor, double weight)
{
    return factor > 1 ? 1 + 0.1 * weight * log(factor) : 1;
}

static Status set_yarn_amplitude(const Rope *rope, double factor)
{
    double weight = 0;
    double all_weight = 0;

    TRY(json_get_number(rope->block, "mscale", &weight));
    TRY(json_get_number(rope->block, "mscale_all_dim", &all_weight));

    double amplitude = weight > 0 && all_weight > 0
                           ? yarn_gain(factor, weight) / yarn_gain(factor, all_weight)
                           : yarn_gain(factor, 1);
    TRY(get_positive(rope->block, "attention_factor", &amplitude));
    rope->table->amplitude = (float)amplitude;
    return success();
}

/*
 * Returns the fractional index of the pair that makes `turns` full turns in the original context.
 */
static double pair_that_turns(const Rope *rope, double turns)
{
    return (double)rope->table->size * log((double)rope->original_context / (2 * M_PI * turns)) /
           (2 * log(rope->theta));
}

static Status scale_yarn(const Rope *rope, ModelConfig *config)
{
    double factor = (double)config->max_context / (double)rope->original_context;
    double fast = 32;
    double slow = 1;
    bool truncate = true;

    TRY(get_positive(rope->block, "factor", &factor));
    TRY(get_positive(rope->block, "beta_fast", &fast));
    TRY(get_positive(rope->block, "beta_slow", &slow));
    TRY(json_get_bool(rope->block, "truncate", &truncate));

    double low = pair_that_turns(rope, fast);
    double high = pair_that_turns(rope, slow);
    low = fmax(truncate ? floor(low) : low, 0);
    high = fmin(truncate ? ceil(high) : high, (double)rope->table->size - 1);

    for (size_t pair = 0; pair < rope->table->size / 2; pair++) {
        double share = ((double)pair - low) / (high != low ? high - low : 0.001);
        stretch(&rope->table->frequencies[pair], factor, clamp_fraction(share));
    }

    /* Qwen's instructions add the block and leave max_position_embeddings as it was. */
    double reach = fmin((double)rope->original_context * factor, MAX_CONTEXT);
    config->max_context = larger(config->max_context, (size_t)reach);
    return set_yarn_amplitude(rope, factor);
}

/* Multiplies each pair's wavelength by its own factor from a list. */
static Status divide_by_list(const Rope *rope, const char *name, float *frequencies)
{
    const json_t *list = json_field(rope->block, name);
    size_t pairs = rope->table->size / 2;
    bool is_valid = json_array_size(list) == pairs;

    for (size_t pair = 0; pair < pairs && is_valid; pair++) {
        double factor = json_number_value(json_array_get(list, pair));

        is_valid = factor >= 1e-9 && factor <= 1e9;
        frequencies[pair] = is_valid ? 1 / ((float)factor * wavelength_of(rope, pair)) : 0;
    }
    if (!is_valid) {
        return failure(STATUS_INVALID_ARGUMENT, "'%s' must be a list of %zu positive numbers", name,
                       pairs);
    }
    return success();
}

static Status scale_longrope(const Rope *rope, ModelConfig *config)
{
    double original = (double)larger(rope->original_context, 2);
    double factor = (double)config->max_context / original;

    if (rope->family->has_sliding_rope) {
        return failure(STATUS_UNIMPLEMENTED, "LongRoPE is not supported in this family");
    }
    TRY(get_positive(rope->block, "factor", &factor));

    double amplitude = factor > 1 ? sqrt(1 + log(factor) / log(original)) : 1;
    TRY(get_positive(rope->block, "attention_factor", &amplitude));

    rope->table->amplitude = config->short_rope.amplitude = (float)amplitude;
    config->short_rope.size = rope->table->size;
    config->short_context = rope->original_context;
    TRY(divide_by_list(rope, "short_factor", config->short_rope.frequencies));
    return divide_by_list(rope, "long_factor", rope->table->frequencies);
}

typedef struct {
    const char *name;
    Status (*scale)(const Rope *rope, ModelConfig *config);
    const char *fields; /* The fields that this kind reads besides the common ones. */
} RopeKind;

static const RopeKind kinds[] = {
    {"default", NULL, ""},
    /* Dynamic scaling starts only past max_position_embeddings, which no sequence may exceed. */
    {"dynamic", NULL, "factor " ORIGINAL_CONTEXT},
    {"linear", scale_linear, "factor"},
    {"proportional", scale_proportional, "factor"},
    {"llama3", scale_llama3, "factor low_freq_factor high_freq_factor " ORIGINAL_CONTEXT},
    {"yarn", scale_yarn,
     "factor attention_factor beta_fast beta_slow mscale mscale_all_dim "
     "truncate " ORIGINAL_CONTEXT},
    {"longrope", scale_longrope,
     "factor attention_factor short_factor long_factor " ORIGINAL_CONTEXT},
};

static const char common_fields[] = "rope_type type rope_theta partial_rotary_factor finetuned";

static const char *kind_field(const json_t *block)
{
    return json_field(block, "rope_type") != NULL ? "rope_type" : "type";
}

static Status find_kind(const Rope *rope, const RopeKind **kind)
{
    const json_t *block = rope->block;
    const char *name = rope->default_kind;

    TRY(json_get_string(block, kind_field(block), &name));
    name = rope->family->calls_longrope_yarn && name_in(name, "su yarn") ? "longrope" : name;

    for (size_t index = 0; index < COUNT_OF(kinds); index++) {
        if (strcmp(name, kinds[index].name) == 0) {
            *kind = &kinds[index];
            return success();
        }
    }
    return json_unsupported_field(
        block, kind_field(block),
        "it must be default, linear, dynamic, proportional, llama3, yarn or longrope");
}

static bool is_known_field(const char *name)
{
    for (size_t index = 0; index < COUNT_OF(kinds); index++) {
        if (name_in(name, kinds[index].fields)) {
            return true;
        }
    }
    return name_in(name, common_fields);
}

static Status check_block_fields(const Rope *rope, const RopeKind *kind)
{
    const char *name = NULL;
    json_t *value = NULL;

    json_object_foreach (rope->block, name, value) {
        if (json_is_null(value) || name_in(name, common_fields) || name_in(name, kind->fields) ||
            family_reads_in_rope(rope->family, name)) {
            continue;
        }
        if (!is_known_field(name)) {
            return json_unsupported_field(rope->block, name, "it is no known setting of RoPE");
        }
        log_warning("config.json: '%s' in '%s' has no effect, since '%s' is \"%s\"", name,
                    rope->name, kind_field(rope->block), kind->name);
    }
    return success();
}

/* 10000 and 10000.0 are the same. */
static bool is_same_value(const json_t *first, const json_t *second)
{
    return json_is_number(first) && json_is_number(second)
               ? json_number_value(first) == json_number_value(second)
               : json_equal(first, second);
}

static bool disagree(const json_t *first, const json_t *second)
{
    return first != NULL && second != NULL && !is_same_value(first, second);
}

/*
 * When two spellings of a setting disagree, the same one wins as in transformers, but with a
 * warning.
 */
static void warn_of_overridden_fields(const json_t *object, const Rope *rope)
{
    const json_t *block = rope->block;
    bool has_scale = json_field(block, "mscale") != NULL;
    bool has_all_scale = json_field(block, "mscale_all_dim") != NULL;

    if (disagree(json_field(object, "rope_theta"), json_field(block, "rope_theta"))) {
        log_warning("config.json: the top-level 'rope_theta' has no effect, since '%s' has another",
                    rope->name);
    }
    if (disagree(json_field(object, ORIGINAL_CONTEXT), json_field(block, ORIGINAL_CONTEXT))) {
        log_warning("config.json: '" ORIGINAL_CONTEXT "' in '%s' has no effect, since the top "
                    "level has another",
                    rope->name);
    }
    if (disagree(json_field(block, "type"), json_field(block, "rope_type"))) {
        log_warning("config.json: 'type' in '%s' has no effect, since 'rope_type' names another",
                    rope->name);
    }
    if (has_scale != has_all_scale ||
        (has_scale && json_field(block, "attention_factor") != NULL)) {
        log_warning("config.json: 'mscale' and 'mscale_all_dim' in '%s' count only together, and "
                    "without 'attention_factor'",
                    rope->name);
    }
}

static Status parse_query_growth(const Rope *rope, ModelConfig *config)
{
    static const char name[] = "llama_4_scaling_beta";
    double rate = -1;

    if (!family_reads_in_rope(rope->family, name)) {
        return success();
    }
    TRY(json_get_number(rope->block, name, &rate));
    if (rate < 0 || rate > 1e9) {
        return json_wrong_field(rope->block, name, "a number from 0 to 1e9");
    }
    config->query_growth = (QueryGrowth){(float)rate, (uint32_t)rope->original_context};
    return success();
}

static Status parse_block(const json_t *object, Rope *rope, ModelConfig *config)
{
    const RopeKind *kind = &kinds[0];

    /* For theta the block wins; for the original context, the top level does. */
    TRY(get_positive(rope->block, "rope_theta", &rope->theta));
    TRY(json_get_size(rope->block, ORIGINAL_CONTEXT, MAX_CONTEXT, &rope->original_context));
    TRY(json_get_size(object, ORIGINAL_CONTEXT, MAX_CONTEXT, &rope->original_context));
    TRY(find_kind(rope, &kind));

    bool is_proportional = kind->scale == scale_proportional;
    TRY(parse_fraction(rope->block, is_proportional || rope->family->may_rotate_partly, rope));
    TRY(parse_query_growth(rope, config));

    rope->table->size = (size_t)((double)rope->head_size * (is_proportional ? 1 : rope->fraction));
    if (rope->table->size == 0 || rope->table->size % 2 != 0) {
        return failure(STATUS_UNIMPLEMENTED,
                       "'partial_rotary_factor' leaves %zu dimensions to turn, but they must be "
                       "whole pairs",
                       rope->table->size);
    }

    for (size_t pair = 0; pair < rope->table->size / 2; pair++) {
        rope->table->frequencies[pair] = 1 / wavelength_of(rope, pair);
    }
    rope->table->amplitude = 1;
    TRY(kind->scale != NULL ? kind->scale(rope, config) : success());

    if (!dtype_all_finite(DTYPE_F32, rope->table->frequencies, rope->table->size / 2)) {
        return failure(STATUS_INVALID_ARGUMENT, "'rope_theta' and 'factor' are too small");
    }
    warn_of_overridden_fields(object, rope);
    return check_block_fields(rope, kind);
}

/* Whether a field of "rope_parameters" still holds after "rope_scaling" has replaced that block. */
static bool survives(const Rope *rope, const char *name, const json_t *value)
{
    if (name_in(name, "rope_type type")) {
        return text_equals(json_text(value), text_of("default")) ||
               json_equal(value, json_field(rope->block, kind_field(rope->block)));
    }
    if (strcmp(name, "rope_theta") == 0) {
        return json_number_value(value) == rope->theta;
    }
    if (strcmp(name, ORIGINAL_CONTEXT) == 0) {
        return json_number_value(value) == (double)rope->original_context;
    }
    if (strcmp(name, "partial_rotary_factor") == 0) {
        return json_number_value(value) == rope->fraction;
    }
    return is_same_value(value, json_field(rope->block, name));
}

/*
 * transformers lets "rope_scaling" replace all of "rope_parameters". So YaRN that is added by hand,
 * as model cards say, takes theta back to its default. Nobody means that, but to merge the blocks
 * would give other logits than transformers does.
 */
static Status check_nothing_is_lost(json_t *parameters, const Rope *rope)
{
    const char *name = NULL;
    json_t *value = NULL;

    json_object_foreach (parameters, name, value) {
        if (!json_is_null(value) && !survives(rope, name, value)) {
            return failure(STATUS_INVALID_ARGUMENT,
                           "'rope_scaling' replaces all of 'rope_parameters', whose '%.200s' would "
                           "be lost; put the settings that you mean in 'rope_parameters', and "
                           "remove 'rope_scaling'",
                           name);
        }
    }
    return success();
}

static Rope rope_for(const Family *family, const ModelConfig *config, RopeTable *table)
{
    const Defaults *defaults = &family->defaults;

    return (Rope){
        .family = family,
        .default_kind = "default",
        .theta = defaults->rope_theta > 0 ? defaults->rope_theta : USUAL_THETA,
        .fraction = defaults->rotary_fraction > 0 ? defaults->rotary_fraction : 1,
        .original_context =
            defaults->original_context > 0 ? defaults->original_context : config->max_context,
        .head_size = config->head_size,
        .table = table,
    };
}

/* Parses the block that is the field `name` of `parent`. `object` has the top-level settings. */
static Status parse_table(const json_t *object, const json_t *parent, const char *name, Rope *rope,
                          ModelConfig *config)
{
    rope->name = name;
    rope->block = json_field(parent, name);

    if (rope->block != NULL && !json_is_object(rope->block)) {
        return json_wrong_field(parent, name, "an object");
    }
    return status_within(name, parse_block(object, rope, config));
}

/* Of the top-level RoPE settings, only "rope_local_base_freq" applies to the sliding layers. */
static Status parse_sliding_table(const json_t *object, const Family *family, ModelConfig *config)
{
    Rope rope = rope_for(family, config, &config->ropes[ROPE_SLIDING]);

    rope.theta = USUAL_THETA;
    TRY(get_positive(object, "rope_local_base_freq", &rope.theta));
    return parse_table(NULL, json_field(object, "rope_parameters"), "sliding_attention", &rope,
                       config);
}

/* Gemma 4's full layers have their own head size, and a default block that is not the usual one. */
static Status prepare_proportional(const json_t *object, Rope *rope, const ModelConfig *config)
{
    if (!json_is_unset(json_field(object, "rope_scaling"))) {
        return json_unsupported_field(
            object, "rope_scaling", "put the settings for each type of layer in 'rope_parameters'");
    }
    if (json_field(json_field(object, "rope_parameters"), "full_attention") == NULL) {
        rope->default_kind = "proportional";
        rope->fraction = rope->family->defaults.rope_proportion;
    }
    rope->head_size = config->full_heads.head_size;
    return success();
}

Status rope_parse(json_t *object, const Family *family, ModelConfig *config)
{
    Rope rope = rope_for(family, config, &config->ropes[ROPE_MAIN]);
    const json_t *parent = object;
    const char *name = "rope_parameters";

    if (family->has_sliding_rope) {
        TRY(parse_sliding_table(object, family, config));
        parent = json_field(object, name);
        name = "full_attention";
    }
    TRY(parse_fraction(object, family->may_rotate_partly, &rope));
    TRY(get_positive(object, "rope_theta", &rope.theta));
    TRY(family->defaults.rope_proportion > 0 ? prepare_proportional(object, &rope, config)
                                             : success());

    if (json_is_unset(json_field(object, "rope_scaling"))) {
        if (family->needs_rope_block && json_field(parent, name) == NULL) {
            return json_wrong_field(parent, name, "an object, unless there is a 'rope_scaling'");
        }
        return parse_table(object, parent, name, &rope, config);
    }
    TRY(parse_table(object, object, "rope_scaling", &rope, config));
    return check_nothing_is_lost(json_field(parent, name), &rope);
}

void rope_fix_context(ModelConfig *config, size_t context)
{
    size_t original = config->short_context;

    if (original == 0) {
        return;
    }
    if (context > original) {
        log_info("LongRoPE uses its long factors for every sequence, since --max-model-len is "
                 "over %zu; transformers uses the short ones up to that length",
                 original);
        return;
    }

    log_info("LongRoPE uses its short factors, for up to %zu tokens; a longer --max-model-len, up "
             "to %zu, selects the long ones",
             original, config->max_context);
    config->ropes[ROPE_MAIN] = config->short_rope;
    config->max_context = smaller(config->max_context, original);
}
