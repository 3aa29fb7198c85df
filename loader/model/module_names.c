#include "loader/model/module_names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/buffer.h"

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

    if (traits->is_in_layer) {
        snprintf(name.text, sizeof name.text, "%slayers.%zu.%s%s", prefix, module->layer,
                 traits->name, suffix);
    } else {
        snprintf(name.text, sizeof name.text, "%s%s%s", prefix, traits->name, suffix);
    }
    return name;
}

ModuleName module_name(const Module *module, const char *suffix)
{
    return module_name_in(NESTING_NONE, module, suffix);
}

bool is_for_images(const char *name)
{
    name += starts_with(name, "model.") ? strlen("model.") : 0;
    return starts_with(name, "vision_tower.") || starts_with(name, "multi_modal_projector.");
}

/* Returns what follows `prefix` in `text`, or NULL if `text` is NULL or starts otherwise. */
static const char *skip(const char *text, const char *prefix)
{
    return text != NULL && starts_with(text, prefix) ? text + strlen(prefix) : NULL;
}

/* Skips "layers.12.". The number must be spelled as Python prints it: "012" names no layer. */
static const char *skip_layer(const char *text, size_t *layer)
{
    const char *number = skip(text, "layers.");
    size_t digits = number != NULL ? strspn(number, "0123456789") : 0;

    if (digits == 0 || (digits > 1 && number[0] == '0')) {
        return NULL;
    }
    *layer = strtoul(number, NULL, 10);
    return skip(number + digits, ".");
}

const char *module_parse(const char *name, NamedModule *module)
{
    for (Nesting nesting = 0; nesting < NESTING_COUNT; nesting++) {
        for (ModuleKind kind = 0; kind < MODULE_KIND_COUNT; kind++) {
            const ModuleTraits *traits = module_traits(kind);
            const char *rest = skip(name, prefix_of(nesting, traits));
            size_t layer = 0;

            rest = skip(traits->is_in_layer ? skip_layer(rest, &layer) : rest, traits->name);
            if (rest != NULL && rest[0] == '.') {
                *module = (NamedModule){kind, layer, nesting};
                return rest;
            }
        }
    }
    return NULL;
}
