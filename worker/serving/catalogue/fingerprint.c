#include "worker/serving/catalogue/fingerprint.h"

Fingerprint fingerprint_of(const Digest *weights, const TextFormat *format)
{
    const Digest *text = format != NULL ? text_format_digest(format) : NULL;
    Digest mixed = *weights;
    Fingerprint fingerprint = {0};

    for (size_t index = 0; text != NULL && index < DIGEST_SIZE; index++) {
        mixed.bytes[index] ^= text->bytes[index];
    }
    memcpy(fingerprint.text, digest_hex(&mixed).text, FINGERPRINT_DIGITS);
    return fingerprint;
}

const char *fingerprint_suffix(const char *name)
{
    const char *at = strrchr(name, '@');
    bool is_fingerprint = at != NULL && strlen(at + 1) == FINGERPRINT_DIGITS &&
                          strspn(at + 1, "0123456789abcdef") == FINGERPRINT_DIGITS;

    return is_fingerprint ? at : NULL;
}
