/*
 * The result of everything that can fail: a code and a message for the user.
 *
 * A Status is a plain value. It owns no memory, so reporting an error cannot itself fail, and its
 * message is always valid UTF-8, whatever file or request it quotes.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The numbers are gRPC's. */
typedef enum {
    STATUS_OK = 0,
    STATUS_CANCELLED = 1,
    STATUS_INVALID_ARGUMENT = 3,
    STATUS_NOT_FOUND = 5,
    STATUS_ALREADY_EXISTS = 6,
    STATUS_PERMISSION_DENIED = 7,
    STATUS_RESOURCE_EXHAUSTED = 8,
    STATUS_FAILED_PRECONDITION = 9,
    STATUS_ABORTED = 10,
    STATUS_OUT_OF_RANGE = 11,
    STATUS_UNIMPLEMENTED = 12,
    STATUS_INTERNAL = 13,
    STATUS_UNAVAILABLE = 14,
    STATUS_UNAUTHENTICATED = 16,
} StatusCode;

enum {
    STATUS_MESSAGE_SIZE = 1020,
    STATUS_PARAMETER_SIZE = 64,
};

/* Tells apart failures that share a gRPC code and need different HTTP statuses. */
typedef enum {
    CAUSE_UNSPECIFIED,
    CAUSE_OUT_OF_MEMORY,
    CAUSE_PROMPT_TOO_LONG,
} StatusCause;

typedef struct {
    StatusCode code;
    StatusCause cause;
    size_t place_size; /* The bytes that status_within has put in front of the message. */
    char message[STATUS_MESSAGE_SIZE];
    char parameter[STATUS_PARAMETER_SIZE]; /* The request's field that is at fault, or empty. */
} Status;

#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))

/* Returns from the calling function if `expression` fails. */
#define TRY(expression)              \
    do {                             \
        Status tried = (expression); \
        if (failed(tried)) {         \
            return tried;            \
        }                            \
    } while (0)

/* These are macros so that a static analyser sees which code comes out. */
#define failed(status) ((status).code != STATUS_OK)
#define failure(code, ...) status_with_code(code, status_format(__VA_ARGS__))
#define failure_of(cause, code, ...) status_with_cause(cause, failure(code, __VA_ARGS__))
#define out_of_memory(what) \
    failure_of(CAUSE_OUT_OF_MEMORY, STATUS_RESOURCE_EXHAUSTED, "out of memory for %s", what)

/* Returns the failure with another message, but the same code and cause. */
#define reworded(status, ...) failure_of((status).cause, (status).code, __VA_ARGS__)

/* Nearly every call returns this, so it does not zero the 1 KiB of message that nobody reads. */
static inline Status success(void)
{
    Status status;

    status.code = STATUS_OK;
    status.cause = CAUSE_UNSPECIFIED;
    status.place_size = 0;
    status.message[0] = '\0';
    status.parameter[0] = '\0';
    return status;
}

static inline Status status_with_code(StatusCode code, Status status)
{
    status.code = code;
    return status;
}

static inline Status status_with_cause(StatusCause cause, Status status)
{
    status.cause = cause;
    return status;
}

/* Use failure() instead. */
Status status_format(const char *format, ...) PRINTF_LIKE(1);

/* Use status_within() instead. */
Status status_prefixed(const Status *status, const char *place);

/*
 * Says where a failure happened, as "place: message". It drops the parameter, which would now be a
 * field of that place and not of the request. Success passes through.
 */
static inline Status status_within(const char *place, Status status)
{
    if (!failed(status)) {
        return status;
    }
    return status_with_code(status.code, status_prefixed(&status, place));
}

/* Use status_about() instead. */
void status_set_parameter(Status *status, const char *parameter);

/* Names the request's field that a failure is about. Success passes through. */
static inline Status status_about(const char *parameter, Status status)
{
    StatusCode code = status.code;

    if (failed(status)) {
        status_set_parameter(&status, parameter);
    }
    return status_with_code(code, status);
}

/* Combines status_within and status_about: "'field': message". Success passes through. */
Status status_of_field(const char *field, Status status);

/* Like status_of_field, for the field "list[index]". */
Status status_of_item(const char *list, size_t index, Status status);

/* The failure that fits a system call's `error_number`, as "subject: reason". */
Status status_from_errno(int error_number, const char *subject);
