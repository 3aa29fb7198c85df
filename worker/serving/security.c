#include "worker/serving/security.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "common/log.h"
#include "common/system.h"

#define SECONDS_BETWEEN_LOOKS 0.5

static const char *const kind_names[SECRET_KINDS] = {
    "token", "certificate and key", "clients' authority", "controller's authority"};

/* The result of reading one kind's files. */
typedef struct {
    Status status;
    Secrets *secrets; /* Holds only that kind. NULL before the first reading. */
    bool is_refused;  /* The files are unusable, and a warning has been logged. */
} Sighting;

struct Security {
    SecurityOptions options;
    Sighting sightings[SECRET_KINDS];

    pthread_mutex_t mutex; /* Guards `current`, which only the refreshing thread writes. */
    Secrets *current;

    pthread_t watcher;
    bool has_watcher;
    pthread_cond_t wake;
    bool is_stopping;
};

static Status check_options(const SecurityOptions *options)
{
    if ((options->certificate != NULL) != (options->key != NULL)) {
        return failure(STATUS_INVALID_ARGUMENT, "--tls-cert and --tls-key go together");
    }
    if (options->client_authority != NULL && options->certificate == NULL) {
        return failure(STATUS_INVALID_ARGUMENT, "--tls-client-ca needs --tls-cert and --tls-key");
    }
    if (options->token != NULL && options->token_file != NULL) {
        return failure(STATUS_INVALID_ARGUMENT, "give POLYLORA_TOKEN or --token-file, not both");
    }
    return success();
}

Status security_load(const SecurityOptions *options, Security **loaded)
{
    TRY(check_options(options));

    Security *security = *loaded = malloc(sizeof *security);
    if (security == NULL) {
        return out_of_memory("the secrets");
    }

    *security = (Security){*options, .mutex = PTHREAD_MUTEX_INITIALIZER};
    system_create_condition(&security->wake);
    TRY(secrets_create(&security->current));
    security->current->version = 1;

    for (SecretKind kind = 0; kind < SECRET_KINDS; kind++) {
        TRY(secrets_read(options, kind, security->current));
        TRY(secrets_check(options, kind, security->current));
    }
    return success();
}

void security_destroy(Security *security)
{
    if (security == NULL) {
        return;
    }

    if (security->has_watcher) {
        pthread_mutex_lock(&security->mutex);
        security->is_stopping = true;
        pthread_cond_signal(&security->wake);
        pthread_mutex_unlock(&security->mutex);
        pthread_join(security->watcher, NULL);
    }
    for (SecretKind kind = 0; kind < SECRET_KINDS; kind++) {
        secrets_release(security->sightings[kind].secrets);
    }
    secrets_release(security->current);
    pthread_cond_destroy(&security->wake);
    free(security);
}

const Secrets *security_share(const Security *security)
{
    pthread_mutex_t *mutex = (pthread_mutex_t *)&security->mutex;

    pthread_mutex_lock(mutex);
    Secrets *secrets = security->current;
    atomic_fetch_add(&secrets->holders, 1);
    pthread_mutex_unlock(mutex);
    return secrets;
}

bool security_has_tls(const Security *security)
{
    return security->options.certificate != NULL;
}

Status security_check_token(const Security *security, Text header, Text key)
{
    const Secrets *secrets = security_share(security);
    Status status = secrets_check_token(secrets, header, key);

    secrets_release(secrets);
    return status;
}

/*
 * Reads a kind's files, and returns whether they are the same as last time. Contents are compared,
 * not times, so it makes no difference how a file or a link was replaced.
 */
static bool look(Security *security, SecretKind kind)
{
    Sighting *last = &security->sightings[kind];
    Sighting now = {0};

    if (failed(secrets_create(&now.secrets))) {
        return false;
    }
    now.status = secrets_read(&security->options, kind, now.secrets);

    if (last->secrets != NULL && secrets_agree(kind, last->secrets, now.secrets) &&
        strcmp(last->status.message, now.status.message) == 0) {
        secrets_release(now.secrets);
        return true;
    }
    secrets_release(last->secrets);
    *last = now;
    return false;
}

/* Whether the last reading found a new and usable secret. An unusable one gets a warning. */
static bool judge(Security *security, SecretKind kind)
{
    Sighting *sighting = &security->sightings[kind];
    Status status = sighting->status;

    if (sighting->is_refused ||
        (!failed(status) && secrets_agree(kind, sighting->secrets, security->current))) {
        return false;
    }

    if (!failed(status)) {
        status = secrets_check(&security->options, kind, sighting->secrets);
    }
    if (!failed(status)) {
        status = secrets_check_whole(&security->options, kind, sighting->secrets);
    }
    if (failed(status)) {
        log_warning("keeping the old %s: %s", kind_names[kind], status.message);
        sighting->is_refused = true;
    }
    return !failed(status);
}

static Status combine(const Security *security, const bool is_new[SECRET_KINDS], Secrets **next)
{
    TRY(secrets_create(next));
    (*next)->version = security->current->version + 1;

    for (SecretKind kind = 0; kind < SECRET_KINDS; kind++) {
        TRY(secrets_copy(kind, is_new[kind] ? security->sightings[kind].secrets : security->current,
                         *next));
    }
    return success();
}

void security_refresh(Security *security)
{
    bool is_new[SECRET_KINDS];
    bool has_news = false;
    Secrets *next = NULL;

    for (SecretKind kind = 0; kind < SECRET_KINDS; kind++) {
        is_new[kind] = look(security, kind) && judge(security, kind);
        has_news |= is_new[kind];
    }

    /* If memory runs out here, the next call tries again. */
    if (!has_news || failed(combine(security, is_new, &next))) {
        secrets_release(next);
        return;
    }

    Secrets *old = security->current;
    pthread_mutex_lock(&security->mutex);
    security->current = next;
    pthread_mutex_unlock(&security->mutex);
    secrets_release(old);

    for (SecretKind kind = 0; kind < SECRET_KINDS; kind++) {
        if (is_new[kind]) {
            log_info("using the new %s", kind_names[kind]);
        }
    }
}

/* Returns false once the thread is to stop. */
static bool wait_for_next_look(Security *security)
{
    double time = system_seconds() + SECONDS_BETWEEN_LOOKS;

    pthread_mutex_lock(&security->mutex);
    while (!security->is_stopping && system_seconds() < time) {
        system_wait_until(&security->wake, &security->mutex, time);
    }
    bool is_stopping = security->is_stopping;
    pthread_mutex_unlock(&security->mutex);
    return !is_stopping;
}

static void *watcher_main(void *security)
{
    while (wait_for_next_look(security)) {
        security_refresh(security);
    }
    return NULL;
}

Status security_watch(Security *security)
{
    const SecurityOptions *options = &security->options;

    if (options->token_file == NULL && options->certificate == NULL &&
        options->controller_authority == NULL) {
        return success();
    }

    int error = pthread_create(&security->watcher, NULL, watcher_main, security);
    security->has_watcher = error == 0;
    return error == 0 ? success() : status_from_errno(error, "starting the secrets' thread");
}
