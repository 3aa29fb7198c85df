#include "worker/engine/mask.h"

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

/* There is room for whole words, which is what a guide writes. */
static Status allow_listed(const Mask *mask, Buffer *bits)
{
    TokenSet listed = mask->prompt->allowed_tokens;

    bits->size = 0;
    TRY(buffer_reserve(bits, round_up(mask->vocab_size, 32) / 8));
    bits->size = divide_up(mask->vocab_size, 8);
    memset(bits->data, listed.count > 0 ? 0 : UINT8_MAX, bits->size);
    set_allowed(bits, listed, true);
    return success();
}

static void forbid_ending(const Mask *mask, Buffer *bits)
{
    set_allowed(bits, mask->prompt->stop.end_tokens, false);
    set_allowed(bits, mask->prompt->stop.stop_tokens, false);
}

/* Without a guide the mask changes only once, when the answer has reached its least length. */
static Status build_plain(Mask *mask, size_t length)
{
    bool is_too_short = length < mask->prompt->stop.min_tokens;

    if (!is_too_short && mask->prompt->allowed_tokens.count == 0) {
        mask->bits.size = 0;
        return success();
    }

    TRY(allow_listed(mask, &mask->bits));
    if (is_too_short) {
        forbid_ending(mask, &mask->bits);
    }
    return success();
}

static bool allows_any(const Mask *mask, const Buffer *bits)
{
    return sampling_mask_allows_any(text_of_buffer(bits), mask->vocab_size);
}

/* `min_tokens` and `ignore_eos` put the end off, for as long as anything else can come. */
static Status build_guided(const Mask *mask, size_t length, Buffer *bits)
{
    const StopRules *stop = &mask->prompt->stop;
    bool is_complete = false;

    TRY(mask->guide->fill_mask(mask->guide, (uint32_t *)bits->data, &is_complete));
    for (size_t index = 0; index < mask->allowed.size; index++) {
        bits->data[index] = (char)(bits->data[index] & mask->allowed.data[index]);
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

Status mask_start(Mask *mask, const Prompt *prompt, size_t vocab_size)
{
    *mask = (Mask){.prompt = prompt, .vocab_size = vocab_size};
    if (prompt->constraint == NULL) {
        return build_plain(mask, 0);
    }

    TRY(prompt->constraint->start(prompt->constraint, &mask->guide));
    TRY(allow_listed(mask, &mask->bits));
    TRY(prompt->allowed_tokens.count > 0 ? allow_listed(mask, &mask->allowed) : success());
    return build_guided(mask, 0, &mask->bits);
}

void mask_free(Mask *mask)
{
    if (mask->guide != NULL) {
        mask->guide->destroy(mask->guide);
    }
    buffer_free(&mask->bits);
    buffer_free(&mask->allowed);
}

Status mask_advance(Mask *mask, uint32_t token, size_t count, size_t length)
{
    Guide *guide = mask->guide;

    if (guide == NULL) {
        return length == mask->prompt->stop.min_tokens ? build_plain(mask, length) : success();
    }

    size_t rejected = mask->ahead - (count - 1);
    mask->ahead = 0;

    TRY(rejected > 0 ? guide->undo(guide, rejected) : success());
    TRY(guide->accept(guide, token));
    return build_guided(mask, length, &mask->bits);
}

Status mask_look_ahead(Mask *mask, uint32_t token, size_t length, Buffer *bits, bool *can_go_on)
{
    Guide *guide = mask->guide;

    if (guide == NULL) {
        *can_go_on = length != mask->prompt->stop.min_tokens;
        return success();
    }

    TRY(bits->size == 0 ? allow_listed(mask, bits) : success());
    TRY(guide->accept(guide, token));

    /* A dead end is a failure only if the model really goes there. */
    *can_go_on = !failed(build_guided(mask, length, bits));
    mask->ahead += *can_go_on;
    return *can_go_on ? success() : guide->undo(guide, 1);
}

Status mask_find_forcing(const Mask *mask, Text bits, Forcing *forcing)
{
    const Vocabulary *vocabulary = mask->prompt->vocabulary;
    size_t longest = 0;

    *forcing = (Forcing){0};
    if (mask->guide == NULL || vocabulary == NULL) {
        return success();
    }
    TRY(mask->guide->measure_forced(mask->guide, &forcing->size));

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
