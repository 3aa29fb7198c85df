/*
 * Implements `continue_final_message`. A template cannot be asked to leave a message open, so the
 * message gets a mark at its end, and the rendered text is cut there. transformers does the same.
 */
#pragma once

#include "common/json/json.h"

/* Copies the list, with the mark after the last message's text. The caller releases `marked`. */
Status final_message_mark(json_t *messages, json_t **marked);

/* Cuts the rendered text at the mark. `messages` is the original list, without the mark. */
Status final_message_cut(const json_t *messages, Buffer *text);
