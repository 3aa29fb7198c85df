#include "tests/harness/failing.h"

#include <errno.h>
#include <jansson.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/types.h>

static atomic_long countdown;

static bool is_due(int error)
{
    if (atomic_fetch_sub(&countdown, 1) != 1) {
        return false;
    }
    errno = error;
    return true;
}

/* This constructor runs before the one that wraps Jansson's allocator in a guard. */
__attribute__((constructor(101))) static void give_jansson_our_malloc(void)
{
    json_set_alloc_funcs(malloc, free);
}

void fail_call(size_t number)
{
    atomic_store(&countdown, (long)number);
}

bool stop_failing(void)
{
    return atomic_exchange(&countdown, 0) <= 0;
}

#define WRAP(Result, name, parameters, arguments, error, failure)   \
    Result __real_##name parameters;                                \
    Result __wrap_##name parameters;                                \
    Result __wrap_##name parameters                                 \
    {                                                               \
        return is_due(error) ? (failure) : __real_##name arguments; \
    }

/* clang-format off */
WRAP(void *, malloc, (size_t size), (size), ENOMEM, NULL)
WRAP(void *, calloc, (size_t count, size_t size), (count, size), ENOMEM, NULL)
WRAP(void *, realloc, (void *old, size_t size), (old, size), ENOMEM, NULL)
WRAP(void *, reallocarray, (void *old, size_t count, size_t size), (old, count, size), ENOMEM, NULL)
WRAP(char *, strdup, (const char *string), (string), ENOMEM, NULL)
WRAP(int, posix_memalign, (void **result, size_t alignment, size_t size), (result, alignment, size),
     ENOMEM, ENOMEM)
WRAP(void *, tsearch, (const void *key, void **root, comparison_fn_t order), (key, root, order),
     ENOMEM, NULL)
WRAP(int, open64, (const char *path, int flags), (path, flags), EMFILE, -1)
WRAP(ssize_t, pread64, (int file, void *data, size_t size, off_t offset), (file, data, size, offset),
     EIO, -1)
/* clang-format on */
