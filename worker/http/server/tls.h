/* The HTTP server's certificate and its clients' authority, which follow the worker's secrets. */
#pragma once

#include <gnutls/gnutls.h>

#include "worker/serving/security.h"

/* Any thread may use a Tls. */
typedef struct Tls Tls;
typedef struct Credentials Credentials;

Status tls_create(const Security *security, Tls **tls);

/* Every session must have ended. Accepts NULL. */
void tls_destroy(Tls *tls);

/*
 * Whether clients must show a certificate: if there is a client authority and no token. HTTP
 * clients expect a token to be enough.
 */
bool tls_needs_certificates(const Tls *tls);

/* Gives a session the newest certificate, before its handshake. Release the result at its end. */
Credentials *tls_begin_session(Tls *tls, gnutls_session_t session);
void tls_release(Tls *tls, Credentials *credentials);

/* Verifies the client's certificate against the newest authority, however old the session is. */
Status tls_check_client(Tls *tls, gnutls_session_t session);
