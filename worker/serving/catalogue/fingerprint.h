/* A fingerprint says which weights and which chat template made an answer. */
#pragma once

#include "worker/text/chat/text_format.h"

enum {
    FINGERPRINT_DIGITS = 16
};

typedef struct {
    char text[FINGERPRINT_DIGITS + 1];
} Fingerprint;

/*
 * `weights` is the digest of an adapter or of the base model. With the model's own text format, the
 * fingerprint is the start of that digest. Another format's digest is first XORed into it.
 */
Fingerprint fingerprint_of(const Digest *weights, const TextFormat *format);

static inline bool fingerprints_equal(const Fingerprint *first, const Fingerprint *second)
{
    return strcmp(first->text, second->text) == 0;
}

/* Points to the '@' of a name that has the form NAME@FINGERPRINT. NULL for any other name. */
const char *fingerprint_suffix(const char *name);
