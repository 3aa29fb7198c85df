#include "worker/serving/catalogue/loading.h"

#include "common/log.h"
#include "worker/serving/catalogue/waiting.h"

/* A load, on its way to the engine's thread. */
typedef struct {
    Binding binding;
    AdapterRead read;
    AdapterFacts *facts;

    Names *names;
    Name *name;
    NamedVersion version;
} Installation;

void loader_init(Loader *loader, const Model *model, size_t most_unloaded_names)
{
    *loader = (Loader){model, .mutex = PTHREAD_MUTEX_INITIALIZER,
                       .copy_mutex = PTHREAD_MUTEX_INITIALIZER};
    names_init(&loader->names, most_unloaded_names);
    system_create_condition(&loader->load_ended);
}

void loader_clear(Loader *loader)
{
    names_clear(&loader->names);
    pthread_cond_destroy(&loader->load_ended);
}

static Status run_job(const Loader *loader, LoopJob job, void *argument)
{
    return loader->loop != NULL ? loop_call(loader->loop, job, argument)
                                : job(loader->model->engine, argument);
}

static Status bind_job(Engine *engine, void *argument)
{
    Installation *installation = argument;

    TRY(engine_bind_adapter(engine, &installation->binding, &installation->read,
                            installation->facts));
    installation->version.label_count = installation->facts->content.label_count;
    text_format_share(installation->version.format);
    names_set(installation->names, installation->name, NAME_LOADED, installation->version);
    return success();
}

static Status finish_job(Engine *engine, void *argument)
{
    Installation *installation = argument;
    Status status = engine_finish_load(engine, installation->binding.name, &installation->read,
                                       installation->facts);

    if (failed(status)) {
        names_set(installation->names, installation->name, NAME_UNKNOWN, (NamedVersion){0});
    }
    return status;
}

/* A read that has failed goes to the engine too, which counts it. */
static Status bind_and_copy(Loader *loader, Installation *installation)
{
    if (installation->read.image == NULL) {
        return run_job(loader, bind_job, installation);
    }

    pthread_mutex_lock(&loader->copy_mutex);
    Status status = run_job(loader, bind_job, installation);
    if (!failed(status)) {
        engine_copy_adapter(loader->model->engine, &installation->read);
        status = run_job(loader, finish_job, installation);
    }
    pthread_mutex_unlock(&loader->copy_mutex);
    return status;
}

static Status begin_load(Loader *loader)
{
    pthread_mutex_lock(&loader->mutex);
    while (loader->load_count == MAX_CONCURRENT_LOADS) {
        TRY(wait_or_give_up(&loader->load_ended, &loader->mutex));
    }
    loader->load_count++;
    pthread_mutex_unlock(&loader->mutex);
    return success();
}

static void end_load(Loader *loader, Installation *installation)
{
    engine_free_read(loader->model->engine, &installation->read);
    text_format_release(installation->version.format);

    pthread_mutex_lock(&loader->mutex);
    loader->load_count--;
    pthread_cond_signal(&loader->load_ended);
    pthread_mutex_unlock(&loader->mutex);
}

static void read_content(const Loader *loader, const Load *load, Installation *installation)
{
    NamedVersion *version = &installation->version;

    if (load->blend.parts != NULL) {
        installation->read = recipe_read(&load->blend, loader->model, loader->loop);
        version->format = text_format_share(load->blend_format);
    } else {
        installation->read =
            model_read_adapter_and_format(loader->model, &load->source, &version->format);
    }
    version->fingerprint = fingerprint_of(&installation->read.content.digest, version->format);
    version->handle = installation->read.content.handle;
}

static Status read_and_bind(Loader *loader, Load *load, Installation *installation)
{
    read_content(loader, load, installation);
    load->is_unreadable = failed(installation->read.status);
    load->is_different = !load->is_unreadable && load->required != NULL &&
                         !fingerprints_equal(load->required, &installation->version.fingerprint);

    if (load->is_different) {
        return failure(STATUS_FAILED_PRECONDITION, "the content is not the required one");
    }

    /* A read that was cancelled says nothing of the adapter, so it is not counted as a failure. */
    TRY(load->is_unreadable ? cancellation_check() : success());
    return bind_and_copy(loader, installation);
}

Status loader_load(Loader *loader, Name *name, Load *load)
{
    const AdapterSource *source = &load->source;
    AdapterOrigin origin = {source->path, source->options.alpha, source->roots != NULL};
    Installation installation = {{name->text, load->replace, load->pin, origin},
                                 .facts = &load->facts,
                                 .names = &loader->names,
                                 .name = name};

    TRY(begin_load(loader));
    Status status = read_and_bind(loader, load, &installation);
    end_load(loader, &installation);
    TRY(status);

    log_info("loaded adapter '%s', digest %.16s", name->text,
             digest_hex(&load->facts.content.digest).text);
    return success();
}

Status loader_identify(Loader *loader, const AdapterSource *source, Fingerprint *fingerprint)
{
    Installation installation = {0};

    TRY(begin_load(loader));
    read_content(loader, &(Load){*source}, &installation);
    end_load(loader, &installation);
    TRY(installation.read.status);

    *fingerprint = installation.version.fingerprint;
    return success();
}

static Status unbind_job(Engine *engine, void *name)
{
    return engine_unbind_adapter(engine, name);
}

Status loader_unload(Loader *loader, Name *name, NameState state)
{
    TRY(run_job(loader, unbind_job, (void *)name->text));
    names_set(&loader->names, name, state, (NamedVersion){0});
    engine_tidy_adapters(loader->model->engine);
    return success();
}
