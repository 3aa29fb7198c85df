/*
 * The log has one line on standard error for each event. Control characters are escaped, so a name
 * cannot forge a line or drive a terminal. Nothing is logged until log_enable(), which keeps the
 * library quiet inside a host program.
 */
#pragma once

#include <stdio.h>

#include "common/buffer.h"

typedef enum {
    LOG_NOTHING,
    LOG_WARNINGS,
    LOG_EVERYTHING,
} LogLevel;

/* Call both before other threads log. With JSON, each line is an object. */
void log_enable(LogLevel level);
void log_use_json(bool uses_json);

void log_info(const char *format, ...) PRINTF_LIKE(1);
void log_warning(const char *format, ...) PRINTF_LIKE(1);

/* A named value of an event. If `text` is NULL, the value is `number`. */
typedef struct {
    const char *name;
    const char *text;
    double number;
} LogField;

enum {
    MAX_LOG_FIELDS = 16
};

void log_with_fields(LogLevel level, const char *message, const LogField *fields, size_t count);

/* Writes "prefix message", escaped, whether or not logging is enabled. */
void log_write_line(FILE *stream, const char *prefix, const char *message);

/* Writes text unescaped, such as a progress bar. It does nothing if the log is JSON. */
void log_write_text(const char *text);

/* Sends all output to `sink` instead of standard error. Call this before other threads log. */
void log_divert(void (*sink)(Text text));

enum {
    MAX_LOG_MESSAGE_SIZE = 2048
};

/* A line with its newline. An escaped byte takes up to six bytes, and a field's name up to 40. */
typedef struct {
    char text[MAX_LOG_MESSAGE_SIZE * 6 + (MAX_LOG_FIELDS + 2) * 64];
    size_t size;
} LogLine;

/* Formats the line for an event that happens now, without writing it. */
void log_compose(LogLevel level, const char *message, LogLine *line);
