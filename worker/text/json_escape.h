/* Escapes the bytes that cannot stand for themselves in a JSON string. */
#pragma once

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

enum {
    JSON_ESCAPE_SIZE = sizeof "\\u001f"
};

/* Writes a byte's escape, such as \n or \u001f, and a NUL. Returns false if the byte needs none. */
static inline bool json_escape_byte(unsigned char byte, char escape[JSON_ESCAPE_SIZE])
{
    static const char specials[] = "\"\\\b\f\n\r\t";
    static const char letters[] = "\"\\bfnrt";

    if (byte >= ' ' && byte != '"' && byte != '\\') {
        return false;
    }

    const char *special = memchr(specials, byte, sizeof specials - 1);
    if (special != NULL) {
        memcpy(escape, (char[]){'\\', letters[special - specials], '\0'}, 3);
    } else {
        snprintf(escape, JSON_ESCAPE_SIZE, "\\u%04x", byte);
    }
    return true;
}
