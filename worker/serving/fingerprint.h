/* Says which weights made an answer: the start of the adapter's digest, or of the base model's. */
#pragma once

#include "common/digest.h"

typedef struct {
    char text[16 + 1];
} Fingerprint;

static inline Fingerprint fingerprint_of(const Digest *digest)
{
    Fingerprint fingerprint = {0};

    memcpy(fingerprint.text, digest_hex(digest).text, sizeof fingerprint.text - 1);
    return fingerprint;
}
