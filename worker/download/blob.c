#include "worker/download/blob.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/log.h"
#include "common/sizes.h"

#define LOCK_POLL_SECONDS 0.1

enum {
    SHA1_DIGITS = 40,
    SHA256_DIGITS = 64,
    READ_SIZE = 64 * 1024,
};

typedef struct {
    const RemoteFile *file;
    Path path;
    int descriptor;
    size_t size;
    EVP_MD_CTX *hash; /* Of those bytes. */
} Partial;

static Status disk_failure(const Partial *partial, int error)
{
    Status status = status_from_errno(error, partial->path.text);

    if (error == ENOSPC || error == EDQUOT) {
        return failure(STATUS_RESOURCE_EXHAUSTED,
                       "%s; free %zu MiB there and start again, which goes on from here, or move "
                       "the cache with HF_HOME",
                       status.message, divide_up(partial->file->size - partial->size, MEBIBYTE));
    }

    return status;
}

/* A large file's ETag is its SHA-256. A small one's is Git's: a SHA-1 with a header. */
static Status begin_hash(Partial *partial)
{
    bool is_from_git = strlen(partial->file->etag) == SHA1_DIGITS;
    char header[32];
    int size = snprintf(header, sizeof header, "blob %zu", partial->file->size);

    partial->size = 0;
    return EVP_DigestInit_ex(partial->hash, is_from_git ? EVP_sha1() : EVP_sha256(), NULL) &&
                   EVP_DigestUpdate(partial->hash, header, is_from_git ? (size_t)size + 1 : 0)
               ? success()
               : out_of_memory("a hash");
}

static bool has_right_hash(const Partial *partial)
{
    const char *etag = partial->file->etag;
    size_t digits = strspn(etag, "0123456789abcdef");
    unsigned char bytes[EVP_MAX_MD_SIZE];
    unsigned size = 0;
    char hex[2 * EVP_MAX_MD_SIZE + 1] = "";

    if (etag[digits] != '\0' || (digits != SHA1_DIGITS && digits != SHA256_DIGITS)) {
        log_warning("%s: the hub gives no hash of it, so only its size is checked",
                    partial->file->name);
        return true;
    }

    EVP_DigestFinal_ex(partial->hash, bytes, &size);
    for (size_t index = 0; index < size; index++) {
        snprintf(hex + 2 * index, 3, "%02x", bytes[index]);
    }
    return strcmp(hex, etag) == 0;
}

static Status restart(void *context)
{
    Partial *partial = context;

    if (partial->size > 0 && ftruncate(partial->descriptor, 0) != 0) {
        return disk_failure(partial, errno);
    }
    return begin_hash(partial);
}

static Status append(void *context, Text bytes)
{
    Partial *partial = context;

    while (bytes.size > 0) {
        ssize_t written = write(partial->descriptor, bytes.data, bytes.size);
        if (written < 0) {
            return disk_failure(partial, errno);
        }

        EVP_DigestUpdate(partial->hash, bytes.data, (size_t)written);
        partial->size += (size_t)written;
        bytes = text_after(bytes, (size_t)written);
    }
    return success();
}

/* Hashes what an earlier download has left. */
static Status take_up(Partial *partial)
{
    char bytes[READ_SIZE];
    struct stat found;

    TRY(begin_hash(partial));
    if (fstat(partial->descriptor, &found) != 0) {
        return disk_failure(partial, errno);
    }

    while (partial->size < (size_t)found.st_size) {
        ssize_t count = pread(partial->descriptor, bytes, sizeof bytes, (off_t)partial->size);
        if (count <= 0) {
            return disk_failure(partial, count < 0 ? errno : EIO);
        }

        EVP_DigestUpdate(partial->hash, bytes, (size_t)count);
        partial->size += (size_t)count;
    }
    return partial->size > partial->file->size ? restart(partial) : success();
}

/* A try that gets further than the others is no failure, so a download outlasts many drops. */
static Status fetch_rest(Endpoint *endpoint, Partial *partial)
{
    Receiver receiver = {append, restart, partial, &partial->size};
    size_t furthest = partial->size;
    size_t failures = 0;

    while (partial->size < partial->file->size) {
        Status status = endpoint_fetch(endpoint, partial->file, receiver);

        failures = partial->size > furthest ? 0 : failures + 1;
        furthest = larger(furthest, partial->size);
        if (failed(status) && !endpoint_may_retry(endpoint, failures, &status)) {
            return status;
        }
    }
    return success();
}

/* A wrong hash may be the fault of what was taken up, so there is a second try from the start. */
static Status fetch_checked(Endpoint *endpoint, Partial *partial)
{
    TRY(take_up(partial));

    for (int tries = 0; tries < 2; tries++) {
        TRY(fetch_rest(endpoint, partial));
        if (has_right_hash(partial)) {
            return fsync(partial->descriptor) == 0 ? success() : disk_failure(partial, errno);
        }
        TRY(restart(partial));
    }
    return failure(STATUS_INVALID_ARGUMENT, "twice, what came did not have the hash that the hub "
                                            "gives; check HF_ENDPOINT and any proxy");
}

static Status path_of(const char *folder, const RemoteFile *file, const char *suffix, Path *path)
{
    char name[sizeof file->etag + 16];

    snprintf(name, sizeof name, "%s%s", file->etag, suffix);
    return path_join(folder, name, path);
}

static Status fetch_locked(Endpoint *endpoint, const RemoteFile *file, const char *blobs,
                           const char *blob)
{
    Partial partial = {file};

    TRY(path_of(blobs, file, ".incomplete", &partial.path));
    partial.descriptor = open(partial.path.text, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (partial.descriptor < 0) {
        return disk_failure(&partial, errno);
    }

    partial.hash = EVP_MD_CTX_new();
    Status status =
        partial.hash != NULL ? fetch_checked(endpoint, &partial) : out_of_memory("a hash");
    if (!failed(status) && rename(partial.path.text, blob) != 0) {
        status = disk_failure(&partial, errno);
    }
    EVP_MD_CTX_free(partial.hash);
    close(partial.descriptor);
    return status;
}

static Status await_lock(Endpoint *endpoint, const RemoteFile *file, int descriptor,
                         const char *path)
{
    for (bool has_told = false; flock(descriptor, LOCK_EX | LOCK_NB) != 0; has_told = true) {
        if (errno != EWOULDBLOCK) {
            return status_from_errno(errno, path);
        }
        if (!has_told) {
            log_info("waiting for another process, which is downloading %s", file->name);
        }
        TRY(endpoint_pause(endpoint, LOCK_POLL_SECONDS));
    }
    return success();
}

Status blob_fetch(Endpoint *endpoint, const RemoteFile *file, const char *blobs, const char *locks)
{
    Path blob;
    Path lock;

    TRY(path_of(blobs, file, "", &blob));
    TRY(path_of(locks, file, ".lock", &lock));

    int descriptor = open(lock.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (descriptor < 0) {
        return status_from_errno(errno, lock.text);
    }

    Status status = await_lock(endpoint, file, descriptor, lock.text);
    if (!failed(status) && access(blob.text, F_OK) != 0) {
        status = fetch_locked(endpoint, file, blobs, blob.text);
    }
    close(descriptor);
    return status;
}
