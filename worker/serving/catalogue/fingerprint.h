/*
 * A fingerprint identifies the weights and the text format (chat template, tokens and head
 * settings) that made an answer. Clients see it as `system_fingerprint`.
 */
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

/* Finds the '@' in a name of the form NAME@FINGERPRINT. It gives NULL for any other name. */
const char *fingerprint_suffix(const char *name);
