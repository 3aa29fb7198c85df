#include "worker/serving/catalogue.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/log.h"
#include "worker/serving/names.h"
#include "worker/serving/waiting.h"

struct Catalogue {
    const Model *model;
    const AdapterRoots *roots;
    Loop *loop;
    Names names;

    pthread_mutex_t mutex;
    pthread_cond_t load_ended;
    size_t load_count;

    /* An adapter cannot be evicted while it is copied, so a second would find less room. */
    pthread_mutex_t copy_mutex;
};

/* A load, on its way to the engine's thread. */
typedef struct {
    Binding binding;
    AdapterRead read;
    AdapterFacts *facts;

    Names *names;
    Name *name;
    TextFormat *format;
} Arrival;

Status catalogue_create(const Model *model, const AdapterRoots *roots, Catalogue **created)
{
    Catalogue *catalogue = *created = malloc(sizeof *catalogue);
    if (catalogue == NULL) {
        return out_of_memory("the list of adapters");
    }

    *catalogue = (Catalogue){model, roots, .mutex = PTHREAD_MUTEX_INITIALIZER,
                             .copy_mutex = PTHREAD_MUTEX_INITIALIZER};
    names_init(&catalogue->names, roots->count > 0 ? MAX_UNLOADED_NAMES : 0);
    system_create_condition(&catalogue->load_ended);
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
        pthread_cond_destroy(&catalogue->load_ended);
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

    TRY(engine_bind_adapter(engine, &arrival->binding, &arrival->read, arrival->facts));
    names_set(arrival->names, arrival->name, NAME_LOADED, text_format_share(arrival->format));
    return success();
}

static Status finish_job(Engine *engine, void *argument)
{
    Arrival *arrival = argument;
    Status status =
        engine_finish_load(engine, arrival->binding.name, &arrival->read, arrival->facts);

    if (failed(status)) {
        names_set(arrival->names, arrival->name, NAME_UNKNOWN, NULL);
    }
    return status;
}

static Status bind_and_copy(Catalogue *catalogue, Arrival *arrival)
{
    if (arrival->read.image == NULL) {
        return run_job(catalogue, bind_job, arrival);
    }

    pthread_mutex_lock(&catalogue->copy_mutex);
    Status status = run_job(catalogue, bind_job, arrival);
    if (!failed(status)) {
        engine_copy_adapter(catalogue->model->engine, &arrival->read);
        status = run_job(catalogue, finish_job, arrival);
    }
    pthread_mutex_unlock(&catalogue->copy_mutex);
    return status;
}

static Status begin_load(Catalogue *catalogue)
{
    pthread_mutex_lock(&catalogue->mutex);
    while (catalogue->load_count == MAX_CONCURRENT_LOADS) {
        TRY(wait_or_give_up(&catalogue->load_ended, &catalogue->mutex));
    }
    catalogue->load_count++;
    pthread_mutex_unlock(&catalogue->mutex);
    return success();
}

static void end_load(Catalogue *catalogue)
{
    pthread_mutex_lock(&catalogue->mutex);
    catalogue->load_count--;
    pthread_cond_signal(&catalogue->load_ended);
    pthread_mutex_unlock(&catalogue->mutex);
}

/* The caller has claimed the name. `arrival` has only its `facts` yet, and a blend's `format`. */
static Status load(Catalogue *catalogue, const LoadRequest *request, Name *name, Arrival *arrival)
{
    AdapterOrigin origin = {request->source.path, request->source.alpha, request->is_confined};
    AdapterSource source = request->source;

    source.roots = request->is_confined ? catalogue->roots : NULL;
    arrival->binding = (Binding){request->name, request->replace, request->pin, origin};
    arrival->names = &catalogue->names;
    arrival->name = name;

    TRY(begin_load(catalogue));
    arrival->read =
        request->blend.parts != NULL
            ? recipe_read(&request->blend, catalogue->model, catalogue->loop)
            : model_read_adapter_and_format(catalogue->model, &source, &arrival->format);

    /* A read that was cancelled says nothing of the adapter, so it is not counted as a failure. */
    Status status = failed(arrival->read.status) ? cancellation_check() : success();
    if (!failed(status)) {
        status = bind_and_copy(catalogue, arrival);
    }
    engine_free_read(catalogue->model->engine, &arrival->read);
    end_load(catalogue);
    TRY(status);

    log_info("loaded adapter '%s', digest %.16s", request->name,
             digest_hex(&arrival->facts->content.digest).text);
    return success();
}

static Status log_refusal(const Catalogue *catalogue, const char *name, Status status)
{
    if (failed(status) && catalogue->loop != NULL && !failed(cancellation_check())) {
        log_warning("refused adapter '%s': %s", name, status.message);
    }
    return status;
}

/* Loads those that load on first use. A blend has the text format of its first part. */
static Status find_parts(Catalogue *catalogue, const Recipe *recipe, TextFormat **first_format)
{
    TRY(recipe_check(recipe));
    TRY(catalogue_find(catalogue, recipe->parts[0].name, first_format));

    for (size_t index = 1; index < recipe->count; index++) {
        TextFormat *format = NULL;

        TRY(catalogue_find(catalogue, recipe->parts[index].name, &format));
        text_format_release(format);
    }
    return success();
}

static Status claim_and_load(Catalogue *catalogue, const LoadRequest *request, Arrival *arrival)
{
    Name *name = NULL;

    /* Before the claim, since a part may have the blend's own name. */
    if (request->blend.parts != NULL) {
        TRY(find_parts(catalogue, &request->blend, &arrival->format));
    }
    TRY(names_claim(&catalogue->names, request->name, &name));

    Status status = load(catalogue, request, name, arrival);
    names_release(&catalogue->names, name);
    return status;
}

Status catalogue_load(Catalogue *catalogue, const LoadRequest *request, AdapterFacts *facts)
{
    Arrival arrival = {.facts = facts};

    TRY(adapter_name_check(request->name));
    Status status = claim_and_load(catalogue, request, &arrival);

    text_format_release(arrival.format);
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
        engine_tidy_adapters(catalogue->model->engine);
        log_info("unloaded adapter '%s'", text);
    }
    names_release(&catalogue->names, name);
    return status;
}

/* It names the adapter and the file at fault. The whole path is in the log. */
static Status refusal_for_caller(const char *name, Status status)
{
    const char *end = strstr(status.message, ": ");
    char place[STATUS_MESSAGE_SIZE];

    if (status.message[0] == '/' && end != NULL) {
        const char *file =
            (const char *)memrchr(status.message, '/', (size_t)(end - status.message)) + 1;

        snprintf(place, sizeof place, "%.*s", (int)(end - file), file);
        status = status_without_path(place, status);
    }
    return failure(status.code, "adapter '%.256s' cannot be loaded: %s", name, status.message);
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
    text_format_release(arrival.format);
    if (!failed(arrival.read.status)) {
        return status;
    }

    TRY(cancellation_check());
    return discovery_resembles_adapter(path.text) ? refusal_for_caller(text, status)
                                                  : adapter_name_unknown(text);
}

TextFormat *catalogue_format(Catalogue *catalogue, const char *name)
{
    return name[0] == '\0' ? text_format_share(catalogue->model->format)
                           : names_share_format(&catalogue->names, name);
}

Status catalogue_find(Catalogue *catalogue, const char *text, TextFormat **format)
{
    Name *name = NULL;

    *format = catalogue_format(catalogue, text);
    if (*format != NULL) {
        return success();
    }
    TRY(adapter_name_check(text));
    TRY(names_claim(&catalogue->names, text, &name));

    /* Another caller may have loaded it while this one waited for the claim. */
    Status status =
        name->state == NAME_LOADED ? success() : load_on_first_use(catalogue, text, name);
    *format = text_format_share(name->format);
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
