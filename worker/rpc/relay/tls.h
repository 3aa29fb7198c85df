/* TLS for the gRPC port. gRPC cannot put its own on a connection that someone else has accepted. */
#pragma once

#include <openssl/ssl.h>

#include "common/digest.h"
#include "worker/serving/security.h"

/* Start with only `security` set. Only one thread may use a Tls. */
typedef struct {
    const Security *security;
    SSL_CTX *context;
    uint64_t version; /* The version of the secrets that were last tried. */
} Tls;

/* Switches to the newest secrets. If they are unusable it fails once, and keeps the old ones. */
Status tls_refresh(Tls *tls);
void tls_free(Tls *tls);

/* Returns a server session for the socket, or NULL. The first reads do the handshake. */
SSL *tls_accept(Tls *tls, int socket);

/* Computes the SHA-256 of the client's certificate, after the handshake. False if there is none. */
bool tls_identify_client(const SSL *session, Digest *digest);

/* These work like read and write on a non-blocking socket, including -1 with EAGAIN. */
ssize_t tls_read(SSL *session, void *bytes, size_t size);
ssize_t tls_write(SSL *session, const void *bytes, size_t size);
