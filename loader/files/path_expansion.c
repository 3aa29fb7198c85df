#include "loader/files/path_expansion.h"

#include <errno.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define VARIABLE_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

static Status append(Path *path, Text text)
{
    size_t used = strlen(path->text);

    if (used + text.size >= sizeof path->text) {
        return status_from_errno(ENAMETOOLONG, path->text);
    }
    memcpy(path->text + used, text.data, text.size);
    path->text[used + text.size] = '\0';
    return success();
}

/* Appends the home folder for "~" or "~user". */
static Status append_home(Path *path, Text tilde)
{
    Path user = {0};
    char storage[4096];
    struct passwd entry;
    struct passwd *found = NULL;
    const char *home = getenv("HOME");

    TRY(append(&user, text_after(tilde, 1)));
    if (user.text[0] != '\0') {
        getpwnam_r(user.text, &entry, storage, sizeof storage, &found);
    } else if (home != NULL) {
        return append(path, text_of(home));
    } else {
        getpwuid_r(getuid(), &entry, storage, sizeof storage, &found);
    }
    return append(path, found != NULL ? text_of(found->pw_dir) : tilde);
}

/* Appends the value of the variable that `*rest` starts with, and moves past its name. */
static Status append_variable(Path *path, const char **rest)
{
    const char *dollar = *rest;
    const char *closing = dollar[1] == '{' ? strchr(dollar, '}') : NULL;
    Text name = closing != NULL ? (Text){dollar + 2, (size_t)(closing - dollar) - 2}
                                : (Text){dollar + 1, strspn(dollar + 1, VARIABLE_CHARACTERS)};
    Path variable = {0};

    *rest = name.data + name.size + (closing != NULL);
    TRY(append(&variable, name));

    const char *value = getenv(variable.text);
    return append(path, value != NULL ? text_of(value) : (Text){dollar, (size_t)(*rest - dollar)});
}

Status path_expand(const char *written, Path *path)
{
    path->text[0] = '\0';
    if (written[0] == '~') {
        Text tilde = {written, strcspn(written, "/")};

        TRY(append_home(path, tilde));
        written += tilde.size;
    }

    while (*written != '\0') {
        Text plain = {written, strcspn(written, "$")};

        TRY(append(path, plain));
        written += plain.size;
        if (*written == '$') {
            TRY(append_variable(path, &written));
        }
    }
    return success();
}
