#include "worker/serving/reloader.h"

#include <pthread.h>
#include <stdlib.h>

#include "common/log.h"

enum {
    READERS = 2 /* So that one slow file does not hold up the rest. */
};

struct Reloader {
    const Model *model;
    const AdapterRoots *roots;
    Loop *loop;
    pthread_t threads[READERS];
    size_t thread_count;

    pthread_mutex_t mutex;
    pthread_cond_t wake;
    STAILQ_HEAD(, AdapterVersion) queue;
    bool is_stopping;
};

typedef struct {
    AdapterVersion *version;
    AdapterRead read;
} Reading;

/* On the engine's thread. */
static void enqueue(void *context, AdapterVersion *version)
{
    Reloader *reloader = context;

    adapter_retain(version);
    pthread_mutex_lock(&reloader->mutex);
    STAILQ_INSERT_TAIL(&reloader->queue, version, read_link);
    pthread_cond_signal(&reloader->wake);
    pthread_mutex_unlock(&reloader->mutex);
}

/* NULL once it is stopping and the queue is empty. */
static AdapterVersion *dequeue(Reloader *reloader)
{
    pthread_mutex_lock(&reloader->mutex);
    while (STAILQ_EMPTY(&reloader->queue) && !reloader->is_stopping) {
        pthread_cond_wait(&reloader->wake, &reloader->mutex);
    }

    AdapterVersion *version = STAILQ_FIRST(&reloader->queue);
    if (version != NULL) {
        STAILQ_REMOVE_HEAD(&reloader->queue, read_link);
    }
    pthread_mutex_unlock(&reloader->mutex);
    return version;
}

static AdapterRead read_origin(const Reloader *reloader, const AdapterVersion *version,
                               const AdapterOrigin *origin)
{
    AdapterSource source = {origin->path, origin->is_confined ? reloader->roots : NULL,
                            .alpha = origin->alpha, .is_reload = true};
    AdapterRead read = model_read_adapter(reloader->model, &source);

    if (!failed(read.status) && !digests_equal(&read.content.digest, &version->content.digest)) {
        Path path;
        bool is_found =
            source.roots != NULL && !failed(adapter_roots_find(source.roots, source.path, &path));

        adapter_content_drop_weights(&read.content);
        read.status =
            failure(STATUS_FAILED_PRECONDITION,
                    "%s has changed since it was loaded; load it again, replacing the old",
                    is_found ? path.text : source.path);
    }
    return read;
}

/* Any place that the content was ever loaded from will do. The newest's failure is logged. */
static AdapterRead read_again(const Reloader *reloader, const AdapterVersion *version)
{
    const AdapterOrigin *origin = version->origins_to_read;
    AdapterRead newest = read_origin(reloader, version, origin);

    if (!failed(newest.status)) {
        return newest;
    }
    while ((origin = origin->next) != NULL) {
        AdapterRead older = read_origin(reloader, version, origin);
        if (!failed(older.status)) {
            return older;
        }
    }

    /* Its callers are not at fault, and another worker may have good files. */
    log_warning("an evicted adapter cannot be read again: %s", newest.status.message);
    return (AdapterRead){
        failure(STATUS_UNAVAILABLE,
                "the adapter was evicted, and this worker cannot read it again; its log says why")};
}

static Status finish_job(Engine *engine, void *argument)
{
    Reading *reading = argument;

    engine_finish_reload(engine, reading->version, &reading->read);
    return success();
}

static void *reader_main(void *argument)
{
    Reloader *reloader = argument;

    for (AdapterVersion *version = NULL; (version = dequeue(reloader)) != NULL;) {
        Reading reading = {version, read_again(reloader, version)};

        loop_call(reloader->loop, finish_job, &reading);
    }
    return NULL;
}

static Status attach_job(Engine *engine, void *reloader)
{
    engine_set_reloader(engine, enqueue, reloader);
    return success();
}

Status reloader_start(const Model *model, const AdapterRoots *roots, Loop *loop, Reloader **started)
{
    Reloader *reloader = *started = malloc(sizeof *reloader);
    if (reloader == NULL) {
        return out_of_memory("the adapters' threads");
    }

    *reloader = (Reloader){model, roots, loop, .mutex = PTHREAD_MUTEX_INITIALIZER,
                           .wake = PTHREAD_COND_INITIALIZER};
    STAILQ_INIT(&reloader->queue);

    for (; reloader->thread_count < READERS; reloader->thread_count++) {
        int error =
            pthread_create(&reloader->threads[reloader->thread_count], NULL, reader_main, reloader);
        if (error != 0) {
            return status_from_errno(error, "starting the adapters' threads");
        }
    }
    return loop_call(loop, attach_job, reloader);
}

void reloader_stop(Reloader *reloader)
{
    if (reloader == NULL) {
        return;
    }

    pthread_mutex_lock(&reloader->mutex);
    reloader->is_stopping = true;
    pthread_cond_broadcast(&reloader->wake);
    pthread_mutex_unlock(&reloader->mutex);

    for (size_t index = 0; index < reloader->thread_count; index++) {
        pthread_join(reloader->threads[index], NULL);
    }
    free(reloader);
}
