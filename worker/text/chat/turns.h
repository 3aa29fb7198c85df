/* A chat's messages while they are being rewritten. A message is copied only when it changes. */
#pragma once

#include "common/json/json.h"
#include "worker/text/jinja/writing.h"

typedef struct {
    json_t *message;
    bool is_copy;
    bool has_new_content; /* `content` then stands for the message's own. */
    Writing content;
} Turn;

/* Zeroed, it is empty. Adding a turn moves the others. */
typedef struct {
    Buffer items; /* Of Turn. */
    Buffer spans; /* Of Spans, once the turns are finished. */
} Turns;

void turns_free(Turns *turns);

/* Takes the message, which may be NULL for no memory. */
Status turns_add(Turns *turns, json_t *message);

size_t turns_count(const Turns *turns);
Turn *turns_at(const Turns *turns, size_t index);

/* NULL if there is none. */
Turn *turns_last(const Turns *turns);

void turns_remove(Turns *turns, size_t index);

/* The caller releases `messages`. `own_content` is as in Chat, and lasts as long as the turns. */
Status turns_finish(Turns *turns, json_t **messages, const Spans **own_content);

/* False for a NULL turn. */
bool turn_has_role(const Turn *turn, const char *role);

Text turn_text(const Turn *turn);

/* Takes the value, which may be NULL for no memory. */
Status turn_set(Turn *turn, const char *field, json_t *value);
Status turn_unset(Turn *turn, const char *field);

/* Readies the turn's `content` for appending, with the separator after any text that it has. */
Status turn_extend(Turn *turn, const char *separator);

/* Puts the content of `first` before that of `second`, and gives `second` the fields it lacks. */
Status turn_join(Turn *first, Turn *second);
