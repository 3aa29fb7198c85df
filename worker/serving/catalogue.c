#include "worker/serving/catalogue.h"

#include <semaphore.h>
#include <stdlib.h>

#include "common/log.h"
#include "worker/serving/names.h"

struct Catalogue {
    const Model *model;
    const AdapterRoots *roots;
    Loop *loop;
    Names names;
    sem_t loads;
};

/* A load, on its way to the engine's thread. */
typedef struct {
    Binding binding;
    AdapterRead read;
    AdapterFacts *facts;
} Arrival;

Status catalogue_create(const Model *model, const AdapterRoots *roots, Catalogue **created)
{
    Catalogue *catalogue = *created = malloc(sizeof *catalogue);
    if (catalogue == NULL) {
        return out_of_memory("the list of adapters");
    }

    *catalogue = (Catalogue){model, roots};
    names_init(&catalogue->names, roots->count > 0 ? MAX_UNLOADED_NAMES : 0);
    sem_init(&catalogue->loads, 0, MAX_CONCURRENT_LOADS);
    return success();
}

void catalogue_use_loop(Catalogue *catalogue, Loop *loop)
{
    catalogue->loop = loop;
}

void catalogue_destroy(Catalogue *catalogue)
{
    if (catalogue != NULL) {
        names_clear(&catalogue->names);
        sem_destroy(&catalogue->loads);
        free(catalogue);
    }
}

static Status run_job(const Catalogue *catalogue, LoopJob job, void *argument)
{
    return catalogue->loop != NULL ? loop_call(catalogue->loop, job, argument)
                                   : job(catalogue->model->engine, argument);
}

static Status bind_job(Engine *engine, void *argument)
{
    Arrival *arrival = argument;

    return engine_bind_adapter(engine, &arrival->binding, &arrival->read, arrival->facts);
}

static Status read_chat_format(const LoadRequest *request, const AdapterSource *source,
                               ChatFormat **format)
{
    Path folder;

    if (source->path != NULL) {
        TRY(adapter_files_find_folder(source, &folder));
    }

    if (source->path != NULL && folder.text[0] != '\0') {
        return chat_format_of_adapter(folder.text, source->roots, format);
    }
    return request->chat_template.size > 0 ? chat_format_of_template(request->chat_template, format)
                                           : success();
}

static AdapterRead read_adapter(const Catalogue *catalogue, const LoadRequest *request,
                                ChatFormat **format)
{
    AdapterSource source = request->source;

    source.roots = request->is_confined ? catalogue->roots : NULL;
    Status status = read_chat_format(request, &source, format);

    return failed(status) ? (AdapterRead){status} : model_read_adapter(catalogue->model, &source);
}

/* The caller has claimed the name. `arrival` starts with only its `facts`. */
static Status load(Catalogue *catalogue, const LoadRequest *request, Name *name, Arrival *arrival)
{
    AdapterOrigin origin = {request->source.path, request->source.alpha, request->is_confined};
    ChatFormat *format = NULL;

    while (sem_wait(&catalogue->loads) != 0) {
    }
    arrival->binding = (Binding){request->name, request->replace, request->pin, origin};
    arrival->read = read_adapter(catalogue, request, &format);

    Status status = run_job(catalogue, bind_job, arrival);
    sem_post(&catalogue->loads);

    if (failed(status)) {
        chat_format_release(format);
        return status;
    }
    names_set(&catalogue->names, name, NAME_LOADED, format);
    log_info("loaded adapter '%s', digest %.16s", request->name,
             digest_hex(&arrival->facts->content.digest).text);
    return success();
}

static Status log_refusal(const Catalogue *catalogue, const char *name, Status status)
{
    if (failed(status) && catalogue->loop != NULL) {
        log_warning("refused adapter '%s': %s", name, status.message);
    }
    return status;
}

Status catalogue_load(Catalogue *catalogue, const LoadRequest *request, AdapterFacts *facts)
{
    Name *name = NULL;

    TRY(adapter_name_check(request->name));
    TRY(names_claim(&catalogue->names, request->name, &name));

    Status status = load(catalogue, request, name, &(Arrival){.facts = facts});
    names_release(&catalogue->names, name);
    return log_refusal(catalogue, request->name, status);
}

static Status unbind_job(Engine *engine, void *name)
{
    return engine_unbind_adapter(engine, name);
}

Status catalogue_unload(Catalogue *catalogue, const char *text)
{
    Name *name = NULL;
    TRY(names_claim(&catalogue->names, text, &name));

    Status status = run_job(catalogue, unbind_job, (void *)text);
    if (!failed(status)) {
        names_set(&catalogue->names, name, NAME_UNLOADED, NULL);
        log_info("unloaded adapter '%s'", text);
    }
    names_release(&catalogue->names, name);
    return status;
}

static Status load_on_first_use(Catalogue *catalogue, const char *text, Name *name)
{
    LoadRequest request = {text, {.path = text}, .is_confined = true};
    AdapterFacts facts;
    Arrival arrival = {.facts = &facts};
    Path path;

    if (name->state == NAME_UNLOADED) {
        return adapter_name_unknown(text);
    }
    TRY(discovery_find(catalogue->roots, text, &path));

    Status status = log_refusal(catalogue, text, load(catalogue, &request, name, &arrival));
    if (!failed(arrival.read.status)) {
        return status;
    }

    return discovery_resembles_adapter(path.text) ? status : adapter_name_unknown(text);
}

Status catalogue_find(Catalogue *catalogue, const char *text, ChatFormat **format)
{
    Name *name = NULL;

    *format = NULL;
    if (text[0] == '\0' || names_find_loaded(&catalogue->names, text, format)) {
        return success();
    }
    TRY(adapter_name_check(text));
    TRY(names_claim(&catalogue->names, text, &name));

    /* Another caller may have loaded it while this one waited for the claim. */
    Status status =
        name->state == NAME_LOADED ? success() : load_on_first_use(catalogue, text, name);
    *format = chat_format_share(name->format);
    names_release(&catalogue->names, name);
    return status;
}

bool catalogue_offers(Catalogue *catalogue, const char *name)
{
    NameState state = names_state(&catalogue->names, name);

    return state == NAME_LOADED ||
           (state == NAME_UNKNOWN && discovery_has_adapter(catalogue->roots, name));
}

typedef struct {
    Names *names;
    NameUser use;
    void *context;
} Listing;

static Status use_unless_unloaded(void *argument, const char *name)
{
    const Listing *listing = argument;

    return names_state(listing->names, name) != NAME_UNLOADED ? listing->use(listing->context, name)
                                                              : success();
}

Status catalogue_list_loadable(Catalogue *catalogue, NameUser use, void *context)
{
    return discovery_list(catalogue->roots, use_unless_unloaded,
                          &(Listing){&catalogue->names, use, context});
}
