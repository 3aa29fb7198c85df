/* Secrets that follow their files. The test takes each look itself, so nothing here waits. */
#include <openssl/pem.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "tests/harness/suite.h"
#include "worker/serving/security.h"

typedef struct {
    char certificate[2048];
    char key[1024];
} Identity;

static const SecurityOptions options = {NULL, "token", "cert", "key", "clients", "controller"};
static char folder[] = "/tmp/polylora-secrets-XXXXXX";
static Identity old;
static Identity new;
static Security *security;
static size_t warnings;
static char last_line[sizeof(LogLine)];

static void note_line(Text line)
{
    snprintf(last_line, sizeof last_line, "%.*s", (int)line.size, line.data);
    warnings += strstr(last_line, " warning ") != NULL;
}

static void make_identity(Identity *identity)
{
    EVP_PKEY *key = EVP_EC_gen("P-256");
    X509 *certificate = X509_new();
    BIO *pem = BIO_new(BIO_s_mem());

    X509_gmtime_adj(X509_getm_notBefore(certificate), 0);
    X509_gmtime_adj(X509_getm_notAfter(certificate), 3600);
    X509_set_pubkey(certificate, key);
    ck_assert_int_gt(X509_sign(certificate, key, EVP_sha256()), 0);

    PEM_write_bio_X509(pem, certificate);
    BIO_read(pem, identity->certificate, sizeof identity->certificate - 1);
    PEM_write_bio_PrivateKey(pem, key, NULL, NULL, 0, NULL, NULL);
    BIO_read(pem, identity->key, sizeof identity->key - 1);

    BIO_free(pem);
    X509_free(certificate);
    EVP_PKEY_free(key);
}

static void put(const char *name, const char *contents)
{
    FILE *file = fopen(name, "w");

    ck_assert_ptr_nonnull(file);
    fputs(contents, file);
    fclose(file);
}

static void start(void)
{
    ck_assert_int_eq(chdir(mkdtemp(folder)), 0);
    make_identity(&old);
    make_identity(&new);
    put("token", "old");
    put("key", old.key);
    put("cert", old.certificate);
    put("clients", old.certificate);
    put("controller", old.certificate);

    log_enable(LOG_EVERYTHING);
    log_divert(note_line);
    EXPECT_OK(security_load(&options, &security));
}

static void finish(void)
{
    const char *names[] = {"token", "key", "cert", "clients", "controller"};

    security_destroy(security);
    for (size_t index = 0; index < COUNT_OF(names); index++) {
        unlink(names[index]);
    }
    rmdir(folder);
}

static void look(size_t times)
{
    for (; times > 0; times--) {
        security_refresh(security);
    }
}

static void expect_secrets(uint64_t version, const Identity *own, const Identity *authority)
{
    const Secrets *secrets = security_share(security);

    ck_assert_uint_eq(secrets->version, version);
    ck_assert_str_eq(secrets->certificate.data, own->certificate);
    ck_assert_str_eq(secrets->key.data, own->key);
    ck_assert_str_eq(secrets->client_authority.data, authority->certificate);
    ck_assert_str_eq(secrets->controller_authority.data, authority->certificate);
    secrets_release(secrets);
}

static bool accepts(const char *header)
{
    return !failed(security_check_token(security, text_of(header), text_of("")));
}

START_TEST(a_certificate_waits_for_its_key)
{
    start();
    const Secrets *first = security_share(security);

    put("cert", new.certificate);
    look(5);
    expect_secrets(1, &old, &old);
    ck_assert(warnings == 1 && strstr(last_line, "key: this is not the key") != NULL);

    /* The others do not wait for it. */
    put("clients", new.certificate);
    put("controller", new.certificate);
    look(2);
    expect_secrets(2, &old, &new);

    put("key", new.key);
    look(5);
    expect_secrets(3, &new, &new);
    ck_assert_uint_eq(warnings, 1);

    ck_assert_str_eq(first->key.data, old.key);
    secrets_release(first);
    finish();
}
END_TEST

START_TEST(a_bad_file_keeps_the_old_secret_with_one_warning)
{
    const char *names[] = {"token", "key", "cert", "clients", "controller"};
    char cut_chain[4096];

    start();
    snprintf(cut_chain, sizeof cut_chain, "%s%.200s", old.certificate, new.certificate);
    const char *contents[] = {"", "not it", cut_chain, NULL};

    for (size_t index = 0; index < COUNT_OF(contents); index++) {
        if (contents[index] != NULL) {
            put(names[_i], contents[index]);
        } else {
            unlink(names[_i]);
        }
        look(4);
        expect_secrets(1, &old, &old);
        ck_assert(accepts("Bearer old") && !accepts(""));
        ck_assert(warnings > 0 && warnings <= index + 1 && strstr(last_line, names[_i]) != NULL);
    }
    finish();
}
END_TEST

START_TEST(half_of_a_token_is_never_taken)
{
    start();
    put("token", "n");
    look(1);
    put("token", "new");
    look(1);
    ck_assert(accepts("Bearer old") && !accepts("Bearer n"));

    look(1);
    ck_assert(accepts("Bearer new") && !accepts("Bearer old"));
    ck_assert_uint_eq(warnings, 0);
    finish();
}
END_TEST

static void *read_until_last(void *is_sound)
{
    for (uint64_t version = 1; version <= 20;) {
        const Secrets *secrets = security_share(security);
        const Identity *own = secrets->version % 2 == 1 ? &old : &new;

        *(bool *)is_sound &= secrets->version >= version &&
                             strcmp(secrets->certificate.data, own->certificate) == 0 &&
                             strcmp(secrets->key.data, own->key) == 0;
        version = secrets->version;
        secrets_release(secrets);
    }
    return NULL;
}

START_TEST(a_snapshot_is_whole_while_secrets_change)
{
    pthread_t reader;
    bool is_sound = true;

    start();
    ck_assert_int_eq(pthread_create(&reader, NULL, read_until_last, &is_sound), 0);
    for (size_t turn = 0; turn < 20; turn++) {
        put("cert", turn % 2 == 0 ? new.certificate : old.certificate);
        put("key", turn % 2 == 0 ? new.key : old.key);
        look(2);
    }
    pthread_join(reader, NULL);
    ck_assert(is_sound);
    finish();
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_certificate_waits_for_its_key);
    tcase_add_loop_test(tests, a_bad_file_keeps_the_old_secret_with_one_warning, 0, 5);
    tcase_add_test(tests, half_of_a_token_is_never_taken);
    tcase_add_test(tests, a_snapshot_is_whole_while_secrets_change);
}
