#include "worker/http/pooling/floats.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "worker/http/base64.h"

enum {
    DIGITS = 9,          /* Nine significant digits tell any two floats apart. */
    MAX_FLOAT_SIZE = 24, /* More than "-1.23456789e-38," or "-0.000000123456789," needs. */
};

/*
 * Writes a magnitude from 1e-7 to below 1, which is what embeddings and probabilities hold, several
 * times faster than printf. 0.0123456791 is scaled by 10 until it has nine digits, 123456791, and
 * each step past the ninth puts a zero before them. The scale is exact, and the one rounding of the
 * product is far below the ninth digit.
 */
static char *write_fraction(double magnitude, char *next)
{
    double scale = 1e9;

    *next++ = '0';
    *next++ = '.';
    while (magnitude * scale < 1e8 - 0.5) {
        scale *= 10;
        *next++ = '0';
    }

    uint32_t digits = (uint32_t)llrint(magnitude * scale);
    for (size_t place = DIGITS; place-- > 0; digits /= 10) {
        next[place] = (char)('0' + digits % 10);
    }
    for (next += DIGITS; next[-1] == '0';) {
        next--;
    }
    return next;
}

static char *write_float(float value, char *next)
{
    double magnitude = fabs((double)value);

    if (magnitude >= 1e-7 && magnitude < 1) {
        *next = '-';
        return write_fraction(magnitude, next + (value < 0));
    }

    /* A whole number gets ".0", or a client would read an integer, and -0 would lose its sign. */
    bool is_whole = magnitude < 1e9 && magnitude == floor(magnitude);
    return next + snprintf(next, MAX_FLOAT_SIZE, is_whole ? "%.1f" : "%.9g", (double)value);
}

Status append_float_list(Buffer *buffer, const float *values, size_t count)
{
    TRY(buffer_reserve(buffer, count * MAX_FLOAT_SIZE + 2));

    char *next = buffer->data + buffer->size;
    *next++ = '[';
    for (size_t index = 0; index < count; index++) {
        *next = ',';
        next = write_float(values[index], next + (index > 0));
    }
    buffer->size = (size_t)(next - buffer->data);
    return buffer_append_string(buffer, "]");
}

Status append_float_base64(Buffer *buffer, const float *values, size_t count)
{
    TRY(buffer_append_string(buffer, "\""));
    TRY(append_base64(buffer, values, count * sizeof *values));
    return buffer_append_string(buffer, "\"");
}
