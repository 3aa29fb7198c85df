/*
 * Attention over the paged pool: first every token stores its keys and values, then all attend.
 *
 * A task is a run of one sequence's tokens and one KV head. Where that gives too few, each span of
 * keys is a task. Spans are merged in the same order either way, so the bits are the same.
 */
#include <string.h>

#include "kernels/cpu/cpu.h"

enum {
    TASKS_PER_THREAD = 4
};

typedef struct {
    const Cpu *cpu;
    const Attention *attention;
    size_t group; /* The query heads of one KV head. */
    size_t partial_size;
    size_t run_count;
    size_t span_count; /* The spans of the longest context. */
    bool shares_spans;
} Job;

/* Returns one of a token's queries. The token's keys start where one more query would. */
static float *projected_query(const Attention *attention, size_t token, size_t head)
{
    return attention->projected + token * projected_width(attention) +
           head * query_stride(attention);
}

/* Returns the page table of a token's sequence, whose entries behind the window are not valid. */
static const uint32_t *pages_of(const Job *job, size_t token)
{
    const Plan *plan = job->cpu->plan;

    return plan->pages +
           plan->page_tables[job->attention->cache.table * plan->tokens.count + token];
}

static void normalize(const Job *job, float *head, const float *weight, float *output)
{
    Norm norm = {
        .residual = head,
        .values = output,
        .width = job->attention->cache.head_size,
        .epsilon = job->attention->epsilon,
    };

    job->cpu->routines->norm(&norm, 0, weight);
}

/* Gives a query or a key its norm, unless `weight` is NULL, and then RoPE. */
static void turn_head(const Job *job, size_t token, float *head, const float *weight)
{
    const Attention *attention = job->attention;

    if (weight != NULL) {
        normalize(job, head, weight, head);
    }
    job->cpu->routines->rotate(head, attention->rotations + token * attention->rotary_size,
                               attention->rotary_size);
}

static const float *vector_of(const Job *job, SiteVector vector, size_t token)
{
    return vector.base != NULL ? vector_for_row(vector, &job->cpu->plan->tokens, token) : NULL;
}

static void prepare_queries(const Job *job, size_t token)
{
    const Attention *attention = job->attention;
    const float *weight = vector_of(job, attention->query_norm, token);
    float factor = query_factor(attention->query_growth, job->cpu->plan->positions[token]);

    for (size_t head = 0; head < attention->query_heads; head++) {
        float *query = projected_query(attention, token, head);

        turn_head(job, token, query, weight);
        for (size_t index = 0; factor != 1 && index < attention->cache.head_size; index++) {
            query[index] *= factor;
        }
    }
}

/* Returns the value of a key that is not yet turned. It is made in `room` if need be. */
static const float *value_of(const Job *job, float *key, float *room)
{
    const Attention *attention = job->attention;
    float *value = key + value_distance(attention);

    if (attention->normalizes_values) {
        for (size_t index = 0; index < attention->cache.head_size; index++) {
            room[index] = 1;
        }
        normalize(job, value, room, room); /* Each weight is read before its place is written. */
        return room;
    }
    return value != key ? value : memcpy(room, key, attention->cache.head_size * sizeof *key);
}

static void store_heads(const Job *job, size_t token, float *room)
{
    const Attention *attention = job->attention;
    const float *weight = vector_of(job, attention->key_norm, token);
    size_t size = attention->cache.head_size;
    size_t position = job->cpu->plan->positions[token];
    size_t page = pages_of(job, token)[position / PAGE_TOKENS];
    float *keys = projected_query(attention, token, attention->query_heads);

    for (size_t head = 0; head < stored_heads(attention); head++) {
        KvHead store = kv_head(attention->pool, &attention->cache, head);
        float *key = keys + head * size;
        const float *value = value_of(job, key, room);

        turn_head(job, token, key, weight);
        job->cpu->routines->store_kv(&store, page * PAGE_TOKENS + position % PAGE_TOKENS, key,
                                     value);
    }
}

static void store_task(void *context, size_t run, size_t thread)
{
    const Job *job = context;

    for (size_t token = job->cpu->runs[run].first; token < job->cpu->runs[run].end; token++) {
        prepare_queries(job, token);
        store_heads(job, token, cpu_scratch(job->cpu, thread));
    }
}

/* Some queries of one KV head. A head's queries are numbered token by token. */
typedef struct {
    Span span;
    Query queries[MOST_QUERIES];
    size_t task;
    size_t first_query; /* An index among the queries of all KV heads. */
    Range spans;        /* The spans that any of these queries sees. */
} Bundle;

static Range keys_of(const Job *job, size_t token)
{
    size_t window = job->attention->window;
    size_t end = (size_t)job->cpu->plan->positions[token] + 1;

    return (Range){window > 0 ? end - smaller(end, window) : 0, end};
}

static Query query_at(const Job *job, size_t kv_head, size_t number)
{
    const Attention *attention = job->attention;
    size_t size = attention->cache.head_size;
    size_t token = number / job->group;
    size_t head = kv_head * job->group + number % job->group;

    return (Query){
        .values = projected_query(attention, token, head),
        .keys = keys_of(job, token),
        .output = attention->output + (token * attention->query_heads + head) * size,
    };
}

/*
 * Steps `done`, from zero, through a task's queries. Tasks go head by head, so that a prompt's runs
 * find that head's pages in cache.
 */
static bool next_bundle(const Job *job, size_t task, size_t *done, Bundle *bundle)
{
    const Plan *plan = job->cpu->plan;
    size_t head = task / job->run_count;
    Range run = job->cpu->runs[task % job->run_count];
    size_t first = run.first * job->group + *done;
    size_t count = smaller(MOST_QUERIES, run.end * job->group - first);

    if (count == 0) {
        return false;
    }
    for (size_t index = 0; index < count; index++) {
        bundle->queries[index] = query_at(job, head, first + index);
    }

    bundle->span = (Span){
        .head = kv_head(job->attention->pool, &job->attention->cache, head),
        .pages = pages_of(job, run.first),
        .queries = bundle->queries,
        .query_count = count,
        .scale = job->attention->scale,
        .cap = job->attention->cap,
    };
    bundle->task = task;
    bundle->first_query = head * plan->tokens.count * job->group + first;
    bundle->spans = (Range){bundle->queries[0].keys.first / SPAN_KEYS,
                            divide_up(bundle->queries[count - 1].keys.end, SPAN_KEYS)};
    *done += count;
    return true;
}

/* The next span's keys, or after the last span, those that the next task starts with. */
static KeyPages keys_after(const Job *job, const Bundle *bundle, size_t span)
{
    const KvLayer *cache = &job->attention->cache;
    bool is_last = span + 1 == bundle->spans.end;
    size_t task = bundle->task + is_last;

    if (task == job->run_count * cache->head_count) {
        return (KeyPages){0};
    }

    Range run = job->cpu->runs[task % job->run_count];
    size_t first = is_last ? keys_of(job, run.first).first : (span + 1) * SPAN_KEYS;
    size_t end = smaller(keys_of(job, run.end - 1).end, round_up(first + 1, SPAN_KEYS));

    return (KeyPages){kv_head(job->attention->pool, cache, task / job->run_count).keys,
                      pages_of(job, run.first) + first / PAGE_TOKENS,
                      divide_up(end, PAGE_TOKENS) - first / PAGE_TOKENS};
}

static void attend_span(const Job *job, Bundle *bundle, size_t span, float *partials)
{
    bundle->span.index = span;
    bundle->span.next = keys_after(job, bundle, span);
    job->cpu->routines->attend(&bundle->span, partials);
}

static float *shared_partials(const Job *job, const Bundle *bundle, size_t span)
{
    size_t queries = job->cpu->plan->tokens.count * job->attention->query_heads;

    return job->cpu->partials + (span * queries + bundle->first_query) * job->partial_size;
}

static void span_task(void *context, size_t task, size_t thread)
{
    (void)thread;
    const Job *job = context;
    size_t span = task % job->span_count;
    Bundle bundle;

    for (size_t done = 0; next_bundle(job, task / job->span_count, &done, &bundle);) {
        if (span >= bundle.spans.first && span < bundle.spans.end) {
            attend_span(job, &bundle, span, shared_partials(job, &bundle, span));
        }
    }
}

/*
 * Returns a span's partials: those that span_task has made, or else new ones, computed in `room`.
 */
static float *partials_of(const Job *job, Bundle *bundle, size_t span, float *room)
{
    if (job->shares_spans) {
        return shared_partials(job, bundle, span);
    }
    attend_span(job, bundle, span, room);
    return room;
}

/* A sink is merged last, as a span with one key whose value is zero. That is made in `room`. */
static void merge_sinks(const Job *job, const Bundle *bundle, float *merged, float *room)
{
    const Attention *attention = job->attention;
    size_t of_kv_head = job->cpu->plan->tokens.count * job->group;
    Partial *sink = memset(room, 0, job->partial_size * sizeof *room);

    sink->total = 1;
    for (size_t index = 0; index < bundle->span.query_count; index++) {
        size_t query = bundle->first_query + index;
        const float *sinks = vector_of(job, attention->sinks, query % of_kv_head / job->group);

        sink->largest =
            sinks[query / of_kv_head * job->group + query % job->group] / attention->scale;
        job->cpu->routines->merge(partial_at(merged, job->partial_size, index), sink,
                                  attention->cache.head_size, attention->scale);
    }
}

static void attend_task(void *context, size_t task, size_t thread)
{
    const Job *job = context;
    const Routines *routines = job->cpu->routines;
    size_t head_size = job->attention->cache.head_size;
    size_t size = job->partial_size;
    float *scratch = cpu_scratch(job->cpu, thread);
    Bundle bundle;

    for (size_t done = 0; next_bundle(job, task, &done, &bundle);) {
        float *merged = partials_of(job, &bundle, bundle.spans.first, scratch);

        for (size_t span = bundle.spans.first + 1; span < bundle.spans.end; span++) {
            float *later = partials_of(job, &bundle, span, scratch + MOST_QUERIES * size);

            for (size_t index = 0; index < bundle.span.query_count; index++) {
                routines->merge(partial_at(merged, size, index), partial_at(later, size, index),
                                head_size, job->attention->scale);
            }
        }
        if (job->attention->sinks.base != NULL) {
            merge_sinks(job, &bundle, merged, scratch + MOST_QUERIES * size);
        }
        for (size_t index = 0; index < bundle.span.query_count; index++) {
            const Query *query = &bundle.queries[index];

            routines->conclude(partial_at(merged, size, index), head_size, query->output);
            if (job->attention->has_gates) {
                routines->sigmoid_gate(query->values + head_size, head_size, query->output);
            }
        }
    }
}

static void find_runs(Job *job)
{
    const Plan *plan = job->cpu->plan;
    size_t longest = larger(MOST_QUERIES / job->group, 1);

    for (Range run = {0, 0}; run.first < plan->tokens.count; run.first = run.end) {
        do {
            run.end++;
        } while (run.end < smaller(run.first + longest, plan->tokens.count) &&
                 pages_of(job, run.end) == pages_of(job, run.first) &&
                 plan->positions[run.end] == plan->positions[run.end - 1] + 1);

        job->cpu->runs[job->run_count++] = run;
        job->span_count = larger(job->span_count, plan->positions[run.end - 1] / SPAN_KEYS + 1);
    }
}

void cpu_attention(Backend *backend, const Attention *attention)
{
    const Cpu *cpu = cpu_of(backend);
    const KvLayer *cache = &attention->cache;
    Job job = {cpu, attention, attention->query_heads / cache->head_count,
               partial_size(cache->head_size)};

    find_runs(&job);
    size_t tasks = job.run_count * cache->head_count;
    size_t partials = cpu->plan->tokens.count * attention->query_heads * job.span_count;
    job.shares_spans = cpu->thread_count > 1 && job.span_count > 1 &&
                       tasks < cpu->thread_count * TASKS_PER_THREAD &&
                       partials * job.partial_size <= cpu->partials_count;

    pool_run(cpu->pool, job.run_count, store_task, &job);
    if (job.shares_spans) {
        pool_run(cpu->pool, tasks * job.span_count, span_task, &job);
    }
    pool_run(cpu->pool, tasks, attend_task, &job);
}
