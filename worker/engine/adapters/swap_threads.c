#include "worker/engine/adapters/swap_threads.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    READERS = 2 /* There are two, so that one slow file does not hold up the rest. */
};

/* Versions that wait, and the threads that serve them. */
typedef struct {
    pthread_t threads[READERS];
    size_t thread_count;

    pthread_mutex_t mutex;
    pthread_cond_t wake;
    STAILQ_HEAD(, AdapterVersion) versions;
    bool is_stopping;
} Line;

struct SwapThreads {
    Engine *engine;
    Loop *loop;
    ReadAgain read_again;
    void *context;

    /*
     * Copying an image takes milliseconds, so it must not wait behind files. The CPU has no images.
     */
    Line for_images;
    Line for_files;
};

typedef struct {
    AdapterVersion *version;
    AdapterRead *read;
} Admission;

static void enqueue(Line *line, AdapterVersion *version)
{
    pthread_mutex_lock(&line->mutex);
    STAILQ_INSERT_TAIL(&line->versions, version, read_link);
    pthread_cond_signal(&line->wake);
    pthread_mutex_unlock(&line->mutex);
}

/* Waits for a version. Returns NULL once the line is stopping and empty. */
static AdapterVersion *dequeue(Line *line)
{
    pthread_mutex_lock(&line->mutex);
    while (STAILQ_EMPTY(&line->versions) && !line->is_stopping) {
        pthread_cond_wait(&line->wake, &line->mutex);
    }

    AdapterVersion *version = STAILQ_FIRST(&line->versions);
    if (version != NULL) {
        STAILQ_REMOVE_HEAD(&line->versions, read_link);
    }
    pthread_mutex_unlock(&line->mutex);
    return version;
}

/* This runs on the engine's thread. */
static void start_reading(void *context, AdapterVersion *version)
{
    SwapThreads *swapper = context;

    enqueue(swapper->for_images.thread_count > 0 ? &swapper->for_images : &swapper->for_files,
            adapter_retain(version));
}

static Status admit_job(Engine *engine, void *argument)
{
    Admission *admission = argument;

    engine_admit_swap_in(engine, admission->version, admission->read);
    return success();
}

static Status finish_job(Engine *engine, void *read)
{
    return engine_finish_copy(engine, read);
}

static Status end_job(Engine *engine, void *read)
{
    engine_end_swap_in(engine, read);
    return success();
}

static void bring_back(const SwapThreads *swapper, AdapterVersion *version, AdapterRead *read)
{
    loop_interject(swapper->loop, admit_job, &(Admission){version, read});

    if (needs_copy(read)) {
        engine_copy_adapter(swapper->engine, read);
        loop_interject(swapper->loop, finish_job, read);
        engine_keep_image(swapper->engine, read);
        loop_interject(swapper->loop, end_job, read);
    }
    engine_free_read(swapper->engine, read);
}

static void *recall_images(void *argument)
{
    SwapThreads *swapper = argument;

    for (AdapterVersion *version = NULL; (version = dequeue(&swapper->for_images)) != NULL;) {
        AdapterRead read;

        if (engine_recall_adapter(swapper->engine, version, &read)) {
            bring_back(swapper, version, &read);
        } else {
            enqueue(&swapper->for_files, version);
        }
    }
    return NULL;
}

static void *read_files(void *argument)
{
    SwapThreads *swapper = argument;

    for (AdapterVersion *version = NULL; (version = dequeue(&swapper->for_files)) != NULL;) {
        AdapterRead read = swapper->read_again(swapper->context, version);

        bring_back(swapper, version, &read);
    }
    return NULL;
}

static void init_line(Line *line)
{
    *line = (Line){.mutex = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};
    STAILQ_INIT(&line->versions);
}

static Status start_line(SwapThreads *swapper, Line *line, size_t count, void *(*serve)(void *))
{
    for (; line->thread_count < count; line->thread_count++) {
        int error = pthread_create(&line->threads[line->thread_count], NULL, serve, swapper);
        if (error != 0) {
            return status_from_errno(error, "starting the adapters' threads");
        }
    }
    return success();
}

static void stop_line(Line *line)
{
    pthread_mutex_lock(&line->mutex);
    line->is_stopping = true;
    pthread_cond_broadcast(&line->wake);
    pthread_mutex_unlock(&line->mutex);

    for (size_t index = 0; index < line->thread_count; index++) {
        pthread_join(line->threads[index], NULL);
    }
}

static Status attach_job(Engine *engine, void *swapper)
{
    engine_set_reloader(engine, start_reading, swapper);
    return success();
}

Status swap_threads_start(Engine *engine, Loop *loop, ReadAgain read_again, void *context,
                          SwapThreads **started)
{
    bool has_images = backend_stages_adapters(engine_info(engine)->model.backend);
    SwapThreads *swapper = *started = malloc(sizeof *swapper);
    if (swapper == NULL) {
        return out_of_memory("the adapters' threads");
    }

    *swapper = (SwapThreads){engine, loop, read_again, context};
    init_line(&swapper->for_images);
    init_line(&swapper->for_files);

    TRY(start_line(swapper, &swapper->for_images, has_images ? 1 : 0, recall_images));
    TRY(start_line(swapper, &swapper->for_files, READERS, read_files));
    return loop_call(loop, attach_job, swapper);
}

void swap_threads_stop(SwapThreads *swapper)
{
    if (swapper != NULL) {
        /* This line stops first, since it hands versions to the other. */
        stop_line(&swapper->for_images);

        stop_line(&swapper->for_files);
        free(swapper);
    }
}
