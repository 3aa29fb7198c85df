#include "worker/engine/kv_layout.h"

#include <assert.h>

#include "common/sizes.h"

/* One layer's keys and values, as they are packed into pages. */
typedef struct {
    KvLayer *place;
    size_t size;
    bool slides;
} Cache;

typedef struct {
    size_t tables;
    size_t fullest; /* The bytes in use in the fullest table's pages. */
} Packing;

/* Places the full layers and then the sliding ones, and begins a new table when a page is full. */
static Packing pack(const Cache *caches, size_t count, size_t page_size)
{
    Packing packing = {.tables = 1};
    size_t filled = 0;

    for (int slides = 0; slides < 2; slides++) {
        for (const Cache *cache = caches; cache < caches + count; cache++) {
            if (cache->slides != slides) {
                continue;
            }
            if (slides && filled > 0 && filled + cache->size > page_size) {
                packing.tables++;
                filled = 0;
            }
            cache->place->table = packing.tables - 1;
            cache->place->offset = filled;
            filled += cache->size;
            packing.fullest = larger(packing.fullest, filled);
        }
    }
    return packing;
}

static Packing pack_smallest(const Cache *caches, size_t count)
{
    size_t total = 0;
    size_t full = 0;
    size_t step = SIZE_MAX;

    for (const Cache *cache = caches; cache < caches + count; cache++) {
        total += cache->size;
        full += cache->slides ? 0 : cache->size;
        step = smaller(step, cache->size);
    }

    /* The search ends at the latest when one page holds everything. */
    for (size_t page_size = full;; page_size += step) {
        Packing packing = pack(caches, count, page_size);

        if (packing.tables <= MAX_PAGE_TABLES &&
            packing.tables * packing.fullest <= total + total / 8) {
            return packing;
        }
    }
}

CacheShape kv_layout(const Backend *backend, const ModelTable *table, size_t context, KvPool *pool,
                     KvLayer *layers)
{
    Cache caches[MAX_LAYERS];
    size_t count = 0;
    size_t window = 0;

    for (const Layer *layer = table->layers; layer < table->layers + table->layer_count; layer++) {
        if (layer->is_recurrent || layer->shares_cache) {
            continue;
        }

        KvLayer *place = &layers[count];

        /* With a window of 1, two rows could get the same start in a sliding table. */
        bool slides = layer->window > 1 && layer->window < context;

        *place = (KvLayer){layer->kv_heads, layer->head_size};
        caches[count++] = (Cache){place, backend->kv_layer_size(pool, place), slides};
        window = larger(window, slides ? layer->window : 0);
    }

    Packing packing = pack_smallest(caches, count);
    pool->page_size = backend->kv_page_size(packing.fullest);
    return (CacheShape){PAGE_TOKENS, packing.tables - 1, window};
}

void kv_layout_add_states(const Backend *backend, const DeltaNet *net, KvPool *pool,
                          CacheShape *shape)
{
    assert(shape->sliding_tables == 0); /* No family has both kinds of layer. */
    if (pool->page_size < state_piece_size(net)) {
        pool->page_size = backend->kv_page_size(state_piece_size(net));
    }
    shape->state_pages = state_page_count(net, pool->page_size);
    shape->input_pages = input_page_count(net, pool->page_size);
    shape->waiting_tokens = MAX_DECODE_TOKENS;
}
