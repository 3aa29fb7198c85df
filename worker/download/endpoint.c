#include "worker/download/endpoint.h"

#include <curl/curl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/log.h"
#include "common/sizes.h"
#include "common/system.h"
#include "loader/files/hub.h"
#include "worker/download/environment.h"

#define ETAG_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
#define FIRST_PAUSE_SECONDS 0.25
#define POLL_SECONDS 0.05

enum {
    MOST_REDIRECTS = 10,
    MOST_FAILURES = 5,
    CONNECT_SECONDS = 15,
    SILENT_SECONDS = 60,
    LONGEST_WAIT_SECONDS = 900, /* The hub's rate limits have windows of five minutes. */
};

struct Endpoint {
    CURL *curl;
    const char *repository;
    Path address;       /* The hub's URL, with a slash at its end. */
    Path shown_address; /* For messages: the same without a user or a password. */
    Buffer token;
    DownloadProgress progress;

    /* The request in progress. */
    const RemoteFile *file;
    Receiver receiver;
    bool has_body;
    Status interruption;
    char error[CURL_ERROR_SIZE];
};

/* One part of a URL, whose user and password are dropped first. Empty if there is no such part. */
static Path part_of_url(const char *text, CURLUPart part, unsigned flags)
{
    CURLU *url = curl_url();
    char *found = NULL;
    Path copy = {""};

    if (curl_url_set(url, CURLUPART_URL, text, 0) == CURLUE_OK &&
        curl_url_set(url, CURLUPART_USER, NULL, 0) == CURLUE_OK &&
        curl_url_set(url, CURLUPART_PASSWORD, NULL, 0) == CURLUE_OK &&
        curl_url_get(url, part, &found, flags) == CURLUE_OK) {
        snprintf(copy.text, sizeof copy.text, "%s", found);
    }
    curl_free(found);
    curl_url_cleanup(url);
    return copy;
}

static bool have_same_origin(const char *first, const char *second)
{
    static const CURLUPart parts[] = {CURLUPART_SCHEME, CURLUPART_HOST, CURLUPART_PORT};

    for (size_t index = 0; index < COUNT_OF(parts); index++) {
        Path one = part_of_url(first, parts[index], CURLU_DEFAULT_PORT);
        Path other = part_of_url(second, parts[index], CURLU_DEFAULT_PORT);

        if (one.text[0] == '\0' || strcasecmp(one.text, other.text) != 0) {
            return false;
        }
    }
    return true;
}

Status endpoint_open(const char *repository, DownloadProgress progress, Endpoint **opened)
{
    Endpoint *endpoint = *opened = malloc(sizeof *endpoint);

    if (endpoint == NULL) {
        return out_of_memory("a download");
    }
    *endpoint = (Endpoint){curl_easy_init(), repository, .progress = progress};
    if (endpoint->curl == NULL) {
        return out_of_memory("a download");
    }

    TRY(environment_hub_address(&endpoint->address));
    endpoint->shown_address = part_of_url(endpoint->address.text, CURLUPART_URL, 0);
    if (endpoint->shown_address.text[0] == '\0') {
        return failure(STATUS_INVALID_ARGUMENT, "HF_ENDPOINT is no valid URL");
    }
    return environment_hub_token(&endpoint->token);
}

void endpoint_close(Endpoint *endpoint)
{
    if (endpoint != NULL) {
        curl_easy_cleanup(endpoint->curl);
        buffer_free(&endpoint->token);
        free(endpoint);
    }
}

static Status report(const Endpoint *endpoint)
{
    const size_t *done = endpoint->receiver.size;

    return endpoint->progress.report(
        endpoint->progress.context, done != NULL ? endpoint->file->name : NULL,
        done != NULL ? *done : 0, done != NULL ? endpoint->file->size : 0);
}

static int on_progress(void *context, curl_off_t expected, curl_off_t received, curl_off_t to_send,
                       curl_off_t sent)
{
    Endpoint *endpoint = context;
    (void)expected;
    (void)received;
    (void)to_send;
    (void)sent;

    if (!failed(endpoint->interruption)) {
        endpoint->interruption = report(endpoint);
    }
    return failed(endpoint->interruption);
}

static long response_code(const Endpoint *endpoint)
{
    long code = 0;

    curl_easy_getinfo(endpoint->curl, CURLINFO_RESPONSE_CODE, &code);
    return code;
}

/* Of the last response. Empty if it has none. */
static const char *header_of(const Endpoint *endpoint, const char *name)
{
    struct curl_header *header = NULL;

    return curl_easy_header(endpoint->curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK
               ? header->value
               : "";
}

static Status take_bytes(Endpoint *endpoint, Text bytes)
{
    Receiver receiver = endpoint->receiver;

    if (!endpoint->has_body && response_code(endpoint) != 206) {
        TRY(receiver.restart(receiver.context));
    }
    endpoint->has_body = true;

    if (bytes.size > endpoint->file->size - *receiver.size) {
        TRY(receiver.restart(receiver.context));
        return failure(STATUS_INVALID_ARGUMENT,
                       "the hub sends more than the %zu bytes that it announced",
                       endpoint->file->size);
    }
    return receiver.append(receiver.context, bytes);
}

/* NOLINTNEXTLINE(readability-non-const-parameter): libcurl gives the type. */
static size_t on_bytes(char *data, size_t one, size_t size, void *context)
{
    Endpoint *endpoint = context;

    endpoint->interruption = take_bytes(endpoint, (Text){data, one * size});
    return failed(endpoint->interruption) ? 0 : size;
}

static void trust_named_authorities(CURL *curl)
{
    const char *bundle = getenv("SSL_CERT_FILE");

    if (bundle != NULL && bundle[0] != '\0') {
        curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
    }
}

/* The token goes only to the hub's scheme, host and port. libcurl's own redirects keep to that. */
static void begin_request(Endpoint *endpoint, const char *url)
{
    CURL *curl = endpoint->curl;

    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR,
                     starts_with(endpoint->address.text, "https:") ? "https" : "http,https");
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "polylora");
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, (long)SILENT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, endpoint->error);
    curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
    curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, on_progress);
    curl_easy_setopt(curl, CURLOPT_XFERINFODATA, endpoint);
    trust_named_authorities(curl);

    if (endpoint->token.size > 0 && have_same_origin(url, endpoint->address.text)) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, text_of_buffer(&endpoint->token).data);
    }
    endpoint->interruption = success();
    endpoint->has_body = false;
}

static const char *advice_on_token(const Endpoint *endpoint)
{
    if (environment_withholds_token()) {
        return "unset HF_HUB_DISABLE_IMPLICIT_TOKEN, which keeps every token back";
    }
    return endpoint->token.size > 0 ? "check that the token in HF_TOKEN is of that account"
                                    : "put that account's token in HF_TOKEN";
}

/* The hub does not tell a caller without access whether a repository exists. */
static Status explain_code(const Endpoint *endpoint, long code)
{
    const char *kind = header_of(endpoint, "X-Error-Code");
    const char *hub = endpoint->shown_address.text;

    if (strcmp(kind, "GatedRepo") == 0) {
        return failure(STATUS_PERMISSION_DENIED,
                       "it is gated: accept its terms at %.200s%s, and %s", hub,
                       endpoint->repository, advice_on_token(endpoint));
    }
    if (strcmp(kind, "RevisionNotFound") == 0) {
        return failure(STATUS_NOT_FOUND, "the hub has no such revision of it");
    }
    if (code == 401 || code == 403 || code == 404) {
        return failure(STATUS_NOT_FOUND,
                       "no such folder, and %.200s answers %ld for it; check the name, or if it is "
                       "private to an account, %s",
                       hub, code, advice_on_token(endpoint));
    }
    return failure(code == 408 || code == 429 || code >= 500 ? STATUS_UNAVAILABLE
                                                             : STATUS_INVALID_ARGUMENT,
                   "%.200s answers %ld", hub, code);
}

static Status explain_refusal(const Endpoint *endpoint, long code)
{
    const char *message = header_of(endpoint, "X-Error-Message");
    Status status = explain_code(endpoint, code);

    return message[0] != '\0'
               ? reworded(status, "%s (the hub says: %.300s)", status.message, message)
               : status;
}

static Status perform(Endpoint *endpoint)
{
    CURLcode result = curl_easy_perform(endpoint->curl);

    TRY(endpoint->interruption);
    if (result == CURLE_HTTP_RETURNED_ERROR) {
        return explain_refusal(endpoint, response_code(endpoint));
    }
    if (result != CURLE_OK) {
        return failure(STATUS_UNAVAILABLE, "cannot download from %.200s: %s",
                       endpoint->shown_address.text,
                       endpoint->error[0] != '\0' ? endpoint->error : curl_easy_strerror(result));
    }
    return success();
}

/* Escapes a file's name for a URL, but keeps the slashes between its folders. */
static char *escape_path(CURL *curl, const char *name)
{
    char *escaped = curl_easy_escape(curl, name, 0);

    for (char *slash = escaped; slash != NULL && (slash = strstr(slash, "%2F")) != NULL;) {
        *slash++ = '/';
        memmove(slash, slash + 2, strlen(slash + 2) + 1);
    }
    return escaped;
}

static Status url_of(const Endpoint *endpoint, const char *revision, const char *name, Path *url)
{
    char *escaped_revision = curl_easy_escape(endpoint->curl, revision, 0);
    char *escaped_name = escape_path(endpoint->curl, name);
    Status status = out_of_memory("a download");

    if (escaped_revision != NULL && escaped_name != NULL) {
        size_t size = (size_t)snprintf(url->text, sizeof url->text, "%s%s/resolve/%s/%s",
                                       endpoint->address.text, endpoint->repository,
                                       escaped_revision, escaped_name);
        status = size < sizeof url->text
                     ? success()
                     : failure(STATUS_INVALID_ARGUMENT, "its address is too long");
    }
    curl_free(escaped_revision);
    curl_free(escaped_name);
    return status;
}

/* A large file is kept elsewhere, and the redirect to it has these headers in place of its own. */
static Status read_headers(const Endpoint *endpoint, RemoteFile *file)
{
    bool is_linked = header_of(endpoint, "X-Linked-Size")[0] != '\0';
    char *end = NULL;
    const char *size = header_of(endpoint, is_linked ? "X-Linked-Size" : "Content-Length");

    file->size = strtoull(size, &end, 10);
    bool has_size = end != size && *end == '\0';

    const char *etag = header_of(endpoint, is_linked ? "X-Linked-Etag" : "ETag");
    etag += starts_with(etag, "W/") ? strlen("W/") : 0;
    etag += etag[0] == '"';
    size_t length = strspn(etag, ETAG_CHARACTERS);

    if (!has_size || length == 0 || length >= sizeof file->etag ||
        (etag[length] != '"' && etag[length] != '\0') || file->commit[0] == '\0') {
        return failure(STATUS_INVALID_ARGUMENT,
                       "%.200s does not answer as a hub does, with a commit, a size and an ETag; "
                       "check HF_ENDPOINT and any proxy",
                       endpoint->shown_address.text);
    }
    memcpy(file->etag, etag, length);
    file->exists = true;
    return success();
}

static bool lacks_only_the_file(const Endpoint *endpoint)
{
    const char *kind = header_of(endpoint, "X-Error-Code");

    return response_code(endpoint) == 404 &&
           (kind[0] == '\0' || strcmp(kind, "EntryNotFound") == 0);
}

/* A proxy may answer 404 too, but only a hub says which commit lacks the file. */
static bool confirms_absence(const Endpoint *endpoint, const char *commit)
{
    return strcmp(header_of(endpoint, "X-Error-Code"), "EntryNotFound") == 0 &&
           strcmp(header_of(endpoint, "X-Repo-Commit"), commit) == 0;
}

Status endpoint_describe(Endpoint *endpoint, const char *revision, const char *name,
                         RemoteFile *file)
{
    Path url;

    *file = (RemoteFile){0};
    snprintf(file->name, sizeof file->name, "%s", name);
    TRY(url_of(endpoint, revision, name, &url));

    for (size_t redirects = 0; redirects < MOST_REDIRECTS; redirects++) {
        char *next = NULL;

        begin_request(endpoint, url.text);
        curl_easy_setopt(endpoint->curl, CURLOPT_NOBODY, 1L);
        Status status = perform(endpoint);
        if (failed(status)) {
            file->is_surely_absent = confirms_absence(endpoint, revision);
            return lacks_only_the_file(endpoint) ? success() : status;
        }

        const char *commit = header_of(endpoint, "X-Repo-Commit");
        if (is_commit_hash(commit)) {
            memcpy(file->commit, commit, sizeof file->commit);
        }

        curl_easy_getinfo(endpoint->curl, CURLINFO_REDIRECT_URL, &next);
        if (next == NULL || header_of(endpoint, "X-Linked-Size")[0] != '\0') {
            return read_headers(endpoint, file);
        }
        TRY(path_join("", next, &url));
    }
    return failure(STATUS_INVALID_ARGUMENT, "%.200s redirects without end",
                   endpoint->shown_address.text);
}

Status endpoint_fetch(Endpoint *endpoint, const RemoteFile *file, Receiver receiver)
{
    CURL *curl = endpoint->curl;
    char range[32];
    Path url;

    TRY(url_of(endpoint, file->commit, file->name, &url));
    snprintf(range, sizeof range, "%zu-", *receiver.size);

    begin_request(endpoint, url.text);
    curl_easy_setopt(curl, CURLOPT_RANGE, *receiver.size > 0 ? range : NULL);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, (long)MOST_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)MEBIBYTE / 2);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_bytes);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, endpoint);

    endpoint->file = file;
    endpoint->receiver = receiver;
    Status status = perform(endpoint);
    if (!failed(status)) {
        status = *receiver.size == file->size ? report(endpoint)
                                              : failure(STATUS_UNAVAILABLE, "it ends early");
    }
    endpoint->receiver = (Receiver){0};
    return status;
}

Status endpoint_pause(Endpoint *endpoint, double seconds)
{
    double end = system_seconds() + seconds;

    while (system_seconds() < end) {
        TRY(report(endpoint));
        system_sleep(POLL_SECONDS);
    }
    return success();
}

/* The value of a parameter of the RateLimit header, such as "api";r=0;t=55. -1 if it has none. */
static long rate_limit_parameter(const char *header, char name)
{
    for (const char *rest = strchr(header, ';'); rest != NULL; rest = strchr(rest, ';')) {
        rest += strspn(rest, "; ");
        if (rest[0] == name && rest[1] == '=') {
            return strtol(rest + 2, NULL, 10);
        }
    }
    return -1;
}

/* How long the last response asks us to stay away. Zero or less if it does not say. */
static double requested_wait(const Endpoint *endpoint)
{
    const char *limit = header_of(endpoint, "RateLimit");
    curl_off_t seconds = 0;

    /* RateLimit has the requests that remain, and the whole seconds until there are new ones. */
    if (response_code(endpoint) == 429 && rate_limit_parameter(limit, 'r') == 0) {
        return (double)rate_limit_parameter(limit, 't') + 1;
    }
    curl_easy_getinfo(endpoint->curl, CURLINFO_RETRY_AFTER, &seconds);
    return (double)seconds;
}

bool endpoint_may_retry(Endpoint *endpoint, size_t failures, Status *status)
{
    if (status->code != STATUS_UNAVAILABLE || failures >= MOST_FAILURES) {
        return false;
    }

    double seconds =
        fmax(requested_wait(endpoint), FIRST_PAUSE_SECONDS * (double)(1U << failures) / 2);
    if (seconds > LONGEST_WAIT_SECONDS) {
        *status = failure(STATUS_UNAVAILABLE, "%s, and asks for a wait of %.0f s; start again then",
                          status->message, seconds);
        return false;
    }

    log_warning("%s: %s; trying again in %.3g s", endpoint->repository, status->message, seconds);
    Status paused = endpoint_pause(endpoint, seconds);
    *status = failed(paused) ? paused : *status;
    return !failed(paused);
}
