#include "worker/serving/names.h"

#include <stdlib.h>
#include <string.h>

#include "common/system.h"
#include "scheduler/tree.h"
#include "worker/serving/waiting.h"

static int compare_names(const void *first, const void *second)
{
    return strcmp(((const Name *)first)->text, ((const Name *)second)->text);
}

static Name *find(const Names *names, const char *text)
{
    return tree_find(&names->tree, &(Name){text}, compare_names);
}

static void destroy_name(void *name)
{
    text_format_release(((Name *)name)->format);
    free(name);
}

void names_init(Names *names, size_t most_unloaded)
{
    *names = (Names){PTHREAD_MUTEX_INITIALIZER, .most_unloaded = most_unloaded};
    system_create_condition(&names->released);
    TAILQ_INIT(&names->unloaded);
}

void names_clear(Names *names)
{
    tdestroy(names->tree, destroy_name);
    pthread_cond_destroy(&names->released);
}

TextFormat *names_share_format(Names *names, const char *text)
{
    pthread_mutex_lock(&names->mutex);
    const Name *name = find(names, text);
    TextFormat *format = name != NULL ? text_format_share(name->format) : NULL;

    pthread_mutex_unlock(&names->mutex);
    return format;
}

NameState names_state(Names *names, const char *text)
{
    pthread_mutex_lock(&names->mutex);
    const Name *name = find(names, text);
    NameState state = name != NULL ? name->state : NAME_UNKNOWN;

    pthread_mutex_unlock(&names->mutex);
    return state;
}

/* NULL for no memory. */
static Name *add(Names *names, const char *text)
{
    size_t size = strlen(text) + 1;
    Name *name = calloc(1, sizeof *name + size);
    if (name == NULL) {
        return NULL;
    }

    name->text = memcpy(name + 1, text, size);
    if (tsearch(name, &names->tree, compare_names) == NULL) {
        free(name);
        return NULL;
    }
    return name;
}

static void leave_unloaded(Names *names, Name *name)
{
    TAILQ_REMOVE(&names->unloaded, name, link);
    names->unloaded_count--;
}

Status names_claim(Names *names, const char *text, Name **claimed)
{
    Name *name = NULL;

    pthread_mutex_lock(&names->mutex);
    while ((name = find(names, text)) != NULL && name->is_claimed) {
        TRY(wait_or_give_up(&names->released, &names->mutex));
    }

    if (name == NULL) {
        name = add(names, text);
    } else if (name->state == NAME_UNLOADED) {
        leave_unloaded(names, name);
    }
    if (name != NULL) {
        name->is_claimed = true;
    }
    pthread_mutex_unlock(&names->mutex);

    *claimed = name;
    return name != NULL ? success() : out_of_memory("an adapter's name");
}

static void forget(Names *names, Name *name)
{
    tdelete(name, &names->tree, compare_names);
    destroy_name(name);
}

void names_release(Names *names, Name *name)
{
    pthread_mutex_lock(&names->mutex);
    name->is_claimed = false;

    if (name->state == NAME_UNKNOWN) {
        forget(names, name);
    } else if (name->state == NAME_UNLOADED) {
        TAILQ_INSERT_TAIL(&names->unloaded, name, link);
        names->unloaded_count++;
    }
    if (names->unloaded_count > names->most_unloaded) {
        Name *oldest = TAILQ_FIRST(&names->unloaded);
        leave_unloaded(names, oldest);
        forget(names, oldest);
    }

    pthread_cond_broadcast(&names->released);
    pthread_mutex_unlock(&names->mutex);
}

void names_set(Names *names, Name *name, NameState state, TextFormat *format)
{
    pthread_mutex_lock(&names->mutex);
    text_format_release(name->format);
    name->state = state;
    name->format = format;
    pthread_mutex_unlock(&names->mutex);
}
