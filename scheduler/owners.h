/*
 * The sequences that callers of Step keep between steps. Such a caller is an *owner*. Each owner
 * has its own sequence ids, and the highest step number that it has sent.
 *
 * An owner that has sent no step for OWNER_SILENCE_SECONDS is *silent*, and may be dead. When
 * others need room, its sequences are preempted: they keep their tokens, and give up their pages
 * and their hold on an adapter. So between steps the length that an owner knows is the sequence's
 * count of tokens, which may be more than Sequence.length.
 */
#pragma once

#include "scheduler/sequence.h"

#define OWNER_SILENCE_SECONDS 5.0

enum {
    MAX_OWNER_NAME = 1024,

    /* Beyond this many owners without sequences, the least recently used one is forgotten. */
    MAX_IDLE_OWNERS = 16384,

    /*
     * The KV pool does not bound the tokens of sequences that share their pages or were preempted.
     * All sequences together may keep this many tokens, or 64 MiB, more than the pool holds.
     */
    SPARE_KEPT_TOKENS = 1 << 24,
    SEQUENCE_COST = 64, /* The fixed memory of a sequence counts as this many tokens. */
};

typedef struct Owner Owner;

typedef struct OwnedSequence {
    uint64_t id;
    Sequence sequence;

    Owner *owner;
    double last_used;
    size_t kept_tokens; /* The sequence's tokens at its last use, plus SEQUENCE_COST. */
    TAILQ_ENTRY(OwnedSequence) age_link;
} OwnedSequence;

struct Owner {
    char *name;
    uint64_t highest_step;
    double last_heard; /* When one of the owner's steps was last in progress. */

    void *sequences; /* A tree of OwnedSequence. An owner with none is *idle*. */
    TAILQ_ENTRY(Owner) idle_link;
};

typedef struct {
    Resources *resources;
    void *by_name;
    TAILQ_HEAD(, Owner) idle; /* Both lists start with the least recently used. */
    TAILQ_HEAD(, OwnedSequence) by_age;
    size_t idle_count;
    size_t sequence_count;
    size_t kept_tokens;  /* The sum of the sequences' `kept_tokens`. */
    double next_silence; /* No sequence can be preempted before this time. */

    /* After owners_make_room has failed, it does not search again before this time. */
    double next_search;
} Owners;

void owners_init(Owners *owners, Resources *resources);
void owners_clear(Owners *owners);

/* Finds or adds an owner. The pointer stays valid until the next call of this function. */
Status owners_get(Owners *owners, const char *name, Owner **owner);

/* Frees the owner of this name, if there is one, with its sequences and its step number. */
void owners_forget(Owners *owners, const char *name);

/* Returns NULL if the owner has no such sequence. */
OwnedSequence *owner_find(const Owner *owner, uint64_t id);

/* Adds an empty sequence under an id that is not in use. */
Status owners_add(Owners *owners, Owner *owner, uint64_t id, OwnedSequence **added);

/*
 * Makes room to keep `tokens` more tokens, by releasing silent owners' sequences, the least
 * recently used first. Fails if that is not enough.
 */
Status owners_make_room(Owners *owners, size_t tokens, double now);

/* Records a use of the sequence, and counts its tokens again. */
void owners_touch(Owners *owners, OwnedSequence *owned, double now);

/* Frees a sequence, with its pages and its hold on an adapter. Accepts NULL. */
void owners_release(Owners *owners, OwnedSequence *owned);
void owners_release_all(Owners *owners, Owner *owner);

void owners_preempt(Owners *owners, OwnedSequence *owned);

/* Preempts the sequences of all silent owners, and returns their number. */
size_t owners_preempt_silent(Owners *owners, double now);

/* Releases the sequences last used before `cutoff`, and returns their number. */
size_t owners_expire(Owners *owners, double cutoff);

/* Returns the earliest `last_used` of any sequence, or infinity if there is none. */
double owners_oldest_use(const Owners *owners);
