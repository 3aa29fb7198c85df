#include "worker/weights/adapter_weights.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"
#include "worker/weights/adapter_image.h"

enum {
    SPARE_IMAGES = 1 /* With one spare, replacing an adapter repeatedly pins no new memory. */
};

typedef struct Placed {
    AdapterWeights base; /* This comes first, so that its address is also the struct's. */
    AdapterStore *store;
    Segment segment; /* It says what the adapter changes, and has no sites or rows. */

    /* The adapter's memory is either a block of the arena or an allocation of its own. */
    ArenaBlock block;
    DeviceMemory own_memory;
    SLIST_ENTRY(Placed) retired_link;

    /* With an arena, the host keeps a copy of the sites for a block at `address`. */
    uintptr_t address;
    AdapterSite sites[];
} Placed;

static size_t sites_in(const AdapterStore *store)
{
    return store->model->table.site_count;
}

void adapter_store_init(AdapterStore *store, const ModelWeights *model, Backend *backend)
{
    *store = (AdapterStore){model, .fill_mutex = PTHREAD_MUTEX_INITIALIZER,
                            .retired_mutex = PTHREAD_MUTEX_INITIALIZER};
    image_cache_init(&store->images, backend);
    SLIST_INIT(&store->retired);
}

static void release(Placed *weights)
{
    Backend *backend = weights->store->model->backend;

    backend->release(backend, &weights->own_memory);
    free(weights);
}

void adapter_store_tidy(AdapterStore *store)
{
    pthread_mutex_lock(&store->retired_mutex);
    Placed *next = SLIST_FIRST(&store->retired);
    SLIST_INIT(&store->retired);
    pthread_mutex_unlock(&store->retired_mutex);

    while (next != NULL) {
        Placed *weights = next;

        next = SLIST_NEXT(weights, retired_link);
        release(weights);
    }
    image_cache_trim(&store->images, SPARE_IMAGES);
}

void adapter_store_destroy(AdapterStore *store)
{
    adapter_store_tidy(store);
    image_cache_destroy(&store->images);
    arena_destroy(store->arena);
}

/* With an arena this is an eviction, on the engine's thread, so it does not call the back end. */
static void destroy(AdapterWeights *base)
{
    Placed *weights = (Placed *)base;
    AdapterStore *store = weights->store;

    if (store->arena == NULL) {
        release(weights);
    } else if (weights->own_memory.data != NULL) {
        pthread_mutex_lock(&store->retired_mutex);
        SLIST_INSERT_HEAD(&store->retired, weights, retired_link);
        pthread_mutex_unlock(&store->retired_mutex);
    } else {
        arena_give_back(store->arena, &weights->block);
        free(weights);
    }
}

static Status follow_block(ArenaBlock *block)
{
    Placed *weights = (Placed *)((char *)block - offsetof(Placed, block));
    Backend *backend = weights->store->model->backend;
    size_t count = sites_in(weights->store);

    adapter_sites_rebase(weights->sites, count, weights->address, (uintptr_t)block->data);
    weights->address = (uintptr_t)block->data;
    return backend->upload(backend, block->data, weights->sites, count * sizeof(AdapterSite));
}

Status adapter_weights_create_empty(AdapterStore *store, size_t size, AdapterWeights **created)
{
    size_t copied_sites = store->arena != NULL ? sites_in(store) : 0;
    Placed *weights = calloc(1, sizeof *weights + copied_sites * sizeof(AdapterSite));
    if (weights == NULL) {
        return out_of_memory("an adapter");
    }

    weights->base = (AdapterWeights){destroy, .is_empty = true};
    weights->store = store;
    weights->block = (ArenaBlock){.size = size, .on_move = follow_block};
    *created = &weights->base;
    return success();
}

/* The score head is no part of a pass's products, so it must not put them on their slower path. */
static bool any_has_extras(const AdapterSite *sites, const ModelTable *table)
{
    for (size_t site = 0; site < table->site_count; site++) {
        if (site != table->score && site_has_extras(&sites[site])) {
            return true;
        }
    }
    return false;
}

static uint32_t untargeted_kinds(const AdapterSite *sites, const ModelTable *table)
{
    uint32_t kinds = 0;
    uint32_t targeted = 0;

    for (size_t site = 0; site < table->site_count; site++) {
        kinds |= product_bit(table, site);
        targeted |= sites[site].lora_a.data != NULL ? product_bit(table, site) : 0;
    }
    return kinds & ~targeted;
}

static Segment segment_of(const AdapterSite *sites, const ModelTable *table)
{
    return (Segment){.has_extras = any_has_extras(sites, table),
                     .untargeted = untargeted_kinds(sites, table)};
}

static void *address_of(const Placed *weights)
{
    return weights->own_memory.data != NULL ? weights->own_memory.data : weights->block.data;
}

/*
 * The arena holds all that is within the budget. Only a Step row that restarts its sequence with
 * another adapter may go beyond that, since it keeps the old one until the new one has come.
 */
static Status find_place(Placed *weights)
{
    Arena *arena = weights->store->arena;
    Backend *backend = weights->store->model->backend;

    if (arena != NULL) {
        TRY(arena_take(arena, &weights->block));
    }
    return weights->block.data != NULL
               ? success()
               : backend->allocate(backend, weights->block.size, &weights->own_memory);
}

static Status fill(Placed *weights, void *image)
{
    Backend *backend = weights->store->model->backend;
    size_t count = sites_in(weights->store);

    TRY(find_place(weights));
    weights->segment = segment_of(image, &weights->store->model->table);
    weights->address = (uintptr_t)address_of(weights);

    adapter_sites_rebase(image, count, 0, weights->address);
    if (weights->store->arena != NULL) {
        memcpy(weights->sites, image, count * sizeof(AdapterSite));
    }
    Status status = backend->upload(backend, address_of(weights), image, weights->block.size);
    adapter_sites_rebase(image, count, weights->address, 0);
    return status;
}

Status adapter_weights_fill(AdapterWeights *base, void *image)
{
    Placed *weights = (Placed *)base;

    pthread_mutex_lock(&weights->store->fill_mutex);
    Status status = fill(weights, image);
    pthread_mutex_unlock(&weights->store->fill_mutex);
    return status;
}

static Status pack(Placed *weights, const AdapterData *data, void **image)
{
    const AdapterStore *store = weights->store;
    DeviceMemory packed = {0};

    TRY(adapter_image_pack(store->model, data, &packed));
    weights->block.size = packed.size;
    weights->base.is_empty = store->arena != NULL;

    if (!backend_stages_adapters(store->model->backend)) {
        weights->own_memory = packed;
        weights->segment = segment_of(packed.data, &store->model->table);
        return success();
    }

    adapter_sites_rebase(packed.data, sites_in(store), (uintptr_t)packed.data, 0);
    if (weights->base.is_empty) {
        *image = packed.data;
        return success();
    }

    Status status = fill(weights, packed.data);
    free(packed.data);
    return status;
}

Status adapter_weights_create(AdapterStore *store, const AdapterData *data, AdapterContent *content,
                              void **image)
{
    Backend *backend = store->model->backend;
    AdapterWeights *weights = NULL;

    *image = NULL;
    TRY(backend->health(backend));
    TRY(adapter_weights_create_empty(store, 0, &weights));

    Status status = pack((Placed *)weights, data, image);
    if (failed(status)) {
        destroy(weights);
        return status;
    }

    *content = (AdapterContent){
        .handle = adapter_handle(&data->digest),
        .digest = data->digest,
        .size_bytes = ((Placed *)weights)->block.size,
        .label_count = data->updates[store->model->table.score].weight.rows,
        .is_activated = data->invocation.count > 0,
        .weights = weights,
    };
    for (size_t site = 0; site < data->site_count; site++) {
        content->max_rank = larger(content->max_rank, update_rank(&data->updates[site]));
    }
    return success();
}

Status adapter_weights_visit(const AdapterWeights *base, SiteVisitor visit, void *context)
{
    const Placed *weights = (const Placed *)base;
    AdapterStore *store = weights->store;
    Backend *backend = store->model->backend;
    size_t count = sites_in(store);

    AdapterSite *sites = calloc(count, sizeof *sites);
    if (sites == NULL) {
        return out_of_memory("an adapter");
    }

    /* Only filling an adapter moves the others. */
    pthread_mutex_lock(&store->fill_mutex);
    Status status = backend->download(backend, sites, address_of(weights), count * sizeof *sites);
    for (size_t index = 0; index < count && !failed(status); index++) {
        status = visit(context, index, &sites[index]);
    }
    pthread_mutex_unlock(&store->fill_mutex);

    free(sites);
    return status;
}

Segment adapter_weights_segment(const AdapterVersion *version)
{
    const Placed *weights = (const Placed *)version->content.weights;
    Segment segment = weights->segment;

    segment.sites = address_of(weights);
    return segment;
}
