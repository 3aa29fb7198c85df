#include "common/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

#include "common/utf8.h"

static void write_directly(Text text)
{
    fwrite(text.data, 1, text.size, stderr);
}

static LogLevel enabled;
static void (*write_text)(Text text) = write_directly;

void log_enable(LogLevel level)
{
    enabled = level;
}

void log_divert(void (*sink)(Text text))
{
    write_text = sink;
}

static void compose(const char *prefix, const char *message, LogLine *line)
{
    size_t size = (size_t)snprintf(line->text, sizeof line->text, "%.60s ", prefix);

    for (; *message != '\0' && size + 5 < sizeof line->text; message++) {
        unsigned char byte = (unsigned char)*message;
        if (byte < 0x20 || byte == 0x7F) {
            size += (size_t)snprintf(line->text + size, 5, "\\x%02x", byte);
        } else {
            line->text[size++] = *message;
        }
    }
    line->text[size] = '\0';

    utf8_scrub(line->text);
    line->text[size] = '\n';
    line->size = size + 1;
}

void log_compose(LogLevel level, const char *message, LogLine *line)
{
    char prefix[64];
    struct tm calendar;
    time_t now = time(NULL);
    size_t size = strftime(prefix, sizeof prefix, "%FT%TZ ", gmtime_r(&now, &calendar));

    snprintf(prefix + size, sizeof prefix - size, "%s", level == LOG_WARNINGS ? "warning" : "info");
    compose(prefix, message, line);
}

void log_write_line(FILE *stream, const char *prefix, const char *message)
{
    LogLine line;

    compose(prefix, message, &line);
    if (stream == stderr) {
        write_text((Text){line.text, line.size});
    } else {
        fwrite(line.text, 1, line.size, stream);
    }
}

void log_write_text(const char *text)
{
    write_text(text_of(text));
}

__attribute__((format(printf, 2, 0))) static void log_event(LogLevel level, const char *format,
                                                            va_list arguments)
{
    if (level > enabled) {
        return;
    }

    char message[MAX_LOG_MESSAGE_SIZE];
    LogLine line;

    vsnprintf(message, sizeof message, format, arguments);
    log_compose(level, message, &line);
    write_text((Text){line.text, line.size});
}

void log_info(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    log_event(LOG_EVERYTHING, format, arguments);
    va_end(arguments);
}

void log_warning(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    log_event(LOG_WARNINGS, format, arguments);
    va_end(arguments);
}
