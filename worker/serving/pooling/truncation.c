#include "worker/serving/pooling/truncation.h"

#include <string.h>

#include "common/sizes.h"
#include "worker/engine/generation/prompt.h"

void surround_free(Surround *surround)
{
    id_list_free(&surround->before);
    id_list_free(&surround->after);
}

static size_t common_prefix(const IdList *first, const IdList *second)
{
    size_t most = smaller(first->count, second->count);
    size_t count = 0;

    while (count < most && first->items[count] == second->items[count]) {
        count++;
    }
    return count;
}

/* The suffix does not reach into the first `skipped` tokens of `first`. */
static size_t common_suffix(const IdList *first, size_t skipped, const IdList *second)
{
    size_t most = smaller(first->count - skipped, second->count);
    size_t count = 0;

    while (count < most &&
           first->items[first->count - 1 - count] == second->items[second->count - 1 - count]) {
        count++;
    }
    return count;
}

static Status take_common_ends(const IdList *first, const IdList *second, Surround *surround)
{
    size_t before = common_prefix(first, second);
    size_t after = common_suffix(first, before, second);

    TRY(id_list_extend(&surround->before, first->items, before));
    return after > 0 ? id_list_extend(&surround->after, first->items + first->count - after, after)
                     : success();
}

Status surround_find(ContentEncoder *encode, const void *context, TokenLimits limits,
                     Surround *surround)
{
    IdList first = {0};
    IdList second = {0};
    Status status = encode(context, text_of("a"), limits, &first);

    if (!failed(status)) {
        status = encode(context, text_of("b"), limits, &second);
    }
    if (!failed(status)) {
        status = take_common_ends(&first, &second, surround);
    }
    id_list_free(&first);
    id_list_free(&second);
    return status;
}

Status truncate_content(const Surround *surround, Truncation truncation, IdList *tokens)
{
    /* A token that joins the content to its surround, such as ".\n", counts as content. */
    size_t start = common_prefix(tokens, &surround->before);
    size_t content = tokens->count - start - common_suffix(tokens, start, &surround->after);
    size_t fixed = start + surround->after.count;

    if (tokens->count <= truncation.most_tokens && content <= truncation.most_content) {
        return success();
    }
    if (fixed >= truncation.most_tokens) {
        return prompt_too_long(STATUS_OUT_OF_RANGE,
                               "it cannot be cut to %zu tokens, because the query, the prompt and "
                               "the special tokens around it take %zu",
                               truncation.most_tokens, fixed);
    }

    size_t kept =
        smaller(content, smaller(truncation.most_content, truncation.most_tokens - fixed));
    if (truncation.cuts_left) {
        memmove(tokens->items + start, tokens->items + start + content - kept,
                kept * sizeof *tokens->items);
    }
    tokens->count = start + kept;
    return id_list_extend(tokens, surround->after.items, surround->after.count);
}
