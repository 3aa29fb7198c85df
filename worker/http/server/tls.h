/* The HTTP server's certificate and its clients' authority, which follow the worker's secrets. */
#pragma once

#include <gnutls/gnutls.h>

#include "worker/serving/security.h"

/* Any thread may use it. */
typedef struct Tls Tls;
typedef struct Credentials Credentials;

Status tls_create(const Security *security, Tls **tls);

/* Every session must have ended. Accepts NULL. */
void tls_destroy(Tls *tls);

/* Clients of this API expect a token to be enough, so a certificate is needed only without one. */
bool tls_needs_certificates(const Tls *tls);

/* Gives a session the newest certificate, before its handshake. Release it after the session. */
Credentials *tls_begin_session(Tls *tls, gnutls_session_t session);
void tls_release(Tls *tls, Credentials *credentials);

/* By the newest authority, however old the session is. */
Status tls_check_client(Tls *tls, gnutls_session_t session);
