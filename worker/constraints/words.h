/* A sorted list of strings, such as an enum's values, which can be searched as a text grows. */
#pragma once

#include "common/buffer.h"

typedef struct {
    const Text *items; /* The items are sorted by text_compare. */
    size_t count;
} Words;

/* The words from index `first` up to `end`, which all start with the text read so far. */
typedef struct {
    uint32_t first;
    uint32_t end;
} WordSpan;

/* Compares by bytes, which for UTF-8 is the order of the code points. */
int text_compare(Text first, Text second);

/* A comparison for qsort and bsearch, on any struct whose first member is a Text. */
int compare_leading_texts(const void *first, const void *second);

/* Sorts the items in place, and leaves out repeats. */
Words words_sort(Text *items, size_t count);

bool words_have(Words words, Text text);

/*
 * Narrows a span, whose words share their first `offset` bytes, to the words that continue with
 * something from `low` to `high`. In {"cab", "car", "cat"}, offset 2 and "r" to "t" leave two
 * words.
 */
WordSpan words_narrow(Words words, WordSpan span, size_t offset, Text low, Text high);
