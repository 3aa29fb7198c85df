/* Regular expressions from users' files, on PCRE2, with a bound on the work of each search. */
#pragma once

#include "common/buffer.h"

enum {
    MAX_PATTERN_SIZE = 4096
};

typedef struct Regex Regex;

/* Matches Unicode text. \s is Unicode's White_Space, as it is in Oniguruma. */
Status regex_compile(Text pattern, Regex **regex);
void regex_destroy(Regex *regex);

typedef Status (*MatchHandler)(void *context, size_t start, size_t end);

/* Reports each match in `text`, which must be valid UTF-8, from left to right. */
Status regex_for_each(const Regex *regex, Text text, MatchHandler handler, void *context);
