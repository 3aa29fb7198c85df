/* A sorted list of strings, such as an enum's values, which can be searched as a text grows. */
#pragma once

#include "common/buffer.h"

typedef struct {
    const Text *items; /* They are in the order of text_compare. */
    size_t count;
} Words;

/* The words from `first` up to `end`, which all start with the text so far. */
typedef struct {
    uint32_t first;
    uint32_t end;
} WordSpan;

/* Compares by bytes, which for UTF-8 is the order of the code points. */
int text_compare(Text first, Text second);

/* For qsort, on any struct that starts with a Text. */
int compare_leading_texts(const void *first, const void *second);

/* Sorts the items in place, and leaves out repeats. */
Words words_sort(Text *items, size_t count);

bool words_have(Words words, Text text);

/* The words of the span whose bytes from `offset` on start with something from `low` to `high`. */
WordSpan words_narrow(Words words, WordSpan span, size_t offset, Text low, Text high);
