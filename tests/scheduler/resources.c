#include "tests/scheduler/resources.h"

#include "common/hash.h"

typedef struct {
    AdapterWeights base;
    size_t size;
} Weights;

Resources resources;
size_t live_bytes;
size_t pool_pages = PAGES;
CacheShape cache_shape = {TOKENS_PER_PAGE};

static STAILQ_HEAD(, AdapterVersion) reads = STAILQ_HEAD_INITIALIZER(reads);

static void start_reading(void *context, AdapterVersion *version)
{
    (void)context;
    adapter_retain(version);
    STAILQ_INSERT_TAIL(&reads, version, read_link);
}

bool finish_a_read(Status status)
{
    AdapterVersion *version = STAILQ_FIRST(&reads);
    if (version == NULL) {
        return false;
    }

    AdapterContent content = make_content(handle_of(version), version->content.size_bytes);
    STAILQ_REMOVE_HEAD(&reads, read_link);
    adapter_finish_reading(&resources.adapters.memory, version, status, &content);
    adapter_release(&resources.adapters, version);
    return true;
}

void open_resources(bool has_cache, size_t adapter_budget)
{
    EXPECT_OK(
        page_pool_create(pool_pages, cache_shape, has_cache ? hash_once : NULL, &resources.pages));
    adapter_registry_init(&resources.adapters);
    resources.adapters.memory.budget = adapter_budget;
    resources.adapters.memory.start_reading = start_reading;
}

void close_resources(void)
{
    const Residency *memory = &resources.adapters.memory;

    while (finish_a_read(success())) {
    }
    adapter_registry_clear(&resources.adapters);
    ck_assert_uint_eq(live_bytes + memory->used + memory->pinned + memory->idle_size, 0);
    ck_assert_ptr_null(resources.adapters.by_handle);
    ck_assert_uint_eq(page_pool_available(&resources.pages), pool_pages);
    ck_assert_uint_eq(resources.pages.state_pages, 0);
    page_pool_destroy(&resources.pages);
}

static void destroy_weights(AdapterWeights *weights)
{
    live_bytes -= ((Weights *)weights)->size;
}

AdapterContent make_content(uint64_t handle, size_t size)
{
    Weights *weights = test_allocate(1, sizeof *weights);

    *weights = (Weights){{destroy_weights}, size};
    live_bytes += size;
    return (AdapterContent){
        handle, {{(uint8_t)handle}}, .size_bytes = size, .weights = &weights->base};
}

Status bind_adapter(Binding binding, uint64_t handle, size_t size)
{
    AdapterContent content = make_content(handle, size);
    AdapterVersion *bound = NULL;

    binding.origin.path = binding.name;
    return adapter_registry_bind(&resources.adapters, &binding, &content, &bound);
}

AdapterVersion *version_of(const char *name)
{
    AdapterVersion *version = NULL;

    EXPECT_OK(adapter_registry_find_name(&resources.adapters, name, &version));
    return version;
}
