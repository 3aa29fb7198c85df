/* Scans the source of a regular expression from left to right. */
#pragma once

#include <string.h>

#include "common/sizes.h"
#include "worker/constraints/workspace.h"

#define DIGITS "0123456789"

typedef struct {
    Workspace *workspace;
    Text rest; /* The source that is still unread, which is valid UTF-8. */
} Scanner;

static inline _Noreturn void refuse(const Scanner *scanner, const char *reason)
{
    workspace_fail(scanner->workspace, STATUS_UNIMPLEMENTED, "%s", reason);
}

static inline bool is_at(const Scanner *scanner, const char *words)
{
    return text_starts_with(scanner->rest, text_of(words));
}

static inline bool is_at_one_of(const Scanner *scanner, const char *characters)
{
    return scanner->rest.size > 0 && scanner->rest.data[0] != '\0' &&
           strchr(characters, scanner->rest.data[0]) != NULL;
}

/* Consumes `words` if the source continues with them, and returns whether it did. */
static inline bool take(Scanner *scanner, const char *words)
{
    bool is_next = is_at(scanner, words);

    scanner->rest = text_after(scanner->rest, is_next ? strlen(words) : 0);
    return is_next;
}

/* Consumes and returns one byte. There must be a byte left. */
static inline char take_byte(Scanner *scanner)
{
    scanner->rest = text_after(scanner->rest, 1);
    return scanner->rest.data[-1];
}

/*
 * Consumes up to `most_digits` digits, and returns how many. `value` is capped at UINT32_MAX - 1.
 */
static inline size_t take_number(Scanner *scanner, uint32_t base, size_t most_digits,
                                 uint32_t *value)
{
    const char *digits = base == 8 ? "01234567" : base == 10 ? DIGITS : DIGITS "abcdefABCDEF";
    size_t count = 0;

    for (*value = 0; count < most_digits && is_at_one_of(scanner, digits); count++) {
        char digit = take_byte(scanner);
        size_t worth = (size_t)(digit <= '9' ? digit - '0' : (digit | ' ') - 'a' + 10);

        *value = (uint32_t)smaller((size_t)*value * base + worth, UINT32_MAX - 1);
    }
    return count;
}
