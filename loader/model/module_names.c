#include "loader/model/module_names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/buffer.h"
#include "common/sizes.h"

enum {
    MAX_DIGITS = 18 /* A number of this length always fits a size_t. */
};

/* What comes before the names of the decoder's modules, and before the names of the heads. */
static const struct {
    const char *body;
    const char *head;
} prefixes[NESTING_COUNT] = {
    [NESTING_NONE] = {"model.", ""},
    [NESTING_OUTSIDE] = {"language_model.model.", "language_model."},
    [NESTING_INSIDE] = {"model.language_model.", ""},
    [NESTING_BARE] = {"", ""},
    [NESTING_BARE_MULTIMODAL] = {"language_model.", ""},
};

static const char *prefix_of(Nesting nesting, const ModuleTraits *traits)
{
    return traits->role == MODULE_ROLE_HEAD ? prefixes[nesting].head : prefixes[nesting].body;
}

ModuleName module_name_in(Nesting nesting, const Module *module, const char *suffix)
{
    ModuleName name;
    const ModuleTraits *traits = module_traits(module->kind);
    const char *prefix = prefix_of(nesting, traits);
    const char *own = module_kind_name(module->kind, module->naming);

    if (traits->is_in_layer) {
        snprintf(name.text, sizeof name.text, "%slayers.%zu.%s%s", prefix, module->layer, own,
                 suffix);
    } else {
        snprintf(name.text, sizeof name.text, "%s%s%s", prefix, own, suffix);
    }
    return name;
}

ModuleName module_name(const Module *module, const char *suffix)
{
    return module_name_in(NESTING_NONE, module, suffix);
}

bool is_for_media(const char *name)
{
    static const char *const parts[] = {
        "vision_tower.",    "visual.",      "multi_modal_projector.", "embed_vision.",
        "vision_embedder.", "audio_tower.", "embed_audio.",           "mtp."};

    name += starts_with(name, "model.") ? strlen("model.") : 0;
    for (size_t index = 0; index < COUNT_OF(parts); index++) {
        if (starts_with(name, parts[index])) {
            return true;
        }
    }
    return false;
}

/* Returns what follows `prefix` in `text`, or NULL if `text` is NULL or starts otherwise. */
static const char *skip(const char *text, const char *prefix)
{
    return text != NULL && starts_with(text, prefix) ? text + strlen(prefix) : NULL;
}

/* Skips "12.". The number must be spelled as Python prints it: "012" names no layer or expert. */
static const char *skip_number(const char *text, size_t *number)
{
    size_t digits = text != NULL ? strspn(text, "0123456789") : 0;

    if (digits == 0 || digits > MAX_DIGITS || (digits > 1 && text[0] == '0')) {
        return NULL;
    }
    *number = strtoul(text, NULL, 10);
    return skip(text + digits, ".");
}

static const char *skip_layer(const char *text, size_t *layer)
{
    return skip_number(skip(text, "layers."), layer);
}

/* Works like skip(), but a dot or the end of the text must follow. */
static const char *skip_name(const char *text, const char *name)
{
    const char *rest = skip(text, name);

    return rest != NULL && (rest[0] == '.' || rest[0] == '\0') ? rest : NULL;
}

/* Skips any family's name for a kind of module. */
static const char *skip_kind(const char *text, ModuleKind kind, Naming *found)
{
    const char *rest = NULL;

    /* Checkpoints keep the names that Granite's and Mixtral's routers had in transformers 4. */
    if (kind == MODULE_ROUTER) {
        rest = skip_name(text, "block_sparse_moe.router.layer");
        rest = rest != NULL ? rest : skip_name(text, "block_sparse_moe.gate");
        *found = NAMING_GRANITE_MOE;
    }
    /* Unsloth gives gpt-oss's router a linear layer of its own. */
    if (kind == MODULE_ROUTER && rest == NULL) {
        rest = skip_name(text, "mlp.router.linear");
        *found = NAMING_GPT_OSS;
    }
    for (Naming naming = 0; naming < NAMING_COUNT && rest == NULL; naming++) {
        rest = skip_name(text, module_kind_name(kind, naming));
        *found = naming;
    }
    return rest;
}

const char *module_parse(const char *name, NamedModule *module)
{
    for (Nesting nesting = 0; nesting < NESTING_COUNT; nesting++) {
        for (ModuleKind kind = 0; kind < MODULE_KIND_COUNT; kind++) {
            const ModuleTraits *traits = module_traits(kind);
            const char *rest = skip(name, prefix_of(nesting, traits));
            size_t layer = 0;
            Naming naming = NAMING_USUAL;

            rest = skip_kind(traits->is_in_layer ? skip_layer(rest, &layer) : rest, kind, &naming);
            if (rest != NULL && (rest[0] == '.' || traits->role == MODULE_ROLE_PARAMETER) &&
                traits->role != MODULE_ROLE_EXPERTS) {
                *module = (NamedModule){kind, layer, nesting, naming};
                return rest;
            }
        }
    }
    return NULL;
}

/* Skips the name of one or two of the experts' projections. */
static const char *skip_stacks(const char *text, NamedExperts *experts)
{
    static const struct {
        const char *name;
        ModuleKind first;
        size_t count;
    } stacks[] = {
        {"gate_proj", MODULE_EXPERT_GATE, 1},     {"w1", MODULE_EXPERT_GATE, 1},
        {"up_proj", MODULE_EXPERT_UP, 1},         {"w3", MODULE_EXPERT_UP, 1},
        {"down_proj", MODULE_EXPERT_DOWN, 1},     {"w2", MODULE_EXPERT_DOWN, 1},
        {"gate_up_proj", MODULE_EXPERT_GATE, 2},  {"input_linear", MODULE_EXPERT_GATE, 2},
        {"output_linear", MODULE_EXPERT_DOWN, 1},
    };

    for (size_t index = 0; index < COUNT_OF(stacks); index++) {
        const char *rest = skip(text, stacks[index].name);

        if (rest != NULL && (rest[0] == '.' || rest[0] == '\0' || rest[0] == '_')) {
            experts->first.kind = stacks[index].first;
            experts->stack_count = stacks[index].count;
            return rest;
        }
    }
    return NULL;
}

/* Skips "gate_up_projs.7" or "down_projs.7". */
static const char *skip_listed(const char *text, NamedExperts *experts)
{
    const char *down = skip(text, "down_projs.");
    const char *rest =
        skip_number(down != NULL ? down : skip(text, "gate_up_projs."), &experts->expert);

    if (rest == NULL) {
        return NULL;
    }
    experts->first.kind = down != NULL ? MODULE_EXPERT_DOWN : MODULE_EXPERT_GATE;
    experts->stack_count = down != NULL ? 1 : 2;
    experts->is_listed = true;
    return rest - strlen(".");
}

/* `text` is what follows the layer's number. */
static const char *skip_experts(const char *text, NamedExperts *experts)
{
    static const char *const blocks[NAMING_COUNT] = {[NAMING_USUAL] = "mlp.experts",
                                                     [NAMING_GRANITE_MOE] =
                                                         "block_sparse_moe.experts",
                                                     [NAMING_GEMMA_4] = "experts"};
    const char *block = NULL;

    for (Naming naming = 0; naming < NAMING_COUNT && block == NULL; naming++) {
        block = blocks[naming] != NULL ? skip_name(text, blocks[naming]) : NULL;
        experts->first.naming = naming;
    }
    if (block == NULL) {
        experts->first.naming = NAMING_GRANITE_MOE;
        return skip_stacks(skip(text, "block_sparse_moe."), experts);
    }

    const char *numbered = skip_number(skip(block, "."), &experts->expert);
    if (numbered != NULL) {
        return skip_stacks(numbered, experts);
    }

    const char *listed = skip_listed(skip(block, "."), experts);
    if (listed != NULL) {
        return listed;
    }

    experts->expert = ALL_EXPERTS;
    const char *rest = skip_stacks(skip(block, "."), experts);
    return rest != NULL ? rest : block;
}

const char *experts_parse(const char *name, NamedExperts *experts)
{
    for (Nesting nesting = 0; nesting < NESTING_COUNT; nesting++) {
        *experts = (NamedExperts){{MODULE_EXPERT_GATE, .nesting = nesting}, .expert = ALL_EXPERTS};

        const char *in_layer =
            skip_layer(skip(name, prefixes[nesting].body), &experts->first.layer);
        const char *rest = skip_experts(in_layer, experts);
        if (rest != NULL) {
            return rest;
        }
    }
    return NULL;
}
