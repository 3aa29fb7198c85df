#include "worker/forward/logits.h"

#include <math.h>

#include "common/dtype.h"
#include "common/sizes.h"

#define SMALLEST_PAGE_SIZE (4 * KIBIBYTE)

enum {
    SCAN_WIDTH = 32 /* So many logits are compared at once with the lowest that is kept. */
};

Status logits_check_top_count(size_t count, size_t vocab_size)
{
    size_t most = smaller(MAX_TOP_LOGITS, vocab_size);

    if (count < 1 || count > most) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "'top_logit_count' is %zu, but must be from 1 to %zu", count, most);
    }
    return success();
}

/* Returns a number that is larger for a higher logit, and among equal logits for a lower token. */
static uint64_t key_of(const float *logits, size_t token)
{
    const uint32_t sign = 0x80000000;
    uint32_t bits = bits_of_float(logits[token]);
    uint32_t order = bits >= sign ? sign - (bits - sign) : sign + bits;

    return (uint64_t)order << 32 | (uint32_t)~token;
}

static uint32_t token_of(uint64_t key)
{
    return (uint32_t)~key;
}

/* Puts `key` at or below `place`, in a binary heap whose root is the smallest key. */
static void sift_down(uint64_t *heap, size_t size, size_t place, uint64_t key)
{
    for (size_t child = 2 * place + 1; child < size; place = child, child = 2 * place + 1) {
        child += heap[smaller(child + 1, size - 1)] < heap[child];
        if (heap[child] > key) {
            break;
        }
        heap[place] = heap[child];
    }
    heap[place] = key;
}

/* This loop has no early exit, so that the compiler vectorises it. */
static bool any_exceeds(const float *logits, size_t count, float bound)
{
    int found = 0;

    for (size_t index = 0; index < count; index++) {
        found |= logits[index] > bound;
    }
    return found != 0;
}

/* Writes the `count` tokens with the highest logits, from the highest down. */
static void select_top(const float *logits, size_t vocab_size, size_t count, uint32_t *tokens)
{
    uint64_t heap[MAX_TOP_LOGITS] = {0};

    for (size_t place = count; place-- > 0;) {
        sift_down(heap, count, place, key_of(logits, place));
    }

    float lowest = logits[token_of(heap[0])];
    for (size_t first = count; first < vocab_size; first += SCAN_WIDTH) {
        size_t end = smaller(first + SCAN_WIDTH, vocab_size);

        if (!any_exceeds(logits + first, end - first, lowest)) {
            continue;
        }
        for (size_t token = first; token < end; token++) {
            if (logits[token] > lowest) {
                sift_down(heap, count, 0, key_of(logits, token));
                lowest = logits[token_of(heap[0])];
            }
        }
    }

    for (size_t size = count; size-- > 0;) {
        tokens[size] = token_of(heap[0]);
        sift_down(heap, size, 0, heap[size]);
    }
}

static void touch_pages(void *memory, size_t size)
{
    for (size_t offset = 0; memory != NULL && offset < size; offset += SMALLEST_PAGE_SIZE) {
        ((char *)memory)[offset] = 0;
    }
}

void logits_touch(const LogitsTarget *target, size_t outputs, size_t vocab_size)
{
    touch_pages(target->f32, outputs * vocab_size * sizeof *target->f32);
    touch_pages(target->bf16, outputs * vocab_size * sizeof *target->bf16);
}

void logits_write(const LogitsTarget *target, const float *logits, size_t outputs,
                  size_t vocab_size)
{
    size_t count = target->top_count;

    if (target->f32 != NULL) {
        memcpy(target->f32, logits, outputs * vocab_size * sizeof *logits);
    }
    if (target->bf16 != NULL) {
        dtype_convert(DTYPE_BF16, target->bf16, DTYPE_F32, logits, outputs * vocab_size);
    }
    for (size_t first = 0; first < outputs * count; first += count, logits += vocab_size) {
        select_top(logits, vocab_size, count, target->top_tokens + first);
        for (size_t place = first; place < first + count; place++) {
            target->top_logits[place] = logits[target->top_tokens[place]];
        }
    }
}

void logits_blank(const LogitsTarget *target, size_t outputs, size_t vocab_size)
{
    uint16_t bf16_nan = 0;

    dtype_store(DTYPE_BF16, &bf16_nan, 0, NAN);
    for (size_t index = 0; target->f32 != NULL && index < outputs * vocab_size; index++) {
        target->f32[index] = NAN;
    }
    for (size_t index = 0; target->bf16 != NULL && index < outputs * vocab_size; index++) {
        target->bf16[index] = bf16_nan;
    }
    for (size_t index = 0; index < outputs * target->top_count; index++) {
        target->top_tokens[index] = 0;
        target->top_logits[index] = NAN;
    }
}
