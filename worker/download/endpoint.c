#include "worker/download/endpoint.h"

#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

#include "common/log.h"
#include "common/sizes.h"
#include "common/system.h"
#include "loader/hub.h"

#define DEFAULT_ENDPOINT "https://huggingface.co"
#define ETAG_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_"
#define FIRST_PAUSE_SECONDS 0.25
#define POLL_SECONDS 0.05

enum {
    MOST_REDIRECTS = 10,
    MOST_FAILURES = 5,
    CONNECT_SECONDS = 15,
    SILENT_SECONDS = 60,
    MAX_TOKEN_SIZE = 4096,
};

struct Endpoint {
    CURL *curl;
    const char *repository;
    Path address; /* It ends in a slash. */
    Buffer token;
    DownloadProgress progress;

    /* The request in progress. */
    const RemoteFile *file;
    Receiver receiver;
    bool has_body;
    Status interruption;
    char error[CURL_ERROR_SIZE];
};

static Status keep_token(Endpoint *endpoint, const char *text, const char *origin)
{
    static const char spaces[] = " \t\r\n";
    const char *start = text + strspn(text, spaces);
    size_t size = strcspn(start, spaces);

    if (start[size + strspn(start + size, spaces)] != '\0') {
        return failure(STATUS_INVALID_ARGUMENT, "%.400s has more than a token", origin);
    }
    return buffer_append(&endpoint->token, start, size);
}

static Status read_token(Endpoint *endpoint)
{
    const char *variable = getenv("HF_TOKEN");
    Buffer saved = {0};
    Path path;

    if (variable != NULL && variable[0] != '\0') {
        return keep_token(endpoint, variable, "HF_TOKEN");
    }
    TRY(hub_token_file(&path));
    if (!folder_has("", path.text)) {
        return success();
    }

    TRY(file_read_all(path.text, MAX_TOKEN_SIZE, &saved));
    Status status = keep_token(endpoint, text_of_buffer(&saved).data, path.text);
    buffer_free(&saved);
    return status;
}

Status endpoint_open(const char *repository, DownloadProgress progress, Endpoint **opened)
{
    const char *address = getenv("HF_ENDPOINT");
    Endpoint *endpoint = *opened = malloc(sizeof *endpoint);

    if (endpoint == NULL) {
        return out_of_memory("a download");
    }
    *endpoint = (Endpoint){curl_easy_init(), repository, .progress = progress};
    if (endpoint->curl == NULL) {
        return out_of_memory("a download");
    }

    address = address != NULL && address[0] != '\0' ? address : DEFAULT_ENDPOINT;
    if (!starts_with(address, "https://") && !starts_with(address, "http://")) {
        return failure(STATUS_INVALID_ARGUMENT, "HF_ENDPOINT must start with https:// or http://");
    }
    snprintf(endpoint->address.text, sizeof endpoint->address.text, "%s%s", address,
             ends_with(address, "/") ? "" : "/");
    return read_token(endpoint);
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

/* libcurl itself keeps the token from any other host, port or scheme that it is redirected to. */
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

    if (endpoint->token.size > 0 && starts_with(url, endpoint->address.text)) {
        curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
        curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, text_of_buffer(&endpoint->token).data);
    }
    endpoint->interruption = success();
    endpoint->has_body = false;
}

/* The hub does not tell a caller without access whether a repository exists. */
static Status explain_refusal(const Endpoint *endpoint, long code)
{
    const char *kind = header_of(endpoint, "X-Error-Code");
    const char *token = endpoint->token.size > 0
                            ? "check that the token in HF_TOKEN is of that account"
                            : "put that account's token in HF_TOKEN";

    if (strcmp(kind, "GatedRepo") == 0) {
        return failure(STATUS_PERMISSION_DENIED,
                       "it is gated: accept its terms at %.200s%s, and %s", endpoint->address.text,
                       endpoint->repository, token);
    }
    if (strcmp(kind, "RevisionNotFound") == 0) {
        return failure(STATUS_NOT_FOUND, "the hub has no such revision of it; check --revision");
    }
    if (code == 401 || code == 403 || code == 404) {
        return failure(STATUS_NOT_FOUND,
                       "no such folder, and %.200s answers %ld for it; check the name, or if it is "
                       "private to an account, %s",
                       endpoint->address.text, code, token);
    }
    return failure(code == 408 || code == 429 || code >= 500 ? STATUS_UNAVAILABLE
                                                             : STATUS_INVALID_ARGUMENT,
                   "%.200s answers %ld", endpoint->address.text, code);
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
                       endpoint->address.text,
                       endpoint->error[0] != '\0' ? endpoint->error : curl_easy_strerror(result));
    }
    return success();
}

static Status url_of(const Endpoint *endpoint, const char *revision, const char *name, Path *url)
{
    char *escaped_revision = curl_easy_escape(endpoint->curl, revision, 0);
    char *escaped_name = curl_easy_escape(endpoint->curl, name, 0);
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
                       endpoint->address.text);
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

Status endpoint_describe(Endpoint *endpoint, const char *revision, const char *name,
                         RemoteFile *file)
{
    Path url;

    *file = (RemoteFile){name};
    TRY(url_of(endpoint, revision, name, &url));

    for (size_t redirects = 0; redirects < MOST_REDIRECTS; redirects++) {
        char *next = NULL;

        begin_request(endpoint, url.text);
        curl_easy_setopt(endpoint->curl, CURLOPT_NOBODY, 1L);
        Status status = perform(endpoint);
        if (failed(status)) {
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
    return failure(STATUS_INVALID_ARGUMENT, "%.200s redirects without end", endpoint->address.text);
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

bool endpoint_may_retry(Endpoint *endpoint, size_t failures, Status *status)
{
    if (status->code != STATUS_UNAVAILABLE || failures >= MOST_FAILURES) {
        return false;
    }

    log_warning("%s: %s; trying again", endpoint->repository, status->message);
    Status paused = endpoint_pause(endpoint, FIRST_PAUSE_SECONDS * (double)(1U << failures) / 2);
    *status = failed(paused) ? paused : *status;
    return !failed(paused);
}
