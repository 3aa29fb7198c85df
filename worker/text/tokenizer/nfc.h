#pragma once

#include "common/buffer.h"

/* Appends Unicode's composed form of valid UTF-8. */
Status nfc_append(Text text, Buffer *output);
