/* TLS for the gRPC port. gRPC cannot put its own on a connection that someone else has accepted. */
#pragma once

#include <openssl/ssl.h>

#include "common/digest.h"
#include "worker/serving/security.h"

/* It starts with only `security` set, and is for one thread. */
typedef struct {
    const Security *security;
    SSL_CTX *context;
    uint64_t version; /* Of the secrets that were last looked at. */
} Tls;

/* Takes up the newest secrets. If they are of no use it fails once, and keeps the old ones. */
Status tls_refresh(Tls *tls);
void tls_free(Tls *tls);

/* The server's side of a new connection, whose handshake the first reads do. NULL if it fails. */
SSL *tls_accept(Tls *tls, int socket);

/* The SHA-256 of the client's certificate, after the handshake. False if it has shown none. */
bool tls_identify_client(const SSL *session, Digest *digest);

/* As read and write on a socket that does not block: -1 and EAGAIN mean that it is too early. */
ssize_t tls_read(SSL *session, void *bytes, size_t size);
ssize_t tls_write(SSL *session, const void *bytes, size_t size);
