/* Writes binary data into a response. */
#pragma once

#include "common/buffer.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "numbers are sent as they lie in memory");

Status append_base64(Buffer *buffer, const void *data, size_t size);
