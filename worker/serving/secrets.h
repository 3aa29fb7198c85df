/* A worker's token, certificates and key, as they were at one moment. */
#pragma once

#include <stdatomic.h>

#include "common/buffer.h"

/* Each kind is replaced as a whole. An identity is a certificate together with its key. */
typedef enum {
    SECRET_TOKEN,
    SECRET_IDENTITY,
    SECRET_CLIENT_AUTHORITY,
    SECRET_CONTROLLER_AUTHORITY,
    SECRET_KINDS,
} SecretKind;

/* `token` is the token itself, and the others are paths. Each may be NULL. */
typedef struct {
    const char *token;
    const char *token_file;
    const char *certificate;
    const char *key;
    const char *client_authority;
    const char *controller_authority;
} SecurityOptions;

/*
 * Secrets never change once they are shared. A secret that was not configured has NULL data, in
 * every version. All but the token are PEM.
 */
typedef struct {
    Buffer authorization; /* "Bearer " and the token. */
    Buffer certificate;
    Buffer key;
    Buffer client_authority;
    Buffer controller_authority;

    uint64_t version; /* Starts at 1, and grows whenever any of the above is replaced. */
    atomic_size_t holders;
} Secrets;

/* Creates empty secrets, with the caller as their only holder. */
Status secrets_create(Secrets **secrets);

/* Accepts NULL. */
void secrets_release(const Secrets *secrets);

/* Reads one kind of secret into `secrets`, which must not have that kind yet. */
Status secrets_read(const SecurityOptions *options, SecretKind kind, Secrets *secrets);

/* Fails if the first certificate or its key is unusable. This takes a millisecond or more. */
Status secrets_check(const SecurityOptions *options, SecretKind kind, const Secrets *secrets);

/* Fails if a later certificate of a chain or bundle is cut short or damaged. */
Status secrets_check_whole(const SecurityOptions *options, SecretKind kind, const Secrets *secrets);

bool secrets_agree(SecretKind kind, const Secrets *first, const Secrets *second);

/* Copies one kind of secret into `copy`, which must not have that kind yet. */
Status secrets_copy(SecretKind kind, const Secrets *original, Secrets *copy);

/* See security_check_token. */
Status secrets_check_token(const Secrets *secrets, Text header, Text key);
