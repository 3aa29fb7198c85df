/* The value of --chat-template: a file, or the template itself. */
#pragma once

#include "worker/text/chat/chat_format.h"

/* Reads the template into the empty `source`, which stays empty on failure or without a value. */
Status template_read(const char *value, Buffer *source);

/* Warns if the template fails on the simplest chat. It may only want a system message. */
void template_try(const ChatFormat *format);
