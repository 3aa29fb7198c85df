#include "common/status.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "common/sizes.h"
#include "common/utf8.h"

/* The most of a message that a path may take, so that the cause still fits behind it. */
enum {
    MAX_PLACE_LENGTH = 400
};

Status status_format(const char *format, ...)
{
    Status status = {.code = STATUS_INTERNAL};
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(status.message, sizeof status.message, format, arguments);
    va_end(arguments);

    utf8_scrub(status.message);
    return status;
}

Status status_prefixed(const Status *status, const char *place)
{
    size_t length = strlen(place);
    const char *ellipsis = length > MAX_PLACE_LENGTH ? "..." : "";
    const char *shown = place + length - smaller(length, MAX_PLACE_LENGTH);
    Status placed = reworded(*status, "%s%s: %s", ellipsis, shown, status->message);

    placed.place_size =
        smaller(strlen(ellipsis) + strlen(shown) + strlen(": ") + status->place_size,
                strlen(placed.message));
    return placed;
}

void status_set_parameter(Status *status, const char *parameter)
{
    snprintf(status->parameter, sizeof status->parameter, "%s", parameter);
    utf8_scrub(status->parameter);
}

/* EACCES is INTERNAL: it is the worker that lacks a permission, and not whoever called it. */
static StatusCode code_for_errno(int error_number)
{
    switch (error_number) {
    case ENOENT:
    case ENOTDIR:
        return STATUS_NOT_FOUND;
    case ENOMEM:
    case EMFILE:
    case ENFILE:
    case EAGAIN:
        return STATUS_RESOURCE_EXHAUSTED;
    case ENAMETOOLONG:
    case ELOOP:
    case EISDIR:
        return STATUS_INVALID_ARGUMENT;
    default:
        return STATUS_INTERNAL;
    }
}

Status status_of_field(const char *field, Status status)
{
    char place[STATUS_MESSAGE_SIZE];

    if (!failed(status)) {
        return status;
    }
    snprintf(place, sizeof place, "'%s'", field);
    return status_about(field, status_within(place, status));
}

Status status_of_item(const char *list, size_t index, Status status)
{
    char field[STATUS_PARAMETER_SIZE];

    if (!failed(status)) {
        return status;
    }
    snprintf(field, sizeof field, "%s[%zu]", list, index);
    return status_of_field(field, status);
}

Status status_from_errno(int error_number, const char *subject)
{
    char storage[128];
    const char *reason = strerror_r(error_number, storage, sizeof storage);

    return status_within(subject, failure(code_for_errno(error_number), "%s", reason));
}
