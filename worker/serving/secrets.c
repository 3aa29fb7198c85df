#include "worker/serving/secrets.h"

#include <ctype.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/hash.h"
#include "common/sizes.h"
#include "loader/files/file.h"

#define SCHEME "Bearer "
#define MAX_PEM_SIZE (4 * MEBIBYTE)
#define MAX_TOKEN_SIZE (4 * KIBIBYTE)

Status secrets_create(Secrets **secrets)
{
    *secrets = calloc(1, sizeof **secrets);
    if (*secrets == NULL) {
        return out_of_memory("the secrets");
    }
    atomic_init(&(*secrets)->holders, 1);
    return success();
}

void secrets_release(const Secrets *shared)
{
    Secrets *secrets = (Secrets *)shared;

    if (secrets == NULL || atomic_fetch_sub(&secrets->holders, 1) > 1) {
        return;
    }
    buffer_free(&secrets->authorization);
    buffer_free(&secrets->certificate);
    buffer_free(&secrets->key);
    buffer_free(&secrets->client_authority);
    buffer_free(&secrets->controller_authority);
    free(secrets);
}

/* Returns the buffer of a kind of secret. An identity also has `key`. */
static const Buffer *contents_of(const Secrets *secrets, SecretKind kind)
{
    const Buffer *buffers[SECRET_KINDS] = {&secrets->authorization, &secrets->certificate,
                                           &secrets->client_authority,
                                           &secrets->controller_authority};

    return buffers[kind];
}

/* The file of a kind's certificates, or NULL. */
static const char *certificates_path(const SecurityOptions *options, SecretKind kind)
{
    const char *paths[SECRET_KINDS] = {NULL, options->certificate, options->client_authority,
                                       options->controller_authority};

    return paths[kind];
}

static Status take_token(Text token, Secrets *secrets)
{
    while (token.size > 0 && isspace((unsigned char)token.data[token.size - 1])) {
        token.size--;
    }

    bool is_sound = token.size > 0 && token.size <= MAX_TOKEN_SIZE;
    for (size_t index = 0; index < token.size; index++) {
        is_sound &= isgraph((unsigned char)token.data[index]) != 0;
    }
    if (!is_sound) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "a token must be 1 to %zu characters of ASCII, without spaces",
                       MAX_TOKEN_SIZE);
    }

    TRY(buffer_append(&secrets->authorization, SCHEME, strlen(SCHEME)));
    return buffer_append(&secrets->authorization, token.data, token.size);
}

static Status read_token(const SecurityOptions *options, Secrets *secrets)
{
    Buffer contents = {0};

    if (options->token != NULL) {
        return status_within("POLYLORA_TOKEN", take_token(text_of(options->token), secrets));
    }
    if (options->token_file == NULL) {
        return success();
    }

    TRY(file_read_all(options->token_file, MEBIBYTE, &contents));
    Status status = take_token(text_of_buffer(&contents), secrets);
    buffer_free(&contents);
    return status_within(options->token_file, status);
}

Status secrets_read(const SecurityOptions *options, SecretKind kind, Secrets *secrets)
{
    const char *path = certificates_path(options, kind);

    if (kind == SECRET_TOKEN) {
        return read_token(options, secrets);
    }
    if (path == NULL) {
        return success();
    }
    TRY(file_read_all(path, MAX_PEM_SIZE, (Buffer *)contents_of(secrets, kind)));
    return kind == SECRET_IDENTITY ? file_read_all(options->key, MAX_PEM_SIZE, &secrets->key)
                                   : success();
}

static BIO *open_pem(const Buffer *pem)
{
    return BIO_new_mem_buf(pem->data, (int)pem->size);
}

/* Checks the key early, to name the fault. The empty password keeps OpenSSL from prompting. */
static Status check_key(const char *path, const Buffer *pem, X509 *certificate)
{
    BIO *source = open_pem(pem);
    EVP_PKEY *key = PEM_read_bio_PrivateKey(source, NULL, NULL, "");
    const char *fault = NULL;

    if (key == NULL) {
        fault = "there is no private key in PEM form without a password";
    } else if (X509_check_private_key(certificate, key) != 1) {
        fault = "this is not the key of --tls-cert";
    }

    EVP_PKEY_free(key);
    BIO_free(source);
    return fault == NULL ? success() : failure(STATUS_INVALID_ARGUMENT, "%s: %s", path, fault);
}

Status secrets_check(const SecurityOptions *options, SecretKind kind, const Secrets *secrets)
{
    const char *path = certificates_path(options, kind);
    if (path == NULL) {
        return success();
    }

    BIO *source = open_pem(contents_of(secrets, kind));
    X509 *certificate = PEM_read_bio_X509(source, NULL, NULL, "");
    Status status = success();

    if (certificate == NULL) {
        status = failure(STATUS_INVALID_ARGUMENT, "%s: there is no certificate in PEM form", path);
    } else if (kind == SECRET_IDENTITY) {
        status = check_key(options->key, &secrets->key, certificate);
    }

    X509_free(certificate);
    BIO_free(source);
    ERR_clear_error();
    return status;
}

Status secrets_check_whole(const SecurityOptions *options, SecretKind kind, const Secrets *secrets)
{
    const char *path = certificates_path(options, kind);
    if (path == NULL) {
        return success();
    }

    BIO *source = open_pem(contents_of(secrets, kind));
    X509 *certificate = NULL;

    while ((certificate = PEM_read_bio_X509(source, NULL, NULL, "")) != NULL) {
        X509_free(certificate);
    }
    bool has_reached_end = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;

    BIO_free(source);
    ERR_clear_error();
    return has_reached_end ? success()
                           : failure(STATUS_INVALID_ARGUMENT,
                                     "%s: one of its certificates is cut short or damaged", path);
}

static bool buffers_agree(const Buffer *first, const Buffer *second)
{
    return text_equals(text_of_buffer(first), text_of_buffer(second));
}

bool secrets_agree(SecretKind kind, const Secrets *first, const Secrets *second)
{
    return buffers_agree(contents_of(first, kind), contents_of(second, kind)) &&
           (kind != SECRET_IDENTITY || buffers_agree(&first->key, &second->key));
}

static Status copy_buffer(const Buffer *original, Buffer *copy)
{
    return original->data != NULL ? buffer_append(copy, original->data, original->size) : success();
}

Status secrets_copy(SecretKind kind, const Secrets *original, Secrets *copy)
{
    TRY(copy_buffer(contents_of(original, kind), (Buffer *)contents_of(copy, kind)));
    return kind == SECRET_IDENTITY ? copy_buffer(&original->key, &copy->key) : success();
}

/* Returns the token of an Authorization header, or an empty text for another scheme. */
static Text bearer_token(Text header)
{
    size_t start = strlen(SCHEME);

    return header.size > start && strncasecmp(header.data, SCHEME, start) == 0
               ? text_after(header, start)
               : text_of("");
}

/* Digests are compared, so that the time tells nothing of the token or its length. */
static bool is_the_token(const Secrets *secrets, Text given)
{
    Text wanted = bearer_token(text_of_buffer(&secrets->authorization));
    Digest first;
    Digest second;

    return given.size > 0 && hash_once(given.data, given.size, &first) &&
           hash_once(wanted.data, wanted.size, &second) &&
           CRYPTO_memcmp(&first, &second, sizeof first) == 0;
}

Status secrets_check_token(const Secrets *secrets, Text header, Text key)
{
    if (secrets->authorization.data == NULL || is_the_token(secrets, bearer_token(header)) ||
        is_the_token(secrets, key)) {
        return success();
    }
    return failure(STATUS_UNAUTHENTICATED, "the token is %s; send 'Authorization: Bearer TOKEN'",
                   header.size > 0 || key.size > 0 ? "wrong" : "missing");
}
