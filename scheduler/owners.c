#include "scheduler/owners.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "scheduler/tree.h"

static int compare_owners(const void *first, const void *second)
{
    return strcmp(((const Owner *)first)->name, ((const Owner *)second)->name);
}

static int compare_sequences(const void *first, const void *second)
{
    return compare_ids(((const OwnedSequence *)first)->id, ((const OwnedSequence *)second)->id);
}

void owners_init(Owners *owners, Resources *resources)
{
    *owners = (Owners){.resources = resources};
    TAILQ_INIT(&owners->idle);
    TAILQ_INIT(&owners->by_age);
}

void owners_clear(Owners *owners)
{
    owners_expire(owners, INFINITY);
    tdestroy(owners->by_name, free);
    owners_init(owners, owners->resources);
}

static void enter_idle(Owners *owners, Owner *owner)
{
    TAILQ_INSERT_TAIL(&owners->idle, owner, idle_link);
    owners->idle_count++;
}

static void leave_idle(Owners *owners, Owner *owner)
{
    TAILQ_REMOVE(&owners->idle, owner, idle_link);
    owners->idle_count--;
}

static void remove_idle_owner(Owners *owners, Owner *owner)
{
    leave_idle(owners, owner);
    tdelete(owner, &owners->by_name, compare_owners);
    free(owner);
}

static Owner *find_owner(const Owners *owners, const char *name)
{
    return tree_find(&owners->by_name, &(Owner){.name = (char *)name}, compare_owners);
}

static Status add_owner(Owners *owners, const char *name, Owner **added)
{
    size_t size = strlen(name) + 1;
    if (size - 1 > MAX_OWNER_NAME) {
        return failure(STATUS_INVALID_ARGUMENT, "'owner' is over the limit of %d bytes",
                       MAX_OWNER_NAME);
    }

    if (owners->idle_count >= MAX_IDLE_OWNERS) {
        remove_idle_owner(owners, TAILQ_FIRST(&owners->idle));
    }

    Owner *owner = calloc(1, sizeof *owner + size);
    if (owner == NULL) {
        return out_of_memory("an owner");
    }
    owner->name = memcpy(owner + 1, name, size);
    if (tsearch(owner, &owners->by_name, compare_owners) == NULL) {
        free(owner);
        return out_of_memory("an owner");
    }

    enter_idle(owners, owner);
    *added = owner;
    return success();
}

Status owners_get(Owners *owners, const char *name, Owner **owner)
{
    *owner = find_owner(owners, name);

    if (*owner == NULL) {
        return add_owner(owners, name, owner);
    }
    if ((*owner)->sequences == NULL) {
        leave_idle(owners, *owner);
        enter_idle(owners, *owner);
    }
    return success();
}

void owners_forget(Owners *owners, const char *name)
{
    Owner *owner = find_owner(owners, name);

    if (owner != NULL) {
        owners_release_all(owners, owner);
        remove_idle_owner(owners, owner);
    }
}

OwnedSequence *owner_find(const Owner *owner, uint64_t id)
{
    return tree_find(&owner->sequences, &(OwnedSequence){.id = id}, compare_sequences);
}

Status owners_add(Owners *owners, Owner *owner, uint64_t id, OwnedSequence **added)
{
    bool was_idle = owner->sequences == NULL;
    OwnedSequence *owned = malloc(sizeof *owned);
    if (owned == NULL) {
        return out_of_memory("a sequence");
    }

    *owned = (OwnedSequence){.id = id, .owner = owner};
    if (tsearch(owned, &owner->sequences, compare_sequences) == NULL) {
        free(owned);
        return out_of_memory("a sequence");
    }

    if (was_idle) {
        leave_idle(owners, owner);
    }
    TAILQ_INSERT_HEAD(&owners->by_age, owned, age_link);
    owners->sequence_count++;
    *added = owned;
    return success();
}

Status owners_make_room(Owners *owners, size_t tokens, double now)
{
    const PagePool *pool = &owners->resources->pages;
    size_t limit = SPARE_KEPT_TOKENS + pool->total * pool->shape.page_tokens;
    bool may_search = now >= owners->next_search;
    OwnedSequence *next = may_search ? TAILQ_FIRST(&owners->by_age) : NULL;

    while (owners->kept_tokens + tokens > limit) {
        OwnedSequence *owned = next;

        if (owned == NULL) {
            owners->next_search = may_search ? now + 1 : owners->next_search;
            return failure(STATUS_RESOURCE_EXHAUSTED,
                           "Step sequences may keep %zu tokens in all; release sequences", limit);
        }
        next = TAILQ_NEXT(owned, age_link);
        if (owned->owner->last_heard + OWNER_SILENCE_SECONDS <= now) {
            owners_release(owners, owned);
        }
    }
    return success();
}

void owners_touch(Owners *owners, OwnedSequence *owned, double now)
{
    size_t kept_tokens = tokens_count(&owned->sequence.tokens) + SEQUENCE_COST;

    owners->kept_tokens += kept_tokens - owned->kept_tokens;
    owned->kept_tokens = kept_tokens;
    owned->last_used = now;
    TAILQ_REMOVE(&owners->by_age, owned, age_link);
    TAILQ_INSERT_TAIL(&owners->by_age, owned, age_link);
}

void owners_release(Owners *owners, OwnedSequence *owned)
{
    if (owned == NULL) {
        return;
    }

    sequence_clear(owners->resources, &owned->sequence);
    TAILQ_REMOVE(&owners->by_age, owned, age_link);
    owners->sequence_count--;
    owners->kept_tokens -= owned->kept_tokens;

    tdelete(owned, &owned->owner->sequences, compare_sequences);
    if (owned->owner->sequences == NULL) {
        enter_idle(owners, owned->owner);
    }
    free(owned);
}

void owners_release_all(Owners *owners, Owner *owner)
{
    OwnedSequence *next = NULL;

    for (OwnedSequence *owned = TAILQ_FIRST(&owners->by_age); owned != NULL; owned = next) {
        next = TAILQ_NEXT(owned, age_link);
        if (owned->owner == owner) {
            owners_release(owners, owned);
        }
    }
}

void owners_preempt(Owners *owners, OwnedSequence *owned)
{
    Sequence *sequence = &owned->sequence;

    sequence_truncate(owners->resources, sequence, 0);
    sequence_set_adapter(owners->resources, sequence, sequence->adapter);
}

size_t owners_preempt_silent(Owners *owners, double now)
{
    OwnedSequence *owned = NULL;
    size_t count = 0;

    if (now < owners->next_silence) {
        return 0;
    }

    owners->next_silence = now + OWNER_SILENCE_SECONDS;
    TAILQ_FOREACH (owned, &owners->by_age, age_link) {
        double silence = owned->owner->last_heard + OWNER_SILENCE_SECONDS;

        if (silence > now) {
            owners->next_silence = fmin(owners->next_silence, silence);
        } else if (owned->sequence.pages.count > 0 || owned->sequence.holds_adapter) {
            owners_preempt(owners, owned);
            count++;
        }
    }
    return count;
}

size_t owners_expire(Owners *owners, double cutoff)
{
    OwnedSequence *owned = TAILQ_FIRST(&owners->by_age);
    size_t count = 0;

    for (; owned != NULL && owned->last_used < cutoff; count++) {
        OwnedSequence *next = TAILQ_NEXT(owned, age_link);
        owners_release(owners, owned);
        owned = next;
    }
    return count;
}

double owners_oldest_use(const Owners *owners)
{
    return TAILQ_EMPTY(&owners->by_age) ? INFINITY : TAILQ_FIRST(&owners->by_age)->last_used;
}
