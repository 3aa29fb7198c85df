/* The value of --chat-template: a file, or the template itself. */
#pragma once

#include "worker/text/chat/chat_format.h"

/* `source` starts empty, and stays so if this fails or `value` is NULL or empty. */
Status template_read(const char *value, Buffer *source);

/* Warns if it fails on the simplest chat. That is no error: it may want a system message. */
void template_try(const ChatFormat *format);
