#include "worker/serving/catalogue/names.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/system.h"
#include "scheduler/tree.h"
#include "worker/serving/catalogue/waiting.h"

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
    text_format_release(((Name *)name)->version.format);
    free((char *)((Name *)name)->flag.path);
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

NamedVersion names_share_version(Names *names, const char *text)
{
    pthread_mutex_lock(&names->mutex);
    const Name *name = find(names, text);
    NamedVersion version = name != NULL ? name->version : (NamedVersion){0};

    text_format_share(version.format);
    pthread_mutex_unlock(&names->mutex);
    return version;
}

NameState names_state(Names *names, const char *text)
{
    pthread_mutex_lock(&names->mutex);
    const Name *name = find(names, text);
    NameState state = name != NULL ? name->state : NAME_UNKNOWN;

    pthread_mutex_unlock(&names->mutex);
    return state;
}

size_t names_stale_count(Names *names)
{
    pthread_mutex_lock(&names->mutex);
    size_t count = names->stale_count;

    pthread_mutex_unlock(&names->mutex);
    return count;
}

Following names_following(Names *names, const char *text)
{
    pthread_mutex_lock(&names->mutex);
    const Name *name = find(names, text);
    Following following = name != NULL ? name->following : (Following){0};

    pthread_mutex_unlock(&names->mutex);
    if (following.supply.roots != NULL) {
        following.supply.path = text; /* The name's own copy may be freed at any moment. */
    }
    return following;
}

/* While one request checks a name or loads it, the others use the old version for a second more. */
static bool is_due(const Name *name, double time)
{
    double interval = name->is_claimed ? 2 * CHECK_SECONDS : CHECK_SECONDS;

    return name->following.supply.path != NULL && time > name->following.check_time + interval;
}

bool names_is_due(Names *names, const char *text)
{
    double now = system_seconds();

    pthread_mutex_lock(&names->mutex);
    const Name *name = find(names, text);
    bool needs_check = name != NULL && is_due(name, now);

    pthread_mutex_unlock(&names->mutex);
    return needs_check;
}

bool names_find_due(Names *names, uint64_t handle, double time, char text[MAX_ADAPTER_NAME + 1])
{
    pthread_mutex_lock(&names->mutex);
    const Name *name = LIST_FIRST(&names->by_handle[handle % HANDLE_BUCKETS]);

    while (name != NULL && (name->version.handle != handle || !is_due(name, time))) {
        name = LIST_NEXT(name, handle_link);
    }
    if (name != NULL) {
        snprintf(text, MAX_ADAPTER_NAME + 1, "%s", name->text);
    }
    pthread_mutex_unlock(&names->mutex);
    return name != NULL;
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
    } else if (name->state == NAME_UNLOADED && name->flag.path == NULL) {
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

    if (name->state == NAME_UNKNOWN && name->flag.path == NULL) {
        forget(names, name);
    } else if (name->state == NAME_UNLOADED && name->flag.path == NULL) {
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

/* With the mutex. */
static void set_following(Names *names, Name *name, const Following *following)
{
    names->stale_count -= name->following.is_stale;
    names->stale_count += following->is_stale;
    name->following = *following;
}

void names_set(Names *names, Name *name, NameState state, NamedVersion version)
{
    pthread_mutex_lock(&names->mutex);
    if (name->state == NAME_LOADED) {
        LIST_REMOVE(name, handle_link);
    }
    if (state == NAME_LOADED) {
        LIST_INSERT_HEAD(&names->by_handle[version.handle % HANDLE_BUCKETS], name, handle_link);
    } else {
        set_following(names, name, &(Following){0});
    }
    text_format_release(name->version.format);
    name->state = state;
    name->version = version;
    pthread_mutex_unlock(&names->mutex);
}

void names_set_following(Names *names, Name *name, const Following *following)
{
    pthread_mutex_lock(&names->mutex);
    set_following(names, name, following);
    pthread_mutex_unlock(&names->mutex);
}

Status names_set_flag(Name *name, const Supply *flag)
{
    if (name->flag.path == NULL) {
        name->flag = *flag;
        name->flag.path = strdup(flag->path);
    }
    return name->flag.path != NULL ? success() : out_of_memory("an adapter's path");
}
