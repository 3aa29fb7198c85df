#include "worker/engine/generation/shared_prompt.h"

static size_t page_keys_size(const EngineInfo *info, const Prompt *prompt)
{
    return info->has_prefix_cache ? prompt->token_count / PAGE_TOKENS * sizeof(Digest) : 0;
}

/* The prompts of an HTTP request all point to one list of biases, which is sorted and kept once. */
static bool repeats_biases(const Prompt *prompt, const Prompt *previous)
{
    return previous != NULL && previous->penalties.biases == prompt->penalties.biases &&
           previous->penalties.bias_count == prompt->penalties.bias_count;
}

static Status take_biases(SharedPrompt *shared, const SharedPrompt *previous, size_t vocab_size)
{
    const Penalties *penalties = &shared->prompt->penalties;

    if (previous != NULL && repeats_biases(shared->prompt, previous->prompt)) {
        shared->biases = previous->biases;
        return success();
    }

    shared->biases = &shared->sorted_biases;
    return penalties->bias_count > 0
               ? penalties_sort_biases(penalties, vocab_size, &shared->sorted_biases)
               : success();
}

/* Neither the first token of an answer nor its last is drafted, so it needs more than two. */
static bool may_draft(const EngineInfo *info, const Prompt *prompt)
{
    size_t most = prompt->stop.max_tokens;

    return info->speculates && prompt_generates(prompt) && (most == 0 || most > 2);
}

Status shared_prompt_create(const EngineInfo *info, const Prompt *prompt,
                            const SharedPrompt *previous, SharedPrompt *shared)
{
    size_t vocab_size = info->limits.vocab_size;

    *shared = (SharedPrompt){.prompt = prompt};
    TRY(buffer_reserve(&shared->page_keys, page_keys_size(info, prompt)));
    TRY(prompt_masks_create(prompt, vocab_size, &shared->masks));
    TRY(take_biases(shared, previous, vocab_size));
    if (may_draft(info, prompt)) {
        TRY(history_index_prompt(prompt->tokens, prompt->token_count, &shared->index));
    }
    return adjustments_start(&shared->adjustments, &prompt->penalties, prompt->tokens,
                             prompt->token_count, vocab_size);
}

void shared_prompt_free(SharedPrompt *shared)
{
    buffer_free(&shared->page_keys);
    prompt_masks_free(&shared->masks);
    adjustments_free(&shared->adjustments);
    buffer_free(&shared->sorted_biases);
    ngram_index_free(&shared->index);
}
