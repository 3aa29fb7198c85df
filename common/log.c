#include "common/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#include "common/utf8.h"

static void write_directly(Text text)
{
    fwrite(text.data, 1, text.size, stderr);
}

static _Atomic LogLevel enabled;
static atomic_bool is_json;
static void (*write_text)(Text text) = write_directly;

void log_enable(LogLevel level)
{
    enabled = level;
}

void log_use_json(bool uses_json)
{
    is_json = uses_json;
}

void log_divert(void (*sink)(Text text))
{
    write_text = sink;
}

/* Appends the program's own text, for which a line always has room. */
PRINTF_LIKE(2) static void append(LogLine *line, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    line->size += (size_t)vsnprintf(line->text + line->size, sizeof line->text - line->size, format,
                                    arguments);
    va_end(arguments);
}

/* Appends text escaped, as a JSON string if quoted. Jansson would allocate, which can fail. */
static void append_text(LogLine *line, const char *text, bool is_quoted)
{
    append(line, "%s", is_quoted ? "\"" : "");

    for (; *text != '\0' && line->size < MAX_LOG_MESSAGE_SIZE * (size_t)6; text++) {
        unsigned char byte = (unsigned char)*text;

        if (byte < 0x20 || byte == 0x7F) {
            append(line, is_quoted ? "\\u%04x" : "\\x%02x", byte);
        } else if (is_quoted && (byte == '"' || byte == '\\')) {
            append(line, "\\%c", byte);
        } else {
            line->text[line->size++] = *text;
        }
    }
    append(line, "%s", is_quoted ? "\"" : "");
}

static void append_field(LogLine *line, const LogField *field)
{
    append(line, is_json ? ",\"%.40s\":" : " %.40s=", field->name);
    if (field->text != NULL) {
        append_text(line, field->text, true);
    } else {
        append(line, "%.10g", field->number);
    }
}

static void end_line(LogLine *line)
{
    append(line, "\n");
    utf8_scrub(line->text);
}

static void compose(LogLevel level, const char *message, const LogField *fields, size_t count,
                    LogLine *line)
{
    static const char *const levels[] = {
        [LOG_NOTHING] = "error", [LOG_WARNINGS] = "warning", [LOG_EVERYTHING] = "info"};
    char moment[32];
    struct tm calendar;
    time_t now = time(NULL);

    strftime(moment, sizeof moment, "%FT%TZ", gmtime_r(&now, &calendar));
    line->size = 0;
    append(line, is_json ? "{\"time\":\"%s\",\"level\":\"%s\",\"message\":" : "%s %s ", moment,
           levels[level]);
    append_text(line, message, is_json);

    for (size_t index = 0; index < count && index < MAX_LOG_FIELDS; index++) {
        append_field(line, &fields[index]);
    }
    append(line, "%s", is_json ? "}" : "");
    end_line(line);
}

void log_compose(LogLevel level, const char *message, LogLine *line)
{
    compose(level, message, NULL, 0, line);
}

void log_write_line(FILE *stream, const char *prefix, const char *message)
{
    LogLine line;

    if (is_json) {
        log_compose(LOG_NOTHING, message, &line);
    } else {
        line.size = 0;
        append(&line, "%.60s ", prefix);
        append_text(&line, message, false);
        end_line(&line);
    }

    if (stream == stderr) {
        write_text((Text){line.text, line.size});
    } else {
        fwrite(line.text, 1, line.size, stream);
    }
}

void log_write_text(const char *text)
{
    if (!is_json) {
        write_text(text_of(text));
    }
}

void log_with_fields(LogLevel level, const char *message, const LogField *fields, size_t count)
{
    LogLine line;

    if (level <= enabled) {
        compose(level, message, fields, count, &line);
        write_text((Text){line.text, line.size});
    }
}

__attribute__((format(printf, 2, 0))) static void log_event(LogLevel level, const char *format,
                                                            va_list arguments)
{
    char message[MAX_LOG_MESSAGE_SIZE];

    vsnprintf(message, sizeof message, format, arguments);
    log_with_fields(level, message, NULL, 0);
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
