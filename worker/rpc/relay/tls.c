#include "worker/rpc/relay/tls.h"

#include <errno.h>
#include <openssl/err.h>

#include "common/log.h"

/* For TLS 1.2, HTTP/2 allows only ephemeral keys and authenticated encryption. */
#define CIPHERS "ECDHE+AESGCM:ECDHE+CHACHA20"

static int choose_http2(SSL *session, const unsigned char **chosen, unsigned char *chosen_size,
                        const unsigned char *offered, unsigned offered_size, void *context)
{
    static const unsigned char http2[] = {2, 'h', '2'};

    (void)session;
    (void)context;
    return SSL_select_next_proto((unsigned char **)chosen, chosen_size, http2, sizeof http2,
                                 offered, offered_size) == OPENSSL_NPN_NEGOTIATED
               ? SSL_TLSEXT_ERR_OK
               : SSL_TLSEXT_ERR_NOACK;
}

typedef bool CertificateUser(SSL_CTX *context, X509 *certificate);

static bool add_to_chain(SSL_CTX *context, X509 *certificate)
{
    return SSL_CTX_get0_certificate(context) == NULL
               ? SSL_CTX_use_certificate(context, certificate) == 1
               : SSL_CTX_add1_chain_cert(context, certificate) == 1;
}

static bool trust(SSL_CTX *context, X509 *certificate)
{
    return X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate) == 1 &&
           SSL_CTX_add_client_CA(context, certificate) == 1;
}

static bool use_certificates(SSL_CTX *context, const Buffer *pem, CertificateUser *use)
{
    BIO *source = BIO_new_mem_buf(pem->data, (int)pem->size);
    X509 *certificate = NULL;
    bool is_sound = source != NULL;

    while (is_sound && (certificate = PEM_read_bio_X509_AUX(source, NULL, NULL, "")) != NULL) {
        is_sound = use(context, certificate);
        X509_free(certificate);
    }
    BIO_free(source);
    return is_sound;
}

static bool use_key(SSL_CTX *context, const Buffer *pem)
{
    BIO *source = BIO_new_mem_buf(pem->data, (int)pem->size);
    EVP_PKEY *key = source != NULL ? PEM_read_bio_PrivateKey(source, NULL, NULL, "") : NULL;
    bool is_sound = key != NULL && SSL_CTX_use_PrivateKey(context, key) == 1;

    EVP_PKEY_free(key);
    BIO_free(source);
    return is_sound;
}

static bool configure(SSL_CTX *context, const Secrets *secrets)
{
    /* No session is resumed, so each connection's certificate is checked as things stand. */
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET | SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                  SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_alpn_select_cb(context, choose_http2, NULL);

    if (secrets->client_authority.data != NULL) {
        SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
        if (!use_certificates(context, &secrets->client_authority, trust)) {
            return false;
        }
    }
    return SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION) == 1 &&
           SSL_CTX_set_cipher_list(context, CIPHERS) == 1 &&
           use_certificates(context, &secrets->certificate, add_to_chain) &&
           use_key(context, &secrets->key);
}

static Status replace_context(Tls *tls, const Secrets *secrets)
{
    SSL_CTX *context = SSL_CTX_new(TLS_server_method());

    if (context == NULL || !configure(context, secrets)) {
        const char *reason = ERR_reason_error_string(ERR_peek_last_error());

        SSL_CTX_free(context);
        return failure(STATUS_INVALID_ARGUMENT, "gRPC cannot use the certificates: %s",
                       reason != NULL ? reason : "no reason is given");
    }

    SSL_CTX_free(tls->context); /* Open sessions keep the old context alive. */
    tls->context = context;
    return success();
}

Status tls_refresh(Tls *tls)
{
    const Secrets *secrets = security_share(tls->security);
    Status status = secrets->version != tls->version ? replace_context(tls, secrets) : success();

    tls->version = secrets->version;
    secrets_release(secrets);
    return status;
}

void tls_free(Tls *tls)
{
    SSL_CTX_free(tls->context);
}

SSL *tls_accept(Tls *tls, int socket)
{
    Status status = tls_refresh(tls);
    if (failed(status)) {
        log_warning("keeping the old certificates: %s", status.message);
    }

    SSL *session = SSL_new(tls->context);
    if (session == NULL || SSL_set_fd(session, socket) != 1) {
        SSL_free(session);
        return NULL;
    }
    SSL_set_accept_state(session);
    return session;
}

bool tls_identify_client(const SSL *session, Digest *digest)
{
    const X509 *certificate = SSL_get0_peer_certificate(session);

    return certificate != NULL && X509_digest(certificate, EVP_sha256(), digest->bytes, NULL) == 1;
}

static ssize_t outcome(const SSL *session, int result)
{
    if (result > 0) {
        return result;
    }

    int error = SSL_get_error(session, result);
    errno = error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE ? EAGAIN : ECONNRESET;
    return -1;
}

ssize_t tls_read(SSL *session, void *bytes, size_t size)
{
    ERR_clear_error();
    return outcome(session, SSL_read(session, bytes, (int)size));
}

ssize_t tls_write(SSL *session, const void *bytes, size_t size)
{
    ERR_clear_error();
    return outcome(session, SSL_write(session, bytes, (int)size));
}
