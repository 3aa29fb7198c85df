/* The resources that the scheduler's tests draw on. Adapters have sizes, and no real weights. */
#pragma once

#include "scheduler/sequence.h"
#include "tests/harness/suite.h"

enum {
    PAGES = 12,
    TOKENS_PER_PAGE = 4,
};

extern Resources resources;
extern size_t live_bytes;      /* The sizes of all the weights that exist. */
extern size_t pool_pages;      /* PAGES, unless a test sets it before open_resources. */
extern CacheShape cache_shape; /* It has no sliding tables, unless a test gives it some. */

void open_resources(bool has_cache, size_t adapter_budget);

/* Fails unless everything has been given back. */
void close_resources(void);

/* The digest follows from the handle. */
AdapterContent make_content(uint64_t handle, size_t size);

/* Binds an adapter that has a path, so that it can be evicted and swapped in. */
Status bind_adapter(Binding binding, uint64_t handle, size_t size);

AdapterVersion *version_of(const char *name);

/* Ends the oldest read that was started. False if there is none. */
bool finish_a_read(Status status);
