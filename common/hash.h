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

/* All in one. */
bool hash_once(const void *data, size_t size, Digest *digest);

void hash_bytes(Hash *hash, const void *data, size_t size);

/* With its NUL. */
void hash_string(Hash *hash, const char *string);

/* Eight bytes, little-endian. */
void hash_size(Hash *hash, size_t value);

/* The name, the type's name, the rows and the columns. */
void hash_tensor_header(Hash *hash, const char *name, const Tensor *tensor);
