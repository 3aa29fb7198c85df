/* A prompt and its answer so far, searched for what followed its last tokens before. */
#pragma once

#include "common/buffer.h"

enum {
    LONGEST_MATCH = 12,
    SEARCHED_TOKENS = 32768, /* The latest ones. This bounds the time of a search. */
};

/* It does not point into a sequence, so another thread may search it while that is freed. */
typedef struct {
    const uint32_t *prompt;
    size_t prompt_count;
    IdList answer;
} History;

static inline size_t history_count(const History *history)
{
    return history->prompt_count + history->answer.count;
}

static inline uint32_t history_token(const History *history, size_t position)
{
    return position < history->prompt_count
               ? history->prompt[position]
               : history->answer.items[position - history->prompt_count];
}

/* The `length` tokens before `position` are also the history's last. */
typedef struct {
    size_t position;
    size_t length;
} Match;

/*
 * Of the positions whose token `mask` allows, finds the one with the longest match, and of several
 * the latest. In "a b c d b c e b c" that is the "e", with a length of 2. The length may be zero.
 * False if the mask allows none of them.
 */
bool history_find(const History *history, Text mask, Match *match);
