#include "worker/engine/kv_pool.h"

#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"
#include "worker/engine/kv_layout.h"
#include "worker/engine/state.h"

Status kv_pool_choose_type(const char *name, const Backend *backend, DType weights, KvPool *kv)
{
    if (name == NULL || strcmp(name, "auto") == 0) {
        /* f16 has more digits than bf16, which helps only if the activations have them too. */
        kv->dtype = weights == DTYPE_BF16 && !backend->narrows_activations ? DTYPE_F16 : weights;
        return success();
    }

    kv->is_fp8 = strcmp(name, "fp8") == 0;
    if (dtype_from_name(kv->is_fp8 ? "f16" : name, &kv->dtype)) {
        return success();
    }
    return failure(STATUS_INVALID_ARGUMENT, "unknown KV type '%s'; use auto, f32, f16, bf16 or fp8",
                   name);
}

/* Leaves memory for adapters and scratch space, and on the host for requests too. */
static size_t default_page_count(const EngineInfo *info, size_t affordable)
{
    size_t wanted =
        DEFAULT_KV_TOKENS / PAGE_TOKENS + DEFAULT_STATES * pages_of_a_state(&info->cache_shape);
    size_t count = info->model.backend->has_own_memory
                       ? smaller(MAX_KV_TOKENS / PAGE_TOKENS, affordable / 4 * 3)
                       : smaller(wanted, affordable / 2);

    return larger(count, 1);
}

/* A sequence's first long row holds its own state, a second one and a checkpoint. */
static Status check_room_for_states(const EngineInfo *info)
{
    const CacheShape *shape = &info->cache_shape;
    size_t least = pages_of_a_state(shape) + 2 * shape->state_pages + 1;

    if (info->total_pages < least) {
        return failure(STATUS_RESOURCE_EXHAUSTED,
                       "a KV pool of %zu tokens cannot hold one sequence's recurrent states; "
                       "--kv-tokens must be at least %zu",
                       info->total_pages * PAGE_TOKENS, least * PAGE_TOKENS);
    }
    return success();
}

static Status allocate_pages(EngineInfo *info, size_t tokens)
{
    Backend *backend = info->model.backend;
    KvPool *kv = &info->kv;
    size_t tables = 1 + info->cache_shape.sliding_tables;
    size_t free_size = 0;

    TRY(backend->free_memory(backend, &free_size));
    size_t affordable = free_size / (tables * kv->page_size);

    info->total_pages =
        tokens > 0 ? divide_up(tokens, PAGE_TOKENS) : default_page_count(info, affordable);
    if (info->total_pages > affordable) {
        return failure(STATUS_RESOURCE_EXHAUSTED,
                       "a KV pool of %zu tokens does not fit the free memory, which holds %zu; "
                       "lower --kv-tokens",
                       info->total_pages * PAGE_TOKENS, affordable * PAGE_TOKENS);
    }
    TRY(check_room_for_states(info));

    kv->page_count = info->total_pages * tables;
    return status_within("the KV pool",
                         backend->allocate(backend, kv->page_count * kv->page_size, &kv->memory));
}

static void set_limits(EngineInfo *info, const PagePool *pool, size_t chunk)
{
    PassLimits *limits = &info->limits;

    info->longest_sequence = sequence_longest(pool, chunk);
    limits->context = smaller(limits->context, info->longest_sequence);
    limits->table_count = page_pool_tables(pool);

    /* A sliding table lists each row's window, and the pages of the row's own tokens. */
    size_t whole = limits->rows * divide_up(limits->context, PAGE_TOKENS);
    size_t windows = limits->rows * window_span(pool, 0) + divide_up(limits->tokens, PAGE_TOKENS);
    limits->pages = whole + pool->shape.sliding_tables * smaller(whole, windows);

    /* A row lists its waiting inputs, the state that it starts from, and those that it saves. */
    limits->pages += limits->rows * (pages_of_a_state(&pool->shape) +
                                     (1 + MAX_ROW_CHECKPOINTS) * pool->shape.state_pages);
}

Status kv_pool_create(Engine *engine, const EngineOptions *options)
{
    EngineInfo *info = &engine->info;
    const ModelTable *table = &info->model.table;
    PagePool *pool = &engine->resources.pages;

    info->kv_layers = calloc(table->cache_count, sizeof *info->kv_layers);
    if (info->kv_layers == NULL) {
        return out_of_memory("the KV pool");
    }

    CacheShape *shape = &info->cache_shape;
    *shape = kv_layout(info->model.backend, table, info->max_context, &info->kv, info->kv_layers);
    if (info->limits.delta_net.layer_count > 0) {
        kv_layout_add_states(info->model.backend, &info->limits.delta_net, &info->kv, shape);
    }

    TRY(allocate_pages(info, options->kv_tokens));
    TRY(page_pool_create(info->kv.page_count, *shape, options->page_hash, pool));
    set_limits(info, pool, engine->batcher.limits.prompt_tokens);
    return success();
}
