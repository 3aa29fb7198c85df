#include "worker/constraints/grammars.h"

#include <stdlib.h>
#include <sys/queue.h>

#include "common/cancellation.h"
#include "common/system.h"
#include "loader/hash.h"

#define MAX_SOURCE_SIZE (2 * MEBIBYTE)
#define MAX_WORKING_SIZE (256 * MEBIBYTE)
#define LEAST_COUNTED_SIZE (64 * KIBIBYTE) /* So that the list stays short enough to search. */
#define MAX_COMPILE_SECONDS 10.0
#define SECONDS_BETWEEN_CHECKS 0.05

enum {
    MAX_CONCURRENT_COMPILES = 16, /* Their memory is not yet in the budget. */
};

typedef struct SharedLexicon {
    Digest digest;
    Lexicon *lexicon;
    size_t users; /* Entries. It goes with the last. */
    LIST_ENTRY(SharedLexicon) link;
} SharedLexicon;

typedef struct Entry {
    Grammar grammar; /* First, so that a pointer to it is also ours. */
    Digest key;
    SharedLexicon *lexicon;
    size_t size; /* Zero while it is being compiled. */
    size_t users;
    TAILQ_ENTRY(Entry) link;
} Entry;

struct Grammars {
    size_t vocab_size;
    size_t budget;
    pthread_mutex_t lexicon_mutex; /* Held while one is made, so that it is made once. */

    pthread_mutex_t mutex; /* For the rest. */
    pthread_cond_t compiled;
    TAILQ_HEAD(, Entry) entries; /* By their last use. */
    LIST_HEAD(, SharedLexicon) lexicons;
    size_t used;
    size_t compile_count;
};

Status grammars_create(size_t vocab_size, size_t budget, Grammars **created)
{
    Grammars *grammars = *created = malloc(sizeof *grammars);
    if (grammars == NULL) {
        return out_of_memory("the grammars");
    }

    *grammars =
        (Grammars){vocab_size, budget, PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
    system_create_condition(&grammars->compiled);
    TAILQ_INIT(&grammars->entries);
    return success();
}

static void remove_entry(Grammars *grammars, Entry *entry)
{
    SharedLexicon *shared = entry->lexicon;

    TAILQ_REMOVE(&grammars->entries, entry, link);
    grammars->used -= entry->size;
    xg_grammar_destroy(entry->grammar.compiled);
    free(entry);

    if (shared != NULL && --shared->users == 0) {
        LIST_REMOVE(shared, link);
        grammars->used -= lexicon_size(shared->lexicon);
        lexicon_destroy(shared->lexicon);
        free(shared);
    }
}

static void evict_down_to(Grammars *grammars, size_t size)
{
    Entry *next = TAILQ_FIRST(&grammars->entries);

    while (next != NULL && grammars->used > size) {
        Entry *entry = next;

        next = TAILQ_NEXT(entry, link);
        if (entry->users == 0) {
            remove_entry(grammars, entry);
        }
    }
}

void grammars_destroy(Grammars *grammars)
{
    if (grammars != NULL) {
        evict_down_to(grammars, 0);
        free(grammars);
    }
}

/* NULL if there is none. */
static SharedLexicon *share_lexicon(Grammars *grammars, const Digest *digest)
{
    SharedLexicon *shared = NULL;

    pthread_mutex_lock(&grammars->mutex);
    LIST_FOREACH (shared, &grammars->lexicons, link) {
        if (digests_equal(&shared->digest, digest)) {
            shared->users++;
            break;
        }
    }
    pthread_mutex_unlock(&grammars->mutex);
    return shared;
}

static Status add_lexicon(Grammars *grammars, const Vocabulary *vocabulary, const Digest *digest,
                          SharedLexicon **added)
{
    Lexicon *lexicon = NULL;
    TRY(lexicon_create(vocabulary, grammars->vocab_size, &lexicon));

    SharedLexicon *shared = malloc(sizeof *shared);
    if (shared == NULL) {
        lexicon_destroy(lexicon);
        return out_of_memory("a grammar's vocabulary");
    }
    *shared = (SharedLexicon){*digest, lexicon, .users = 1};

    pthread_mutex_lock(&grammars->mutex);
    LIST_INSERT_HEAD(&grammars->lexicons, shared, link);
    grammars->used += lexicon_size(lexicon);
    pthread_mutex_unlock(&grammars->mutex);

    *added = shared;
    return success();
}

/* What one call asks for. */
typedef struct {
    const Vocabulary *vocabulary;
    Digest vocabulary_digest;
    Text source;
    Digest key;
} Order;

static Status compile(Grammars *grammars, const Order *order, Entry *entry)
{
    Status status = success();

    pthread_mutex_lock(&grammars->lexicon_mutex);
    entry->lexicon = share_lexicon(grammars, &order->vocabulary_digest);
    if (entry->lexicon == NULL) {
        status =
            add_lexicon(grammars, order->vocabulary, &order->vocabulary_digest, &entry->lexicon);
    }
    pthread_mutex_unlock(&grammars->lexicon_mutex);
    TRY(status);

    XgAllowance allowance = {MAX_WORKING_SIZE, MAX_COMPILE_SECONDS};
    entry->grammar.lexicon = entry->lexicon->lexicon;
    status = xg_compile(lexicon_compiler(entry->grammar.lexicon), XG_STRUCTURAL_TAG, order->source,
                        &allowance, &entry->grammar.compiled);
    return status.code == STATUS_OUT_OF_RANGE ? status_with_code(STATUS_INVALID_ARGUMENT, status)
                                              : status;
}

/* A grammar that is the only one in use is taken whatever the budget. */
static Status make_room(Grammars *grammars, const Entry *entry)
{
    evict_down_to(grammars, grammars->budget);

    bool is_alone = grammars->used == entry->size + lexicon_size(entry->grammar.lexicon);
    return grammars->used <= grammars->budget || is_alone
               ? success()
               : out_of_memory("one more grammar, while other requests hold theirs");
}

/* It lets go of the mutex while it compiles. */
static Status add_entry(Grammars *grammars, const Order *order, const Grammar **grammar)
{
    Entry *entry = malloc(sizeof *entry);
    if (entry == NULL) {
        return out_of_memory("a grammar");
    }
    *entry = (Entry){.key = order->key, .users = 1};
    TAILQ_INSERT_TAIL(&grammars->entries, entry, link);
    grammars->compile_count++;

    pthread_mutex_unlock(&grammars->mutex);
    Status status = compile(grammars, order, entry);
    size_t size = failed(status) ? 0 : xg_grammar_size(entry->grammar.compiled);
    pthread_mutex_lock(&grammars->mutex);

    grammars->compile_count--;
    pthread_cond_broadcast(&grammars->compiled);
    if (!failed(status)) {
        entry->size = larger(size, LEAST_COUNTED_SIZE);
        grammars->used += entry->size;
        status = make_room(grammars, entry);
    }
    if (failed(status)) {
        remove_entry(grammars, entry);
        return status;
    }
    *grammar = &entry->grammar;
    return success();
}

static Entry *find_entry(const Grammars *grammars, const Digest *key)
{
    Entry *entry = TAILQ_FIRST(&grammars->entries);

    while (entry != NULL && !digests_equal(&entry->key, key)) {
        entry = TAILQ_NEXT(entry, link);
    }
    return entry;
}

/* Requests that come together with one grammar wait for the first of them to compile it. */
static Status find_or_add(Grammars *grammars, const Order *order, const Grammar **grammar)
{
    for (;;) {
        Entry *entry = find_entry(grammars, &order->key);

        if (entry == NULL && grammars->compile_count < MAX_CONCURRENT_COMPILES) {
            return add_entry(grammars, order, grammar);
        }
        if (entry != NULL && entry->size > 0) {
            entry->users++;
            TAILQ_REMOVE(&grammars->entries, entry, link);
            TAILQ_INSERT_TAIL(&grammars->entries, entry, link);
            *grammar = &entry->grammar;
            return success();
        }

        system_wait_until(&grammars->compiled, &grammars->mutex,
                          system_seconds() + SECONDS_BETWEEN_CHECKS);
        TRY(cancellation_check());
    }
}

static Status get_by_source(Grammars *grammars, Order *order, const Grammar **grammar)
{
    if (order->source.size > MAX_SOURCE_SIZE) {
        return failure(STATUS_INVALID_ARGUMENT, "it is over the limit of %zu MiB as a grammar",
                       MAX_SOURCE_SIZE / MEBIBYTE);
    }
    TRY(lexicon_digest(order->vocabulary, &order->vocabulary_digest));

    Hash hash = hash_start();
    hash_bytes(&hash, &order->vocabulary_digest, sizeof(Digest));
    hash_bytes(&hash, order->source.data, order->source.size);
    TRY(hash_finish(&hash, &order->key));

    pthread_mutex_lock(&grammars->mutex);
    Status status = find_or_add(grammars, order, grammar);
    pthread_mutex_unlock(&grammars->mutex);
    return status;
}

Status grammars_get(Grammars *grammars, const Vocabulary *vocabulary, json_t *tag,
                    const Grammar **grammar)
{
    TRY(xg_check_presence());

    json_t *whole = json_pack("{ss sO}", "type", "structural_tag", "format", tag);
    char *source = json_dumps(whole, JSON_COMPACT);
    json_decref(whole);
    if (source == NULL) {
        return out_of_memory("a grammar");
    }

    Status status =
        get_by_source(grammars, &(Order){vocabulary, .source = text_of(source)}, grammar);
    free(source);
    return status;
}

void grammars_release(Grammars *grammars, const Grammar *grammar)
{
    if (grammar != NULL) {
        pthread_mutex_lock(&grammars->mutex);
        ((Entry *)grammar)->users--;
        pthread_mutex_unlock(&grammars->mutex);
    }
}
