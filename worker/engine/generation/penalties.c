#include "worker/engine/generation/penalties.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"

#define MAX_BIAS 100.0F

static Status check_size(const char *name, float value, float most)
{
    if (isnan(value) || fabsf(value) > most) {
        return failure(STATUS_INVALID_ARGUMENT, "%s is %g, but must be from %g to %g", name, value,
                       -most, most);
    }
    return success();
}

Status penalties_check(const Penalties *penalties, size_t vocab_size)
{
    TRY(check_size("presence_penalty", penalties->presence, 2));
    TRY(check_size("frequency_penalty", penalties->frequency, 2));
    if (!isfinite(penalties->repetition) || penalties->repetition < 0) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "repetition_penalty is %g, but must be finite and positive",
                       penalties->repetition);
    }

    for (size_t index = 0; index < penalties->bias_count; index++) {
        if (!(fabsf(penalties->biases[index].bias) <= MAX_BIAS)) {
            return check_size("a logit_bias", penalties->biases[index].bias, MAX_BIAS);
        }
        if (penalties->biases[index].token >= vocab_size) {
            return failure(STATUS_INVALID_ARGUMENT,
                           "logit_bias has token %u, which is outside the vocabulary of %zu",
                           penalties->biases[index].token, vocab_size);
        }
    }
    return success();
}

Status penalties_sort_biases(const Penalties *penalties, size_t vocab_size, Buffer *sorted)
{
    float *by_token = calloc(vocab_size, sizeof *by_token);
    if (by_token == NULL) {
        return out_of_memory("the biases");
    }

    for (size_t index = 0; index < penalties->bias_count; index++) {
        by_token[penalties->biases[index].token] = penalties->biases[index].bias;
    }

    Status status = success();
    for (uint32_t token = 0; token < vocab_size && !failed(status); token++) {
        if (by_token[token] != 0) {
            status = buffer_append(sorted, &(TokenBias){token, by_token[token]}, sizeof(TokenBias));
        }
    }
    free(by_token);
    return status;
}

static LogitAdjustment *adjustment_at(const Adjustments *adjustments, size_t index)
{
    return (LogitAdjustment *)adjustments->list.data + index;
}

static size_t find_place(const Adjustments *adjustments, uint32_t token)
{
    size_t low = 0;

    for (size_t high = adjustments->counts.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (adjustment_at(adjustments, middle)->token < token) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low;
}

/* Finds the token's adjustment, or adds one that does nothing. */
static Status find_adjustment(Adjustments *adjustments, uint32_t token, size_t *found)
{
    size_t place = *found = find_place(adjustments, token);
    size_t later = adjustments->counts.count - place;

    if (later > 0 && adjustment_at(adjustments, place)->token == token) {
        return success();
    }
    TRY(buffer_reserve(&adjustments->list, sizeof(LogitAdjustment)));
    TRY(id_list_push(&adjustments->counts, 0));
    adjustments->list.size += sizeof(LogitAdjustment);

    uint32_t *count = &adjustments->counts.items[place];
    memmove(count + 1, count, later * sizeof *count);
    memmove(adjustment_at(adjustments, place + 1), adjustment_at(adjustments, place),
            later * sizeof(LogitAdjustment));
    *count = 0;
    *adjustment_at(adjustments, place) = (LogitAdjustment){token, .factor = 1};
    return success();
}

static float repetition_factor(const Penalties *penalties)
{
    return penalties->repetition != 0 ? penalties->repetition : 1;
}

static Status add_seen(Adjustments *adjustments, const bool *is_seen, size_t vocab_size,
                       float factor)
{
    for (uint32_t token = 0; token < vocab_size; token++) {
        if (is_seen[token]) {
            LogitAdjustment adjustment = {token, .factor = factor};

            TRY(buffer_append(&adjustments->list, &adjustment, sizeof adjustment));
            TRY(id_list_push(&adjustments->counts, 0));
        }
    }
    return success();
}

Status adjustments_start(Adjustments *adjustments, const Penalties *penalties,
                         const uint32_t *prompt, size_t count, size_t vocab_size)
{
    if (repetition_factor(penalties) == 1) {
        return success();
    }

    bool *is_seen = calloc(vocab_size, sizeof *is_seen);
    if (is_seen == NULL) {
        return out_of_memory("the penalties");
    }
    for (size_t index = 0; index < count; index++) {
        is_seen[prompt[index]] = true;
    }

    Status status = add_seen(adjustments, is_seen, vocab_size, penalties->repetition);
    free(is_seen);
    return status;
}

size_t adjustments_size(const Penalties *penalties, size_t count, size_t vocab_size)
{
    size_t listed = repetition_factor(penalties) != 1 ? smaller(count, vocab_size) : 0;

    /* A list doubles as it grows. */
    return 2 * listed * (sizeof(LogitAdjustment) + sizeof(uint32_t));
}

Status adjustments_copy(const Adjustments *adjustments, Adjustments *copy)
{
    TRY(buffer_append(&copy->list, adjustments->list.data, adjustments->list.size));
    return id_list_extend(&copy->counts, adjustments->counts.items, adjustments->counts.count);
}

bool penalties_follow_answer(const Penalties *penalties)
{
    return penalties->presence != 0 || penalties->frequency != 0 ||
           repetition_factor(penalties) != 1;
}

static LogitAdjustment adjustment_after(const Penalties *penalties, uint32_t token, size_t count)
{
    return (LogitAdjustment){token, .factor = repetition_factor(penalties),
                             .penalty = penalties->presence + (float)count * penalties->frequency};
}

Status adjustments_add_generated(Adjustments *adjustments, const Penalties *penalties,
                                 uint32_t token)
{
    size_t place = 0;

    TRY(find_adjustment(adjustments, token, &place));
    *adjustment_at(adjustments, place) =
        adjustment_after(penalties, token, ++adjustments->counts.items[place]);
    return success();
}

LogitAdjustment adjustments_foresee(const Adjustments *adjustments, const Penalties *penalties,
                                    uint32_t token, size_t times)
{
    size_t place = find_place(adjustments, token);
    bool is_listed =
        place < adjustments->counts.count && adjustment_at(adjustments, place)->token == token;

    return adjustment_after(penalties, token,
                            times + (is_listed ? adjustments->counts.items[place] : 0));
}

void adjustments_free(Adjustments *adjustments)
{
    buffer_free(&adjustments->list);
    id_list_free(&adjustments->counts);
}
