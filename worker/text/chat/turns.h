/* A chat's messages while they are being rewritten. A message is copied only when it changes. */
#pragma once

#include "common/json/json.h"
#include "worker/text/jinja/writing.h"

typedef struct {
    json_t *message;
    bool is_copy;
    bool has_new_content; /* Whether `content` replaces the message's own content. */
    Writing content;
} Turn;

/* A zeroed Turns is empty. Adding a turn invalidates pointers to the others. */
typedef struct {
    Buffer items; /* Holds Turn structs. */
    Buffer spans; /* Holds the trusted Spans of each turn, after turns_finish. */
} Turns;

void turns_free(Turns *turns);

/* Takes ownership of the message. A NULL message is reported as out of memory. */
Status turns_add(Turns *turns, json_t *message);

size_t turns_count(const Turns *turns);
Turn *turns_at(const Turns *turns, size_t index);

/* Returns NULL if there are no turns. */
Turn *turns_last(const Turns *turns);

void turns_remove(Turns *turns, size_t index);

/*
 * Makes the final list of messages, which the caller releases. `own_content` is for
 * Chat.own_content, and lasts as long as the turns.
 */
Status turns_finish(Turns *turns, json_t **messages, const Spans **own_content);

/* Returns false if `turn` is NULL. */
bool turn_has_role(const Turn *turn, const char *role);

Text turn_text(const Turn *turn);

/*
 * Sets a field of the message, and takes ownership of `value`. NULL is reported as out of memory.
 */
Status turn_set(Turn *turn, const char *field, json_t *value);
Status turn_unset(Turn *turn, const char *field);

/* Makes the turn's text empty. */
Status turn_clear(Turn *turn);

/* Prepares the turn's `content` for appending, and adds the separator if there is text already. */
Status turn_extend(Turn *turn, const char *separator);

/* Puts `start` before the turn's content, and leaves `start` empty. */
Status turn_prepend(Turn *turn, Writing *start);

/* Puts the content of `first` before that of `second`, and gives `second` the fields it lacks. */
Status turn_join(Turn *first, Turn *second);
