#include "loader/adapter/adapter_keys.h"

#include <stdio.h>
#include <string.h>

#include "common/json/json.h"

#define INNER_WRAPPER ".base_layer"

enum {
    MAX_KEY_SIZE = 512
};

typedef enum {
    ANY_MODULE,
    LINEAR,    /* The module is a projection, a stack of experts or a head. */
    EMBEDDING, /* The module is the embedding, or the lm_head for token rows. */
} ModuleFilter;

/* After the module's name comes `start`, perhaps an adapter's name, and `end`. */
typedef struct {
    const char *start;
    const char *end; /* NULL if this spelling has no place for an adapter's name. */
    Role role;
    ModuleFilter modules;
    bool is_wrapped;
    bool is_copy;
} Spelling;

/*
 * The first spelling for each role and kind of module is PEFT's own. Digests hash it, so it must
 * not change.
 */
static const Spelling spellings[] = {
    {".lora_A", ".weight", ROLE_LORA_A, LINEAR},
    {".lora_B", ".weight", ROLE_LORA_B, LINEAR},
    {".lora_B", ".bias", ROLE_LORA_B_BIAS, LINEAR},
    {".lora_embedding_A", "", ROLE_LORA_A, EMBEDDING},
    {".lora_embedding_B", "", ROLE_LORA_B, EMBEDDING},
    {".lora_magnitude_vector", "", ROLE_MAGNITUDE},
    {".lora_magnitude_vector", ".weight", ROLE_MAGNITUDE},
    {".weight", NULL, ROLE_WEIGHT},
    {".bias", NULL, ROLE_BIAS, LINEAR},
    {".base_layer.weight", NULL, ROLE_WEIGHT, .is_wrapped = true},
    {".base_layer.bias", NULL, ROLE_BIAS, LINEAR, .is_wrapped = true},
    {".modules_to_save", ".weight", ROLE_WEIGHT, .is_copy = true},
    {".modules_to_save", ".bias", ROLE_BIAS, LINEAR, .is_copy = true},
    {".original_module.weight", NULL, ROLE_UNUSED},
    {".original_module.bias", NULL, ROLE_UNUSED},
    {".token_adapter.trainable_tokens_delta", "", ROLE_TOKEN_ROWS, EMBEDDING},
    {".token_adapter.base_layer.weight", NULL, ROLE_WEIGHT, .is_wrapped = true},

    /* VeLoRA and MonteCLoRA use these in training only, and are plain LoRA after it. */
    {".lora_velora_embed", "", ROLE_UNUSED, LINEAR},
    {".lora_monteclora_sampler", ".std_prior", ROLE_UNUSED, LINEAR},
    {".lora_monteclora_sampler", ".expert_weights_prior", ROLE_UNUSED, LINEAR},
    {".lora_monteclora_sampler", ".gaussian_var_prior", ROLE_UNUSED, LINEAR},
    {".lora_monteclora_sampler", ".expert_weights", ROLE_UNUSED, LINEAR},
};

static bool applies_to(const Spelling *spelling, ModuleKind kind)
{
    ModuleRole role = module_traits(kind)->role;

    switch (spelling->modules) {
    case LINEAR:
        return role == MODULE_ROLE_PROJECTION || role == MODULE_ROLE_EXPERTS ||
               role == MODULE_ROLE_HEAD;
    case EMBEDDING:
        return role == MODULE_ROLE_EMBEDDING ||
               (kind == MODULE_HEAD && spelling->role == ROLE_TOKEN_ROWS);
    default:
        return true;
    }
}

static bool matches(const Spelling *spelling, const char *suffix, AdapterKey *key)
{
    if (!starts_with(suffix, spelling->start)) {
        return false;
    }

    const char *rest = suffix + strlen(spelling->start);
    if (strcmp(rest, spelling->end != NULL ? spelling->end : "") == 0) {
        return true;
    }
    if (spelling->end == NULL || rest[0] != '.' || strcmp(rest, ".weight") == 0) {
        return false;
    }

    size_t size = strcspn(rest + 1, ".");
    if (size == 0 || strcmp(rest + 1 + size, spelling->end) != 0) {
        return false;
    }
    snprintf(key->adapter, sizeof key->adapter, "%.*s", (int)size, rest + 1);
    return true;
}

/* Leaves out what torch.compile, FSDP, checkpointing and DDP put into a name. */
static void unwrap(const char *name, char plain[MAX_KEY_SIZE])
{
    static const char wrappers[] =
        "_orig_mod. _fsdp_wrapped_module. _checkpoint_wrapped_module. module.";

    while (*name != '\0') {
        size_t size = strcspn(name, ".");
        size += name[size] == '.';

        memcpy(plain, name, size);
        plain[size] = '\0';
        plain += name_in(plain, wrappers) ? 0 : size;
        name += size;
    }
    *plain = '\0';
}

/* Tinker's raw files have OpenAI's name for gpt-oss's attention. `name` must have room to grow. */
static void rename_attention(char *name)
{
    char *block = strstr(name, ".attn.");

    if (block != NULL) {
        memmove(block + strlen(".self_"), block + 1, strlen(block));
        memcpy(block, ".self_", strlen(".self_")); /* NOLINT(bugprone-not-null-terminated-result) */
    }
}

/* Renames a part such as "in_proj_k" to "in_proj_qkv". `name` must have room to grow. */
static void rename_qkv_part(char *name, AdapterKey *key)
{
    static const char start[] = ".linear_attn.in_proj_";
    char *found = strstr(name, start);
    char *letter = found != NULL ? found + strlen(start) : NULL;

    if (letter != NULL && strspn(letter, QKV_PARTS) == 1 && letter[1] == '.') {
        key->is_qkv_part = true;
        key->qkv_part = strcspn(QKV_PARTS, (char[]){letter[0], '\0'});
        memmove(letter + QKV_PART_COUNT, letter + 1, strlen(letter));
        memcpy(letter, QKV_PARTS, QKV_PART_COUNT);
    }
}

static Status refuse(const char *name)
{
    static const struct {
        const char *clue;
        const char *reason;
    } reasons[] = {
        {"language_model.", "it is for a multimodal model; export the language model's adapter"},
        {"encoder.", "it is for an encoder such as BERT; use an adapter for a causal decoder"},
        {"score.", "a classifier's head must be one linear layer, named 'score'"},
        {"classifier.", "a classifier's head must be one linear layer, named 'score'"},
        {"lora_E", "it is AdaLoRA's; merge the adapter into its base, and serve that model"},
        {"lora_diag", "it is KaSA's; merge the adapter into its base, and serve that model"},
        {"lora_a", "it is in MLX's or torchtune's format; convert the adapter to PEFT's"},
        {"lora_b", "it is in MLX's or torchtune's format; convert the adapter to PEFT's"},
        {"", "it names nothing in a model of this kind; check that the adapter was saved by PEFT, "
             "for this base model"},
    };
    size_t index = 0;

    while (strstr(name, reasons[index].clue) == NULL) {
        index++;
    }
    return failure(STATUS_UNIMPLEMENTED, "tensor '%.200s' is not supported: %s", name,
                   reasons[index].reason);
}

/* Works like module_parse(), for the names of experts in any layout. */
static const char *parse_experts(const char *name, AdapterKey *key)
{
    NamedExperts named;
    const char *suffix = experts_parse(name, &named);
    if (suffix == NULL) {
        return NULL;
    }

    key->module = named.first;
    if (named.is_listed) {
        key->experts = (ExpertKey){LAYOUT_LISTED, named.expert};
        return suffix;
    }
    if (named.expert != ALL_EXPERTS) {
        key->experts = (ExpertKey){LAYOUT_BY_EXPERT, named.expert};
    } else if (named.stack_count == 0) {
        bool is_inner = starts_with(suffix, INNER_WRAPPER ".");

        key->module.kind = is_inner ? MODULE_EXPERT_GATE : MODULE_EXPERT_DOWN;
        key->experts = (ExpertKey){LAYOUT_PARAMETER, .is_outer = !is_inner};
        return suffix + (is_inner ? strlen(INNER_WRAPPER) : 0);
    } else if (strstr(name, ".experts.") == NULL) {
        /* In transformers 4, each of Granite's two parameters has a module of its own. */
        key->experts.layout = LAYOUT_PARAMETER;
        return suffix;
    } else {
        key->experts.layout = LAYOUT_STACKED;
    }

    /* Only a parameter holds two projections. No spelling matches an empty suffix. */
    return named.stack_count == 1 ? suffix : "";
}

static const char *parse_module(const char *name, AdapterKey *key)
{
    if (starts_with(name, TINKER_HEAD ".")) {
        key->module = (NamedModule){MODULE_HEAD};
        return name + strlen(TINKER_HEAD);
    }

    const char *suffix = module_parse(name, &key->module);

    /* A LoRA on the embedding itself has "lora_embedding_A" and "lora_embedding_B". */
    if (starts_with(name, TINKER_TIED_HEAD ".lora_A.") ||
        starts_with(name, TINKER_TIED_HEAD ".lora_B.")) {
        key->module.kind = MODULE_HEAD;
    }
    return suffix != NULL ? suffix : parse_experts(name, key);
}

static bool parse_suffix(const char *suffix, AdapterKey *key)
{
    for (const Spelling *spelling = spellings; spelling < spellings + COUNT_OF(spellings);
         spelling++) {
        if (applies_to(spelling, key->module.kind) && matches(spelling, suffix, key)) {
            key->role = spelling->role;
            key->is_wrapped = spelling->is_wrapped;
            key->is_copy = spelling->is_copy;
            return true;
        }
    }
    return false;
}

/* Refuses a tensor for what an adapter cannot change, or cannot change in that way. */
static Status check_changeable(const char *name, const AdapterKey *key, bool knows_module,
                               bool knows_role)
{
    bool is_factor = knows_role && (key->role == ROLE_LORA_A || key->role == ROLE_LORA_B);

    if (key->experts.layout != LAYOUT_NONE && !is_factor) {
        return failure(STATUS_UNIMPLEMENTED,
                       "tensor '%.200s' is not supported: experts may have only LoRA's A and B in "
                       "a known layout, and no DoRA, bias or whole weight; merge the adapter into "
                       "its base, and serve that model",
                       name);
    }
    if (key->is_qkv_part && knows_role && !is_factor) {
        return failure(STATUS_UNIMPLEMENTED,
                       "tensor '%.200s' is not supported: a part of 'in_proj_qkv' may have only "
                       "LoRA's A and B; merge the adapter into its base, and serve that model",
                       name);
    }
    if (strstr(name, ".linear_attn.conv1d.") != NULL) {
        return failure(STATUS_UNIMPLEMENTED,
                       "tensor '%.200s' is not supported: an adapter cannot change the "
                       "convolution; train it without 'conv1d'",
                       name);
    }
    if (knows_module && module_traits(key->module.kind)->role == MODULE_ROLE_PARAMETER) {
        return failure(
            STATUS_UNIMPLEMENTED,
            "tensor '%.200s' is not supported: an adapter cannot replace that parameter; "
            "merge the adapter into its base, and serve that model",
            name);
    }
    return success();
}

Status adapter_key_parse(const char *name, AdapterKey *key)
{
    char plain[MAX_KEY_SIZE + sizeof "self_" + sizeof QKV_PARTS];

    *key = (AdapterKey){0};
    if (strlen(name) >= MAX_KEY_SIZE) {
        return refuse(name);
    }
    unwrap(name, plain);
    rename_attention(plain);
    rename_qkv_part(plain, key);

    size_t prefix = starts_with(plain, PEFT_PREFIX) ? strlen(PEFT_PREFIX) : 0;
    if (is_for_media(plain + prefix)) {
        *key = (AdapterKey){.role = ROLE_UNUSED, .is_for_media = true};
        return success();
    }

    const char *module = plain + prefix;
    const char *suffix = parse_module(module, key);
    bool is_known = suffix != NULL && parse_suffix(suffix, key);

    TRY(check_changeable(name, key, suffix != NULL, is_known));
    if (!is_known || (key->is_qkv_part && key->module.kind != MODULE_DELTA_QKV)) {
        return refuse(name);
    }
    snprintf(key->name.text, sizeof key->name.text, "%.*s", (int)(suffix - module), module);
    return success();
}

Status refuse_repeated(const char *name)
{
    return failure(STATUS_INVALID_ARGUMENT,
                   "tensor '%s' is there twice, in two spellings; remove one", name);
}

Status refuse_missing(const char *name, const char *reason)
{
    return failure(STATUS_INVALID_ARGUMENT,
                   "tensor '" PEFT_PREFIX "%s' is missing, though %s; the file is incomplete, "
                   "or belongs to another config or base model",
                   name, reason);
}

ModuleName adapter_key_name(const Module *module, Role role)
{
    char suffix[48] = "";

    for (size_t index = COUNT_OF(spellings); index-- > 0;) {
        const Spelling *spelling = &spellings[index];
        if (spelling->role == role && applies_to(spelling, module->kind)) {
            snprintf(suffix, sizeof suffix, "%s%s", spelling->start,
                     spelling->end != NULL ? spelling->end : "");
        }
    }
    return module_name(module, suffix);
}

Tensor *update_tensor(ModuleUpdate *update, Role role)
{
    Tensor *const tensors[ROLE_COUNT] = {
        [ROLE_LORA_A] = &update->lora_a,           [ROLE_LORA_B] = &update->lora_b,
        [ROLE_LORA_B_BIAS] = &update->lora_b_bias, [ROLE_MAGNITUDE] = &update->magnitude,
        [ROLE_WEIGHT] = &update->weight,           [ROLE_BIAS] = &update->bias,
        [ROLE_TOKEN_ROWS] = &update->token_rows,
    };
    return tensors[role];
}
