#include "worker/engine/generation/mask.h"

#include <string.h>

/* A config may name an end token that the model lacks. */
static void set_allowed(Buffer *bits, TokenSet tokens, bool is_allowed)
{
    uint8_t *bytes = (uint8_t *)bits->data;

    for (size_t index = 0; index < tokens.count; index++) {
        size_t byte = tokens.ids[index] / 8;
        unsigned bit = 1U << tokens.ids[index] % 8;

        if (byte < bits->size) {
            bytes[byte] = (uint8_t)(is_allowed ? bytes[byte] | bit : bytes[byte] & ~bit);
        }
    }
}

/* The size is rounded up to whole words, because a matcher writes words. */
size_t mask_size(size_t vocab_size)
{
    return round_up(vocab_size, 32) / 8;
}

static Status allow_listed(const Mask *mask, Buffer *bits)
{
    TokenSet listed = mask->prompt->allowed_tokens;

    TRY(buffer_reserve(bits, mask_size(mask->shared->vocab_size)));
    bits->size = divide_up(mask->shared->vocab_size, 8);
    memset(bits->data, listed.count > 0 ? 0 : UINT8_MAX, bits->size);
    set_allowed(bits, listed, true);
    return success();
}

static void forbid_ending(const Mask *mask, Buffer *bits)
{
    set_allowed(bits, mask->prompt->stop.end_tokens, false);
    set_allowed(bits, mask->prompt->stop.stop_tokens, false);
}

static bool allows_any(const Mask *mask, const Buffer *bits)
{
    return sampling_mask_allows_any(text_of_buffer(bits), mask->shared->vocab_size);
}

/* `min_tokens` and `ignore_eos` forbid the end tokens, unless no other token is allowed. */
static Status build_guided(const Mask *mask, size_t length, Buffer *bits)
{
    const StopRules *stop = &mask->prompt->stop;
    const Buffer *allowed = &mask->shared->allowed;
    bool is_complete = false;

    TRY(mask->matcher->fill_mask(mask->matcher, (uint32_t *)bits->data, &is_complete));
    for (size_t index = 0; index < allowed->size; index++) {
        bits->data[index] = (char)(bits->data[index] & allowed->data[index]);
    }
    forbid_ending(mask, bits);

    bool must_end = !allows_any(mask, bits);
    if (is_complete && (must_end || length >= stop->min_tokens)) {
        set_allowed(bits, stop->end_tokens, must_end || !stop->ignores_end_tokens);
        set_allowed(bits, stop->stop_tokens, true);
    }

    if (must_end && !allows_any(mask, bits)) {
        return failure(STATUS_FAILED_PRECONDITION, "%s",
                       is_complete ? "the constraint is met, but the model has no end token; give "
                                     "'stop_token_ids'"
                                   : "no allowed token can go on with the constraint");
    }
    return success();
}

/* Without a constraint, this mask applies until the answer has `min_tokens`. */
static Status build_first(Mask *mask, Buffer *bits)
{
    const Constraint *constraint = mask->prompt->constraint;

    TRY(allow_listed(mask, bits));
    if (constraint != NULL) {
        TRY(constraint->start(constraint, &mask->matcher));
        return build_guided(mask, 0, bits);
    }
    if (mask->prompt->stop.min_tokens > 0) {
        forbid_ending(mask, bits);
    }
    return success();
}

static bool has_masks(const Prompt *prompt)
{
    return prompt->constraint != NULL || prompt->stop.min_tokens > 0 ||
           prompt->allowed_tokens.count > 0;
}

Status prompt_masks_create(const Prompt *prompt, size_t vocab_size, PromptMasks *masks)
{
    Mask mask = {.prompt = prompt, .shared = masks};

    *masks = (PromptMasks){.vocab_size = vocab_size};
    TRY(prompt->allowed_tokens.count > 0 ? allow_listed(&mask, &masks->allowed) : success());

    Status status = has_masks(prompt) ? build_first(&mask, &masks->first) : success();
    mask_free(&mask);
    return status;
}

void prompt_masks_free(PromptMasks *masks)
{
    buffer_free(&masks->first);
    buffer_free(&masks->allowed);
}

Mask mask_start(const Prompt *prompt, const PromptMasks *shared)
{
    return (Mask){text_of_buffer(&shared->first), prompt, shared};
}

void mask_free(Mask *mask)
{
    if (mask->matcher != NULL) {
        mask->matcher->destroy(mask->matcher);
        mask->matcher = NULL;
    }
    buffer_free(&mask->guided_bits);
}

static Status start_matcher(Mask *mask)
{
    const Constraint *constraint = mask->prompt->constraint;

    TRY(allow_listed(mask, &mask->guided_bits));
    mask->bits = text_of_buffer(&mask->guided_bits);
    return constraint->start(constraint, &mask->matcher);
}

Status mask_advance(Mask *mask, uint32_t token, size_t count, size_t length)
{
    if (mask->prompt->constraint == NULL) {
        if (length == mask->prompt->stop.min_tokens) {
            mask->bits = text_of_buffer(&mask->shared->allowed);
        }
        return success();
    }
    TRY(mask->matcher == NULL ? start_matcher(mask) : success());

    Matcher *matcher = mask->matcher;
    size_t rejected = mask->ahead - (count - 1);
    mask->ahead = 0;

    TRY(rejected > 0 ? matcher->undo(matcher, rejected) : success());
    TRY(matcher->accept(matcher, token));
    return build_guided(mask, length, &mask->guided_bits);
}

Status mask_look_ahead(Mask *mask, uint32_t token, size_t length, Buffer *bits, bool *can_go_on)
{
    Matcher *matcher = mask->matcher;

    if (matcher == NULL) {
        *can_go_on = length != mask->prompt->stop.min_tokens;
        return success();
    }

    TRY(bits->size == 0 ? allow_listed(mask, bits) : success());
    TRY(matcher->accept(matcher, token));

    /* A dead end is a failure only if the model really goes there. */
    *can_go_on = !failed(build_guided(mask, length, bits));
    mask->ahead += *can_go_on;
    return *can_go_on ? success() : matcher->undo(matcher, 1);
}

Status mask_find_forcing(const Mask *mask, Text bits, Forcing *forcing)
{
    const Vocabulary *vocabulary = mask->prompt->vocabulary;
    size_t longest = 0;

    *forcing = (Forcing){0};
    if (mask->matcher == NULL || vocabulary == NULL) {
        return success();
    }
    TRY(mask->matcher->measure_forced(mask->matcher, &forcing->size));

    for (size_t byte = 0; byte < bits.size && forcing->size > 0; byte++) {
        for (unsigned left = (uint8_t)bits.data[byte]; left != 0; left &= left - 1) {
            uint32_t token = (uint32_t)(8 * byte) + (uint32_t)__builtin_ctz(left);
            size_t size = vocabulary_spelling(vocabulary, token).size;

            forcing->token = size > longest ? token : forcing->token;
            longest = larger(longest, size);
        }
    }
    forcing->has_token = longest > 0 && longest <= forcing->size;
    return success();
}
