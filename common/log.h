/*
 * One line on standard error for each event. Control characters are escaped, so a name cannot
 * forge a line or drive a terminal. Nothing is logged until log_enable(), which keeps the library
 * quiet inside a host.
 */
#pragma once

#include <stdio.h>

#include "common/buffer.h"

typedef enum {
    LOG_NOTHING,
    LOG_WARNINGS,
    LOG_EVERYTHING,
} LogLevel;

/* Call before any thread starts. */
void log_enable(LogLevel level);

void log_info(const char *format, ...) PRINTF_LIKE(1);
void log_warning(const char *format, ...) PRINTF_LIKE(1);

/* Writes "prefix message", escaped, whether or not logging is enabled. */
void log_write_line(FILE *stream, const char *prefix, const char *message);

/* Writes the program's own text as it is, in order with the lines: for a progress bar. */
void log_write_text(const char *text);

/* Gives `sink` all that would go to standard error. Call before other threads log. */
void log_divert(void (*sink)(Text text));

enum {
    MAX_LOG_MESSAGE_SIZE = 2048
};

/* With its newline. Each byte of a message may take four once it is escaped. */
typedef struct {
    char text[MAX_LOG_MESSAGE_SIZE * 4 + 64];
    size_t size;
} LogLine;

/* The line for an event that happens now. */
void log_compose(LogLevel level, const char *message, LogLine *line);
