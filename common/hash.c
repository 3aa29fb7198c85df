#include "common/hash.h"

#include <pthread.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "files and digests are little-endian");

static EVP_MD *fetched_sha256;

static void fetch_sha256(void)
{
    fetched_sha256 = EVP_MD_fetch(NULL, "SHA2-256", NULL);
}

/* With EVP_sha256(), each use looks the algorithm up, which is slower than hashing a KV page. */
static const EVP_MD *sha256(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, fetch_sha256);
    return fetched_sha256;
}

Hash hash_start(void)
{
    EVP_MD_CTX *context = EVP_MD_CTX_new();

    return (Hash){context, context != NULL && EVP_DigestInit_ex(context, sha256(), NULL) == 1};
}

Status hash_finish(Hash *hash, Digest *digest)
{
    bool worked = hash->working && EVP_DigestFinal_ex(hash->context, digest->bytes, NULL) == 1;

    EVP_MD_CTX_free(hash->context);
    *hash = (Hash){0};
    return worked ? success() : failure(STATUS_INTERNAL, "OpenSSL could not compute SHA-256");
}

bool hash_once(const void *data, size_t size, Digest *digest)
{
    return EVP_Digest(data, size, digest->bytes, NULL, sha256(), NULL) == 1;
}

void hash_bytes(Hash *hash, const void *data, size_t size)
{
    hash->working = hash->working && EVP_DigestUpdate(hash->context, data, size) == 1;
}

void hash_string(Hash *hash, const char *string)
{
    hash_bytes(hash, string, strlen(string) + 1);
}

void hash_size(Hash *hash, size_t value)
{
    uint64_t wide = value;

    hash_bytes(hash, &wide, sizeof wide);
}

void hash_tensor_header(Hash *hash, const char *name, const Tensor *tensor)
{
    hash_string(hash, name);
    hash_string(hash, dtype_name(tensor->dtype));
    hash_size(hash, tensor->rows);
    hash_size(hash, tensor->columns);
}
