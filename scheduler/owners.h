/*
 * The sequences that callers of Step keep between steps. Each owner has its own ids, and the
 * highest step number that it has sent.
 *
 * An owner that has sent no step for a while may be dead. When others need room, its sequences are
 * preempted: they keep their tokens, and give up their pages and their hold on an adapter. So
 * between steps a sequence's length, as its owner knows it, is the count of its tokens.
 */
#pragma once

#include "scheduler/sequence.h"

#define OWNER_SILENCE_SECONDS 5.0

enum {
    MAX_OWNER_NAME = 1024,
    MAX_IDLE_OWNERS = 16384, /* Past this, the one unused for longest loses its step number. */

    /*
     * Sequences that share their pages, or were preempted, take host memory that the pool does not
     * bound. All together may keep this many tokens beyond the pool's, which is some 64 MiB.
     */
    SPARE_KEPT_TOKENS = 1 << 24,
    SEQUENCE_COST = 64, /* A sequence's own memory, in tokens. */
};

typedef struct Owner Owner;

typedef struct OwnedSequence {
    uint64_t id;
    Sequence sequence;

    Owner *owner;
    double last_used;
    size_t kept_tokens; /* Its tokens when it was last used, and SEQUENCE_COST. */
    TAILQ_ENTRY(OwnedSequence) age_link;
} OwnedSequence;

struct Owner {
    char *name;
    uint64_t highest_step;
    double last_heard;  /* When a step of its own was last in progress. */
    bool was_preempted; /* Any of its sequences may have to be computed again. */

    void *sequences; /* A tree; NULL when the owner is idle. */
    TAILQ_ENTRY(Owner) idle_link;
};

typedef struct {
    Resources *resources;
    void *by_name;
    TAILQ_HEAD(, Owner) idle; /* Both lists have the one unused for longest first. */
    TAILQ_HEAD(, OwnedSequence) by_age;
    size_t idle_count;
    size_t sequence_count;
    size_t kept_tokens;  /* The sum over the sequences. */
    double next_silence; /* No sequence can be preempted before this time. */
    double next_search; /* After a search for tokens to drop has failed, the next waits for this. */
} Owners;

void owners_init(Owners *owners, Resources *resources);
void owners_clear(Owners *owners);

/* Finds or adds an owner. It stays valid until the next call of this function. */
Status owners_get(Owners *owners, const char *name, Owner **owner);

/* Frees the owner of this name, if there is one, with its sequences and its step number. */
void owners_forget(Owners *owners, const char *name);

/* NULL if the owner has no such sequence. */
OwnedSequence *owner_find(const Owner *owner, uint64_t id);

/* Adds an empty sequence under an id that is not in use. */
Status owners_add(Owners *owners, Owner *owner, uint64_t id, OwnedSequence **added);

/* Fails unless so many more tokens may be kept. Silent owners lose their stalest sequences first.
 */
Status owners_make_room(Owners *owners, size_t tokens, double now);

void owners_touch(Owners *owners, OwnedSequence *owned, double now);

/* Frees a sequence, with its pages and its hold on an adapter. Accepts NULL. */
void owners_release(Owners *owners, OwnedSequence *owned);
void owners_release_all(Owners *owners, Owner *owner);

void owners_preempt(Owners *owners, OwnedSequence *owned);

/* Preempts the sequences of all owners that are silent, and says how many. */
size_t owners_preempt_silent(Owners *owners, double now);

/* Releases the sequences last used before `cutoff`, and says how many. */
size_t owners_expire(Owners *owners, double cutoff);

/* When the stalest sequence was last used; infinity if there is none. */
double owners_oldest_use(const Owners *owners);
