#include "scheduler/page_keys.h"

#include "common/sizes.h"

const Digest *key_before(const PagePool *pool, const Scope *scope, const uint32_t *pages,
                         size_t index)
{
    return index > 0 ? prefix_cache_key_of(&pool->cache, pages[index - 1]) : &scope->salt;
}

static bool starts_private_pages(const PagePool *pool, const Scope *scope, size_t index)
{
    static const Digest nobody;
    size_t start = index * pool->shape.page_tokens;

    return start <= scope->shared_tokens &&
           scope->shared_tokens < start + pool->shape.page_tokens &&
           !digests_equal(&scope->user, &nobody);
}

static size_t prompt_pages(const PagePool *pool, const Sequence *sequence)
{
    return sequence->tokens.prompt_count / pool->shape.page_tokens;
}

static bool make_key(const PagePool *pool, const Sequence *sequence, const Extension *extension,
                     const Digest *previous, size_t index, Digest *key)
{
    const Scope *scope = &extension->scope;
    size_t size = pool->shape.page_tokens;
    bool activates = extension->adapter != NULL && scope->activation / size == index;
    uint32_t tokens[MAX_PAGE_TOKENS];

    for (size_t offset = 0; offset < size; offset++) {
        size_t at = index * size + offset;

        tokens[offset] = extension->tokens == NULL || at < extension->position
                             ? tokens_at(&sequence->tokens, at)
                             : extension->tokens[at - extension->position];
    }

    PageContent content = {
        .previous = previous,
        .tokens = tokens,
        .token_count = size,
        .adapter = activates ? &extension->adapter->content.digest : NULL,
        .activation = scope->activation,
        .user = starts_private_pages(pool, scope, index) ? &scope->user : NULL,
    };
    return prefix_cache_make_key(&pool->cache, &content, key);
}

bool key_of_page(const PagePool *pool, const Sequence *sequence, const Extension *extension,
                 const Digest *previous, size_t index, Digest *key)
{
    Buffer *known = index < prompt_pages(pool, sequence) ? extension->page_keys : NULL;

    if (known != NULL && index < known->size / sizeof *key) {
        *key = ((const Digest *)known->data)[index];
        return true;
    }
    return make_key(pool, sequence, extension, previous, index, key) &&
           (known == NULL || !failed(buffer_append(known, key, sizeof *key)));
}

size_t cacheable_pages(const PagePool *pool, const Extension *extension)
{
    return (extension->position + extension->count - extension->output_count) /
           pool->shape.page_tokens;
}

bool sequence_find_uncached(const PagePool *pool, const Sequence *sequence,
                            const Extension *extension, size_t *index, Digest *key)
{
    size_t end = smaller(cacheable_pages(pool, extension), prompt_pages(pool, sequence));

    for (; *index < end; ++*index) {
        const Digest *keys = (const Digest *)extension->page_keys->data;
        const Digest *previous = *index > 0 ? &keys[*index - 1] : &extension->scope.salt;

        if (!key_of_page(pool, sequence, extension, previous, *index, key)) {
            return false;
        }
        if (!prefix_cache_find(&pool->cache, key, &(uint32_t){0})) {
            return true;
        }
    }
    return false;
}

bool key_of_own_page(const PagePool *pool, const Sequence *sequence, size_t index, Digest *key)
{
    Extension as_it_is = {sequence->adapter, .scope = sequence->scope};
    const Digest *previous = key_before(pool, &sequence->scope, sequence->pages.items, index);

    return make_key(pool, sequence, &as_it_is, previous, index, key);
}

bool sequence_next_key(const PagePool *pool, const Sequence *sequence, Digest *key)
{
    size_t index = sequence->length / pool->shape.page_tokens;

    return index < tokens_count(&sequence->tokens) / pool->shape.page_tokens &&
           key_of_own_page(pool, sequence, index, key);
}
