/* SHA-256. Errors are remembered and reported once, by hash_finish, which must always be called. */
#pragma once

#include <openssl/evp.h>

#include "common/digest.h"
#include "common/tensor.h"

typedef struct {
    EVP_MD_CTX *context;
    bool working;
} Hash;

Hash hash_start(void);
Status hash_finish(Hash *hash, Digest *digest);

/* Hashes one block of bytes, without a Hash. Returns false if OpenSSL fails. */
bool hash_once(const void *data, size_t size, Digest *digest);

void hash_bytes(Hash *hash, const void *data, size_t size);

/* Hashes the string and its terminating NUL. */
void hash_string(Hash *hash, const char *string);

/* Hashes the value as eight bytes, little-endian. */
void hash_size(Hash *hash, size_t value);

/* Hashes the name, the dtype's name, and the numbers of rows and columns. */
void hash_tensor_header(Hash *hash, const char *name, const Tensor *tensor);
