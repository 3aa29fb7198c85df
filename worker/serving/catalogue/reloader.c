#include "worker/serving/catalogue/reloader.h"

#include <stdlib.h>

#include "common/log.h"
#include "worker/engine/adapters/swap_threads.h"

struct Reloader {
    const Model *model;
    const AdapterRoots *roots;
    SwapThreads *swapper;
};

static AdapterRead read_origin(const Reloader *reloader, const AdapterVersion *version,
                               const AdapterOrigin *origin)
{
    AdapterSource source = {origin->path, origin->is_confined ? reloader->roots : NULL,
                            .options.alpha = origin->alpha, .is_reload = true};
    AdapterRead read = model_read_adapter(reloader->model, &source);

    if (!failed(read.status) && !digests_equal(&read.content.digest, &version->content.digest)) {
        Path path;
        bool is_found =
            source.roots != NULL && !failed(adapter_roots_find(source.roots, source.path, &path));

        engine_free_read(reloader->model->engine, &read);
        read.status =
            failure(STATUS_FAILED_PRECONDITION,
                    "%s has changed since it was loaded; load it again, replacing the old",
                    is_found ? path.text : source.path);
    }
    return read;
}

/* Any place that the content was ever loaded from will do. The newest's failure is logged. */
static AdapterRead read_again(void *reloader, const AdapterVersion *version)
{
    const AdapterOrigin *origin = version->origins_to_read;

    /* Inline content is never evicted, unless its copy to the device has failed. */
    if (origin == NULL) {
        return (AdapterRead){failure(STATUS_UNAVAILABLE, "the adapter failed to load")};
    }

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

Status reloader_start(const Model *model, const AdapterRoots *roots, Loop *loop, Reloader **started)
{
    Reloader *reloader = *started = malloc(sizeof *reloader);
    if (reloader == NULL) {
        return out_of_memory("the adapters' threads");
    }

    *reloader = (Reloader){model, roots};
    return swap_threads_start(model->engine, loop, read_again, reloader, &reloader->swapper);
}

void reloader_stop(Reloader *reloader)
{
    if (reloader != NULL) {
        swap_threads_stop(reloader->swapper);
        free(reloader);
    }
}
