#include "worker/http/server/tls.h"

#include <gnutls/x509.h>
#include <pthread.h>
#include <stdlib.h>

#include "common/log.h"

/* One version of the secrets, as GnuTLS wants it. It lasts as long as a session uses it. */
struct Credentials {
    gnutls_certificate_credentials_t handle;
    size_t holders;
};

struct Tls {
    const Security *security;
    bool asks_for_certificates; /* Even an optional certificate tells its client from others. */
    bool needs_certificates;

    pthread_mutex_t mutex; /* Guards the fields below. */
    Credentials *newest;
    uint64_t seen_version;
};

static gnutls_datum_t datum_of(const Buffer *buffer)
{
    return (gnutls_datum_t){(unsigned char *)buffer->data, (unsigned)buffer->size};
}

static Status read_secrets(const Tls *tls, const Secrets *secrets,
                           gnutls_certificate_credentials_t *handle)
{
    gnutls_datum_t certificate = datum_of(&secrets->certificate);
    gnutls_datum_t key = datum_of(&secrets->key);
    gnutls_datum_t authority = datum_of(&secrets->client_authority);

    if (gnutls_certificate_allocate_credentials(handle) != 0) {
        return out_of_memory("the certificate");
    }

    int result =
        gnutls_certificate_set_x509_key_mem(*handle, &certificate, &key, GNUTLS_X509_FMT_PEM);
    if (result >= 0 && tls->asks_for_certificates) {
        result = gnutls_certificate_set_x509_trust_mem(*handle, &authority, GNUTLS_X509_FMT_PEM);
    }
    if (result < 0) {
        gnutls_certificate_free_credentials(*handle);
        return failure(STATUS_INVALID_ARGUMENT, "the certificates do not suit HTTPS: %s",
                       gnutls_strerror(result));
    }
    return success();
}

static void let_go(Credentials *credentials)
{
    if (credentials != NULL && --credentials->holders == 0) {
        gnutls_certificate_free_credentials(credentials->handle);
        free(credentials);
    }
}

static Status renew(Tls *tls, const Secrets *secrets)
{
    Credentials *credentials = calloc(1, sizeof *credentials);
    if (credentials == NULL) {
        return out_of_memory("the certificate");
    }

    Status status = read_secrets(tls, secrets, &credentials->handle);
    tls->seen_version = secrets->version;
    if (failed(status)) {
        free(credentials);
        return status;
    }

    credentials->holders = 1;
    let_go(tls->newest);
    tls->newest = credentials;
    return success();
}

static Credentials *hold_newest(Tls *tls)
{
    pthread_mutex_lock(&tls->mutex);
    const Secrets *secrets = security_share(tls->security);
    Status status = secrets->version != tls->seen_version ? renew(tls, secrets) : success();
    Credentials *newest = tls->newest;

    newest->holders++;
    pthread_mutex_unlock(&tls->mutex);

    secrets_release(secrets);
    if (failed(status)) {
        log_warning("keeping the old certificates for HTTP: %s", status.message);
    }
    return newest;
}

void tls_release(Tls *tls, Credentials *credentials)
{
    pthread_mutex_lock(&tls->mutex);
    let_go(credentials);
    pthread_mutex_unlock(&tls->mutex);
}

Status tls_create(const Security *security, Tls **created)
{
    Tls *tls = malloc(sizeof *tls);
    if (tls == NULL) {
        return out_of_memory("the certificate");
    }

    const Secrets *secrets = security_share(security);
    *tls = (Tls){
        .security = security,
        .asks_for_certificates = secrets->client_authority.data != NULL,
        .needs_certificates =
            secrets->client_authority.data != NULL && secrets->authorization.data == NULL,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
    Status status = renew(tls, secrets);
    secrets_release(secrets);

    if (failed(status)) {
        free(tls);
        return status;
    }
    *created = tls;
    return success();
}

void tls_destroy(Tls *tls)
{
    if (tls != NULL) {
        let_go(tls->newest);
        free(tls);
    }
}

bool tls_needs_certificates(const Tls *tls)
{
    return tls->needs_certificates;
}

/* The session has the daemon's credentials already, and to replace them cannot fail. */
Credentials *tls_begin_session(Tls *tls, gnutls_session_t session)
{
    Credentials *newest = hold_newest(tls);

    gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, newest->handle);
    if (tls->asks_for_certificates) {
        gnutls_certificate_server_set_request(session, GNUTLS_CERT_REQUEST);
    }
    return newest;
}

Status tls_check_client(Tls *tls, gnutls_session_t session)
{
    gnutls_typed_vdata_st purpose = {GNUTLS_DT_KEY_PURPOSE_OID,
                                     (unsigned char *)GNUTLS_KP_TLS_WWW_CLIENT};
    Credentials *newest = hold_newest(tls);
    void *own = NULL;
    unsigned faults = 0;

    /* GnuTLS verifies against the session's credentials, so swap in the newest for this check. */
    gnutls_credentials_get(session, GNUTLS_CRD_CERTIFICATE, &own);
    bool is_trusted =
        gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, newest->handle) == 0 &&
        gnutls_certificate_verify_peers(session, &purpose, 1, &faults) == 0 && faults == 0;
    gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, own);
    tls_release(tls, newest);

    return is_trusted ? success()
                      : failure(STATUS_UNAUTHENTICATED,
                                "the client's certificate is missing or not trusted");
}
