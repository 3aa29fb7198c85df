#include "worker/download/environment.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "loader/files/hub.h"

#define DEFAULT_ENDPOINT "https://huggingface.co"

enum {
    MAX_TOKEN_SIZE = 4096
};

/* An empty variable counts as not set. */
static const char *value_of(const char *variable)
{
    const char *value = getenv(variable);

    return value != NULL && value[0] != '\0' ? value : NULL;
}

static const char *first_that_is_set(const char *variable, const char *older_variable)
{
    return value_of(variable) != NULL ? variable : older_variable;
}

static bool is_true(const char *variable)
{
    const char *value = value_of(variable);

    return value != NULL && (strcmp(value, "1") == 0 || strcasecmp(value, "true") == 0 ||
                             strcasecmp(value, "yes") == 0 || strcasecmp(value, "on") == 0);
}

bool environment_is_offline(void)
{
    return is_true(first_that_is_set("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"));
}

Status environment_hub_address(Path *address)
{
    const char *value = value_of("HF_ENDPOINT");

    if (value != NULL && !starts_with(value, "https://") && !starts_with(value, "http://")) {
        return failure(STATUS_INVALID_ARGUMENT, "HF_ENDPOINT must start with https:// or http://");
    }
    return path_join(value != NULL ? value : DEFAULT_ENDPOINT, "", address);
}

bool environment_withholds_token(void)
{
    return is_true("HF_HUB_DISABLE_IMPLICIT_TOKEN");
}

static Status append_token(Buffer *token, const char *text, const char *origin)
{
    static const char spaces[] = " \t\r\n";
    const char *start = text + strspn(text, spaces);
    size_t size = strcspn(start, spaces);

    if (start[size + strspn(start + size, spaces)] != '\0') {
        return failure(STATUS_INVALID_ARGUMENT, "%.400s has more than a token", origin);
    }
    return buffer_append(token, start, size);
}

static Status append_saved_token(Buffer *token)
{
    Buffer saved = {0};
    Path path;

    TRY(hub_token_file(&path));
    if (!folder_has("", path.text)) {
        return success();
    }

    TRY(file_read_all(path.text, MAX_TOKEN_SIZE, &saved));
    Status status = append_token(token, text_of_buffer(&saved).data, path.text);
    buffer_free(&saved);
    return status;
}

Status environment_hub_token(Buffer *token)
{
    const char *variable = first_that_is_set("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
    const char *value = value_of(variable);

    if (environment_withholds_token()) {
        return success();
    }
    return value != NULL ? append_token(token, value, variable) : append_saved_token(token);
}
