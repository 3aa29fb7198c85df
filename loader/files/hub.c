#include "loader/files/hub.h"

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/sizes.h"
#include "loader/files/path_expansion.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_."

enum {
    MAX_HUB_NAME = 200,
    COMMIT_DIGITS = 40,
    SHARED_HASH_DIGITS = 64,
};

typedef struct {
    const char *variable;
    const char *below;
} Place;

/* Uses the first of the places whose variable is set, in the same order as huggingface_hub. */
static Status find_place(const Place *places, const char *otherwise, Path *found)
{
    Path written;
    Path expanded;

    TRY(path_join("", otherwise, &written));
    for (const Place *place = places; place->variable != NULL; place++) {
        const char *value = getenv(place->variable);

        if (value != NULL && value[0] != '\0') {
            TRY(place->below != NULL ? path_join(value, place->below, &written)
                                     : path_join("", value, &written));
            break;
        }
    }

    /* huggingface_hub expands twice, so "$DATA" may stand for "~/x". */
    TRY(path_expand(written.text, &expanded));
    return path_expand(expanded.text, found);
}

static Status find_cache(Path *cache)
{
    static const Place places[] = {
        {"HF_HUB_CACHE"},
        {"HUGGINGFACE_HUB_CACHE"},
        {"HF_HOME", "hub"},
        {"XDG_CACHE_HOME", "huggingface/hub"},
        {0},
    };

    return find_place(places, "~/.cache/huggingface/hub", cache);
}

Status hub_token_file(Path *path)
{
    static const Place places[] = {
        {"HF_TOKEN_PATH"},
        {"HF_HOME", "token"},
        {"XDG_CACHE_HOME", "huggingface/token"},
        {0},
    };

    return find_place(places, "~/.cache/huggingface/token", path);
}

/* The length of the owner in "owner/model"; zero for any other form. */
static size_t owner_length(const char *name)
{
    size_t owner = strspn(name, NAME_CHARACTERS);
    if (name[0] == '.' || name[owner] != '/' || strlen(name) > MAX_HUB_NAME) {
        return 0;
    }

    const char *model = name + owner + 1;
    return model[0] != '\0' && model[strspn(model, NAME_CHARACTERS)] == '\0' ? owner : 0;
}

bool is_hub_name(const char *name)
{
    size_t owner = owner_length(name);

    return owner > 0 && name[owner + 1] != '.';
}

bool hub_parse_source(const char *text, HubSource *source)
{
    size_t owner = strcspn(text, "/@");
    size_t path = strcspn(text, "@");

    if (text[owner] != '/' || strlen(text) >= PATH_MAX) {
        return false;
    }

    size_t name = owner + 1 + strcspn(text + owner + 1, "/@");
    size_t below = smaller(name + 1, path);
    size_t end = path > below && text[path - 1] == '/' ? path - 1 : path;

    snprintf(source->name.text, PATH_MAX, "%.*s", (int)name, text);
    snprintf(source->subfolder.text, PATH_MAX, "%.*s", (int)(end - below), text + below);
    snprintf(source->revision.text, PATH_MAX, "%s", text[path] == '@' ? text + path + 1 : "main");

    /* The subfolder becomes part of a path in the cache, which it must not leave. */
    return is_hub_name(source->name.text) && memmem(text, path, "/.", 2) == NULL &&
           memmem(text, path, "//", 2) == NULL;
}

Status hub_check_revision(const char *revision)
{
    size_t length = strlen(revision);

    if (length == 0 || length > MAX_HUB_NAME || strspn(revision, NAME_CHARACTERS "/+") != length ||
        revision[0] == '/' || strstr(revision, "..") != NULL) {
        return failure(STATUS_INVALID_ARGUMENT, "'%.200s' is no branch, tag or commit", revision);
    }
    return success();
}

bool is_commit_hash(const char *text)
{
    return strlen(text) == COMMIT_DIGITS && strspn(text, "0123456789abcdef") == COMMIT_DIGITS;
}

Status hub_repository(const char *name, Path *repository, Path *locks)
{
    int owner = (int)owner_length(name);
    char entry[MAX_HUB_NAME + 32];
    Path cache;

    TRY(find_cache(&cache));
    snprintf(entry, sizeof entry, ".locks/models--%.*s--%s", owner, name, name + owner + 1);
    TRY(path_join(cache.text, entry, locks));
    return path_join(cache.text, entry + strlen(".locks/"), repository);
}

static Status not_cached(const char *name, const char *cache)
{
    bool has_old_variable = getenv("TRANSFORMERS_CACHE") != NULL;

    return failure(STATUS_NOT_FOUND,
                   "no such folder, and not in the Hugging Face cache at %.400s; "
                   "fetch it with 'hf download %s', or serve it without HF_HUB_OFFLINE and "
                   "TRANSFORMERS_OFFLINE%s",
                   cache, name,
                   has_old_variable ? ", or set HF_HUB_CACHE: TRANSFORMERS_CACHE is not read" : "");
}

/* `revision` is a commit's hash, or what a reference holds. */
static Status name_snapshot(const char *name, const char *repository, Text revision, Path *folder)
{
    static const char spaces[] = " \t\r\n";
    char entry[MAX_HUB_NAME + 32];

    revision = text_after(revision, strspn(revision.data, spaces));
    size_t length = strcspn(revision.data, spaces);

    if (length == 0 || length > MAX_HUB_NAME || revision.data[0] == '.' ||
        strspn(revision.data, NAME_CHARACTERS) != length) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "%s, where the hash of a commit was expected; 'hf download %s' writes it "
                       "again",
                       revision.size == 0 ? "empty" : "damaged", name);
    }

    snprintf(entry, sizeof entry, "snapshots/%.*s", (int)length, revision.data);
    TRY(path_join(repository, entry, folder));
    if (!is_folder(folder->text)) {
        return failure(STATUS_NOT_FOUND,
                       "it names %s, which is not in the cache; fetch it with 'hf download %s'",
                       entry, name);
    }
    return success();
}

static Status find_snapshot(const char *name, const char *branch, Path *folder)
{
    Path cache;
    Path repository;
    Path references;
    Path reference;
    Buffer revision = {0};

    TRY(find_cache(&cache));
    TRY(hub_repository(name, &repository, &(Path){0}));
    TRY(path_join(repository.text, "refs", &references));
    TRY(path_join(references.text, branch, &reference));
    TRY(folder_check_access(repository.text));

    if (!folder_has(repository.text, "snapshots") && !folder_has("", reference.text)) {
        return not_cached(name, cache.text);
    }
    if (is_commit_hash(branch)) {
        return name_snapshot(name, repository.text, text_of(branch), folder);
    }
    if (!folder_has("", reference.text)) {
        return failure(STATUS_NOT_FOUND,
                       "the cache has no refs/%s for it, as when another revision was "
                       "downloaded; name a folder in %.400s/snapshots, or run 'hf download %s'",
                       branch, repository.text, name);
    }

    TRY(file_read_all(reference.text, MEBIBYTE, &revision));
    Status status = name_snapshot(name, repository.text, text_of_buffer(&revision), folder);
    buffer_free(&revision);
    return status_within(reference.text, status);
}

Status hub_resolve(const char *name, const char *revision, Path *folder)
{
    if (is_folder(name)) {
        return path_join("", name, folder);
    }
    if (folder_has("", name)) {
        return status_within(name, failure(STATUS_INVALID_ARGUMENT,
                                           "not a folder; name the folder that holds config.json "
                                           "and the safetensors weights"));
    }
    TRY(folder_check_access(name));

    return status_within(
        name, is_hub_name(name) ? find_snapshot(name, revision != NULL ? revision : "main", folder)
                                : failure(STATUS_NOT_FOUND, "no such folder"));
}

/* Whether `target` is CACHE/blobs/AB/ABCDEF... for the repository CACHE/models--OWNER--NAME. */
static bool is_shared_blob(const char *repository, const char *target)
{
    const char *name = strrchr(repository, '/');
    if (name == NULL || strstr(name, "--") == NULL) {
        return false;
    }

    size_t cache = (size_t)(name - repository);
    if (strncmp(target, repository, cache) != 0 || !starts_with(target + cache, "/blobs/")) {
        return false;
    }

    const char *prefix = target + cache + strlen("/blobs/");
    const char *hash = strrchr(target, '/') + 1;
    return hash == prefix + strlen("AB/") && strncmp(prefix, hash, 2) == 0 &&
           strlen(hash) == SHARED_HASH_DIGITS &&
           strspn(hash, "0123456789abcdef") == SHARED_HASH_DIGITS;
}

/* The real path of the folder that a link's first step leads into; empty if there is none. */
static Path first_stop(const char *folder, const char *link)
{
    Path step = {0};
    Path stop;
    Path real;

    if (readlink(link, step.text, sizeof step.text - 1) < 0 ||
        failed(path_join(step.text[0] == '/' ? "" : folder, step.text, &stop))) {
        return (Path){""};
    }
    return realpath(dirname(stop.text), real.text) != NULL ? real : (Path){""};
}

bool hub_is_own_blob(const char *folder, const char *link, const char *target)
{
    const char *snapshots = strstr(folder, "/snapshots/");

    for (; snapshots != NULL; snapshots = strstr(snapshots + 1, "/snapshots/")) {
        Path repository = {0};
        Path blobs;

        memcpy(repository.text, folder, (size_t)(snapshots - folder));
        if (failed(path_join(snapshots > folder ? repository.text : "/", "blobs", &blobs))) {
            return false;
        }
        if (starts_with(target, blobs.text) && target[strlen(blobs.text)] == '/') {
            return true;
        }

        /* Shared blobs also hold other repositories' files, so the link must go through `blobs`. */
        if (is_shared_blob(repository.text, target) &&
            strcmp(first_stop(folder, link).text, blobs.text) == 0) {
            return true;
        }
    }
    return false;
}

Status hub_refuse_repository(const char *folder)
{
    if (folder_has(folder, "snapshots") &&
        (folder_has(folder, "refs") || folder_has(folder, "blobs"))) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "this is a repository in a Hugging Face cache; name one of the folders in "
                       "its snapshots");
    }
    return success();
}
