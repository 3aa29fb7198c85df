/* A worker's token, certificates and key, as they were at one moment. */
#pragma once

#include <stdatomic.h>

#include "common/buffer.h"

/* What is replaced as one: a certificate is of no use without its key. */
typedef enum {
    SECRET_TOKEN,
    SECRET_IDENTITY,
    SECRET_CLIENT_AUTHORITY,
    SECRET_CONTROLLER_AUTHORITY,
    SECRET_KINDS,
} SecretKind;

/* Paths, and the token itself. Each may be NULL. */
typedef struct {
    const char *token;
    const char *token_file;
    const char *certificate;
    const char *key;
    const char *client_authority;
    const char *controller_authority;
} SecurityOptions;

/*
 * Once shared it never changes. Whatever was not given has no data, and that is the same in every
 * version. All but the token are PEM.
 */
typedef struct {
    Buffer authorization; /* "Bearer " and the token. */
    Buffer certificate;
    Buffer key;
    Buffer client_authority;
    Buffer controller_authority;

    uint64_t version; /* From 1. It grows whenever any of the above is replaced. */
    atomic_size_t holders;
} Secrets;

/* An empty one, which the caller holds. */
Status secrets_create(Secrets **secrets);

/* Accepts NULL. */
void secrets_release(const Secrets *secrets);

/* Reads one kind, which must be empty so far. */
Status secrets_read(const SecurityOptions *options, SecretKind kind, Secrets *secrets);

/* Fails if what was read is of no use. It takes a millisecond or more, unlike reading. */
Status secrets_check(const SecurityOptions *options, SecretKind kind, const Secrets *secrets);

/* Fails if a later certificate of a chain or bundle is cut short or damaged. */
Status secrets_check_whole(const SecurityOptions *options, SecretKind kind, const Secrets *secrets);

bool secrets_agree(SecretKind kind, const Secrets *first, const Secrets *second);

/* Copies one kind, which must be empty so far in `copy`. */
Status secrets_copy(SecretKind kind, const Secrets *original, Secrets *copy);

/* See security_check_token. */
Status secrets_check_token(const Secrets *secrets, Text header, Text key);
