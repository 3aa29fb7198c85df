#include "bench/gpu/trace.h"

#include <cupti_activity.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/buffer.h"
#include "common/sizes.h"

/* A record has about 220 bytes, so one buffer holds many passes. */
#define BUFFER_SIZE (4 * MEBIBYTE)

/* Later versions of the record only add fields at its end. */
typedef CUpti_ActivityKernel9 KernelRecord;

/* CUPTI's callbacks have no context, and may come from a thread of its own. */
static struct {
    __typeof__(cuptiActivityRegisterCallbacks) *register_callbacks;
    __typeof__(cuptiActivityEnable) *enable;
    __typeof__(cuptiActivityDisable) *disable;
    __typeof__(cuptiActivityFlushAll) *flush;
    __typeof__(cuptiActivityGetNextRecord) *next_record;
    __typeof__(cuptiGetResultString) *describe;
} cupti;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static Buffer recorded; /* Of KernelRun. */
static bool has_lost_runs;

static Status check(CUptiResult result)
{
    const char *text = "an unknown error";

    if (result == CUPTI_SUCCESS) {
        return success();
    }
    cupti.describe(result, &text);
    return failure(STATUS_UNAVAILABLE, "CUPTI answers %s (%d)", text, result);
}

/* It is never closed: the driver keeps calling into it. */
static void *open_library(void)
{
    static const char *const folders[] = {CUPTI_FOLDERS, ""};
    void *library = NULL;

    for (size_t index = 0; index < COUNT_OF(folders) && library == NULL; index++) {
        char path[4096];

        snprintf(path, sizeof path, "%slibcupti.so.%d", folders[index], CUDA_VERSION / 1000);
        library = dlopen(path, RTLD_NOW);
    }
    return library;
}

static Status find(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);
    if (address == NULL) {
        return failure(STATUS_UNAVAILABLE, "CUPTI has no %s", name);
    }

    memcpy(function, &address, sizeof address);
    return success();
}

static Status load_functions(void)
{
    void *library = open_library();
    if (library == NULL) {
        return failure(STATUS_UNAVAILABLE, "CUPTI cannot be loaded (%.500s)", dlerror());
    }

    TRY(find(library, "cuptiActivityRegisterCallbacks", &cupti.register_callbacks));
    TRY(find(library, "cuptiActivityEnable", &cupti.enable));
    TRY(find(library, "cuptiActivityDisable", &cupti.disable));
    TRY(find(library, "cuptiActivityFlushAll", &cupti.flush));
    TRY(find(library, "cuptiActivityGetNextRecord", &cupti.next_record));
    return find(library, "cuptiGetResultString", &cupti.describe);
}

static void CUPTIAPI give_buffer(uint8_t **buffer, size_t *size, size_t *most_records)
{
    *buffer = calloc(BUFFER_SIZE, 1);
    *size = BUFFER_SIZE;
    *most_records = 0; /* As many as fit. */
}

static void keep(const KernelRecord *record)
{
    KernelRun run = {.start = record->start,
                     .end = record->end,
                     .blocks = (uint32_t)(record->gridX * record->gridY * record->gridZ)};

    /* The times are zero where CUPTI could not take them. */
    if (run.start == 0 || run.end < run.start) {
        return;
    }
    set_kernel_name(&run, record->name != NULL ? record->name : "");

    pthread_mutex_lock(&mutex);
    has_lost_runs |= failed(buffer_append(&recorded, &run, sizeof run));
    pthread_mutex_unlock(&mutex);
}

static void CUPTIAPI take_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t size,
                                 size_t used)
{
    CUpti_Activity *record = NULL;

    (void)context;
    (void)stream;
    (void)size;

    while (used > 0 && cupti.next_record(buffer, used, &record) == CUPTI_SUCCESS) {
        if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
            keep((const KernelRecord *)record);
        }
    }
    free(buffer);
}

/* CUPTI's other kind of kernel record would make the kernels run one at a time. */
Status trace_start(void)
{
    TRY(load_functions());
    TRY(check(cupti.register_callbacks(give_buffer, take_buffer)));
    return check(cupti.enable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL));
}

Status trace_take(KernelRun *runs, size_t capacity, size_t *count)
{
    TRY(check(cupti.flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED)));

    pthread_mutex_lock(&mutex);
    *count = recorded.size / sizeof *runs;
    bool is_whole = !has_lost_runs && *count <= capacity;

    if (is_whole && *count > 0) {
        memcpy(runs, recorded.data, recorded.size);
    }
    buffer_free(&recorded);
    pthread_mutex_unlock(&mutex);

    return is_whole ? success() : out_of_memory("the kernels' records");
}

void trace_stop(void)
{
    cupti.disable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
}
