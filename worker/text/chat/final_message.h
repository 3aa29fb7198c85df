/*
 * Continuing a chat's final message. A template cannot be asked to leave a message open, so the
 * message gets a mark at its end, and the rendered text is cut there. transformers does the same.
 */
#pragma once

#include "common/json/json.h"

/* The caller releases `marked`, a copy of the list. */
Status final_message_mark(json_t *messages, json_t **marked);

/* `messages` are those without the mark. */
Status final_message_cut(const json_t *messages, Buffer *text);
