/* The catalogue's table. One thread at a time may claim a name, and only it may change that name.
 */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "loader/text_format.h"

typedef enum {
    NAME_UNKNOWN,
    NAME_LOADED,
    NAME_UNLOADED,
} NameState;

typedef struct Name {
    const char *text;
    NameState state;
    TextFormat *format; /* NULL unless it is loaded. */

    bool is_claimed;
    TAILQ_ENTRY(Name) link; /* While it is unloaded and not claimed. */
} Name;

typedef struct {
    pthread_mutex_t mutex;
    pthread_cond_t released;
    void *tree;

    TAILQ_HEAD(, Name) unloaded; /* The oldest is first. */
    size_t unloaded_count;
    size_t most_unloaded;
} Names;

void names_init(Names *names, size_t most_unloaded);
void names_clear(Names *names);

/* Does not wait for a claim. NULL if the name is not loaded. */
TextFormat *names_share_format(Names *names, const char *text);

/* Does not wait for a claim either. */
NameState names_state(Names *names, const char *text);

/* Waits until nobody else has the name, or the work is cancelled. */
Status names_claim(Names *names, const char *text, Name **name);
void names_release(Names *names, Name *name);

/* Takes the format. */
void names_set(Names *names, Name *name, NameState state, TextFormat *format);
