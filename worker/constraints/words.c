#include "worker/constraints/words.h"

#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"

int text_compare(Text first, Text second)
{
    size_t size = smaller(first.size, second.size);
    int order = size > 0 ? memcmp(first.data, second.data, size) : 0;

    return order != 0 ? order : (first.size > second.size) - (first.size < second.size);
}

int compare_leading_texts(const void *first, const void *second)
{
    return text_compare(*(const Text *)first, *(const Text *)second);
}

Words words_sort(Text *items, size_t count)
{
    size_t kept = 0;

    if (count > 1) {
        qsort(items, count, sizeof *items, compare_leading_texts);
    }
    for (size_t index = 0; index < count; index++) {
        if (kept == 0 || !text_equals(items[kept - 1], items[index])) {
            items[kept++] = items[index];
        }
    }
    return (Words){items, kept};
}

bool words_have(Words words, Text text)
{
    return words.count > 0 &&
           bsearch(&text, words.items, words.count, sizeof text, compare_leading_texts) != NULL;
}

/* The bound is a few bytes, for which a loop is quicker than memcmp. */
static int compare_start(Text word, size_t offset, Text bound)
{
    for (size_t index = 0; index < bound.size; index++) {
        if (offset + index == word.size) {
            return -1;
        }
        if (word.data[offset + index] != bound.data[index]) {
            return (uint8_t)word.data[offset + index] - (uint8_t)bound.data[index];
        }
    }
    return 0;
}

/* Finds the first word of the span for which compare_start returns at least `order`. */
static uint32_t search(Words words, WordSpan span, size_t offset, Text bound, int order)
{
    while (span.first < span.end) {
        uint32_t middle = (span.first + span.end) / 2;

        if (compare_start(words.items[middle], offset, bound) < order) {
            span.first = middle + 1;
        } else {
            span.end = middle;
        }
    }
    return span.first;
}

WordSpan words_narrow(Words words, WordSpan span, size_t offset, Text low, Text high)
{
    span.first = search(words, span, offset, low, 0);
    span.end = search(words, span, offset, high, 1);
    return span;
}
