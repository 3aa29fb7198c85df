/* The loads and unloads that flags and callers ask for by name. */
#include <stdlib.h>

#include "common/log.h"
#include "worker/serving/catalogue/catalogue_state.h"
#include "worker/serving/catalogue/following.h"

static AdapterOptions with_defaults(AdapterOptions options, const AdapterOptions *defaults)
{
    return (AdapterOptions){
        .alpha = options.alpha != 0 || options.alpha_is_rank ? options.alpha : defaults->alpha,
        .alpha_is_rank = options.alpha_is_rank || defaults->alpha_is_rank,
        .allows_other_base = options.allows_other_base || defaults->allows_other_base,
    };
}

Status catalogue_add_flag(Catalogue *catalogue, const char *text, const Supply *flag)
{
    Names *names = &catalogue->loader.names;
    Supply supply = *flag;
    Name *name = NULL;

    supply.options = with_defaults(flag->options, &catalogue->policy.defaults);
    Load load = load_of_supply(&supply);
    TRY(names_claim(names, text, &name));

    Status status = names_set_flag(name, &supply);
    if (!failed(status)) {
        status = following_load(&catalogue->loader, name, &name->flag, &load);
    }
    names_release(names, name);
    return status;
}

static Supply find_supply(const Catalogue *catalogue, const Name *name)
{
    if (name->flag.path != NULL) {
        return name->flag;
    }
    return discovery_has_adapter(catalogue->roots, name->text) ? supply_in_roots(catalogue, name)
                                                               : (Supply){0};
}

/* Whether a load reads the supply's own files, and scales them as a restart would. */
static bool loads_supply(const AdapterSource *source, const Supply *supply)
{
    const AdapterOptions *stated = &supply->options;
    bool states_alpha = stated->alpha != 0 || stated->alpha_is_rank;

    return source->path != NULL && supply_is_at(supply, source->roots, source->path) &&
           (!states_alpha || with_defaults(source->options, stated).alpha == stated->alpha);
}

static Status refuse_other_content(const Name *name, bool replace)
{
    return failure(replace ? STATUS_FAILED_PRECONDITION : STATUS_ALREADY_EXISTS,
                   "adapter '%s' comes from %s with other content, which a restart would bring "
                   "back; put the new version there, load it under another name, or replace it "
                   "with 'temporary' set or under --temporary-replace",
                   name->text,
                   name->flag.path != NULL ? "an --adapter flag" : "a folder in an --adapter-dir");
}

/* Unless the request is temporary, a name that has a supply takes only the supply's content. */
static Status load_claimed(Catalogue *catalogue, const LoadRequest *request, Name *name, Load *load)
{
    Supply supply = find_supply(catalogue, name);
    Fingerprint supplied = {0};
    bool is_supply = supply.path != NULL && loads_supply(&load->source, &supply);

    supply.pin = request->pin;
    load->is_override = !is_supply;
    if (is_supply) {
        supply.options = load->source.options =
            with_defaults(request->source.options, &supply.options);
    } else {
        load->source.options = with_defaults(request->source.options, &catalogue->policy.defaults);
    }

    /* A supply that cannot be read now may be read after a restart, so nothing equals it. */
    if (supply.path != NULL && !is_supply && !request->is_temporary &&
        !(request->replace && catalogue->policy.allows_temporary_replace)) {
        Load supplys_load = load_of_supply(&supply);

        loader_identify(&catalogue->loader, &supplys_load.source, &supplied);
        load->required = &supplied;
    }

    Status status = following_load(&catalogue->loader, name, &supply, load);
    load->required = NULL;
    return load->is_different ? refuse_other_content(name, request->replace) : status;
}

/* A blend's parts, without the fingerprints that their names may demand. */
typedef struct {
    BlendPart parts[MAX_BLEND_PARTS];
    AdapterReference references[MAX_BLEND_PARTS];
} FoundParts;

/* Loads the parts that load on first use. A blend has the text format of its first part. */
static Status find_parts(Catalogue *catalogue, const Recipe *recipe, FoundParts *found, Load *load)
{
    for (size_t index = 0; index < recipe->count; index++) {
        AdapterReference *reference = &found->references[index];
        NamedVersion version;

        *reference = catalogue_parse(catalogue, recipe->parts[index].name);
        TRY(catalogue_find_version(catalogue, reference, &version));
        found->parts[index] =
            (BlendPart){reference->name, recipe->parts[index].weight,
                        reference->fingerprint.text[0] != '\0' ? version.handle : 0};
        if (index == 0) {
            load->blend_format = version.format;
        } else {
            text_format_release(version.format);
        }
    }
    load->blend = (Recipe){found->parts, recipe->count};
    return success();
}

static Status claim_and_load(Catalogue *catalogue, const LoadRequest *request, Load *load)
{
    Name *name = NULL;
    TRY(names_claim(&catalogue->loader.names, request->name, &name));

    Status status = load_claimed(catalogue, request, name, load);
    names_release(&catalogue->loader.names, name);
    return status;
}

static Status load_blend(Catalogue *catalogue, const LoadRequest *request, Load *load)
{
    TRY(recipe_check(&request->blend));

    FoundParts *found = malloc(sizeof *found);
    if (found == NULL) {
        return out_of_memory("a blend");
    }

    /* The parts come before the claim, since one of them may have the blend's own name. */
    Status status = find_parts(catalogue, &request->blend, found, load);
    if (!failed(status)) {
        status = claim_and_load(catalogue, request, load);
    }
    text_format_release(load->blend_format);
    free(found);
    return status;
}

Status catalogue_load(Catalogue *catalogue, const LoadRequest *request, AdapterFacts *facts)
{
    Load load = {request->source, .replace = request->replace, .pin = request->pin};

    TRY(adapter_name_check(request->name));
    load.source.roots = request->is_confined ? catalogue->roots : NULL;

    Status status = request->blend.parts != NULL ? load_blend(catalogue, request, &load)
                                                 : claim_and_load(catalogue, request, &load);
    *facts = load.facts;
    return catalogue_log_refusal(catalogue, request->name, status);
}

Status catalogue_unload(Catalogue *catalogue, const char *text)
{
    Name *name = NULL;
    TRY(names_claim(&catalogue->loader.names, text, &name));

    Status status = loader_unload(&catalogue->loader, name, NAME_UNLOADED);
    if (!failed(status)) {
        log_info("unloaded adapter '%s'", text);
    }
    names_release(&catalogue->loader.names, name);
    return status;
}
