/*
 * Runs schemas through the matcher for tests/support/matching.py, with a line of JSON for each
 * request and each reply. The first request has the vocabulary.
 */
#include <stdio.h>
#include <stdlib.h>

#include "common/random.h"
#include "common/system.h"
#include "worker/constraints/match/constraint.h"

typedef struct {
    Vocabulary vocabulary;
    json_t *weights; /* How likely a random answer is to take each token. */
    size_t size;
    uint32_t *mask;
    Cache *cache;
    uint64_t seed;
    uint64_t draws;
    double mask_seconds;
    size_t mask_count;
} Bench;

static void insist(Status status)
{
    if (failed(status)) {
        fprintf(stderr, "%s\n", status.message);
        abort();
    }
}

static bool allows(const Bench *bench, size_t token)
{
    return bench->mask[token / 32] >> token % 32 & 1;
}

/* Gives whether the answer may end. */
static bool fill_mask(Bench *bench, Matcher *matcher)
{
    double start = system_thread_seconds();
    bool is_complete = false;

    insist(matcher->fill_mask(matcher, bench->mask, &is_complete));
    bench->mask_seconds += system_thread_seconds() - start;
    bench->mask_count++;
    return is_complete;
}

static bool can_write(Bench *bench, Matcher *matcher, const json_t *tokens)
{
    for (size_t index = 0; index < json_array_size(tokens); index++) {
        uint32_t token = (uint32_t)json_integer_value(json_array_get(tokens, index));

        fill_mask(bench, matcher);
        if (!allows(bench, token)) {
            return false;
        }
        insist(matcher->accept(matcher, token));
    }
    return fill_mask(bench, matcher);
}

/* Whether the mask has exactly the tokens that the matcher takes when it is given them. */
static bool mask_is_exact(const Bench *bench, Matcher *matcher)
{
    for (uint32_t token = 0; token < bench->size; token++) {
        bool is_taken = matcher->accept(matcher, token).code == STATUS_OK;

        insist(is_taken ? matcher->undo(matcher, 1) : success());
        if (is_taken != allows(bench, token)) {
            return false;
        }
    }
    return true;
}

static size_t draw(Bench *bench, size_t count)
{
    return (size_t)(random_at(bench->seed, bench->draws++) % count);
}

/* Gives the vocabulary's size for the answer's end, and SIZE_MAX if nothing can come. */
static size_t draw_token(Bench *bench, bool is_complete)
{
    size_t chosen = SIZE_MAX;
    size_t total = 0;

    for (size_t token = 0; token <= bench->size; token++) {
        size_t weight = (size_t)json_integer_value(json_array_get(bench->weights, token));

        if (token < bench->size ? allows(bench, token) : is_complete) {
            total += weight;
            chosen = draw(bench, total) < weight ? token : chosen;
        }
    }
    return chosen;
}

static json_t *write_answer(Bench *bench, Matcher *matcher, size_t most_tokens)
{
    json_t *tokens = json_array();
    const char *ending = "length";

    while (json_array_size(tokens) < most_tokens) {
        size_t token = draw_token(bench, fill_mask(bench, matcher));

        if (draw(bench, 8) == 0 && !mask_is_exact(bench, matcher)) {
            ending = "wrong mask";
            break;
        }
        if (token >= bench->size) {
            ending = token == bench->size ? "stop" : "empty mask";
            break;
        }
        insist(matcher->accept(matcher, (uint32_t)token));
        json_array_append_new(tokens, json_integer((json_int_t)token));
    }
    return json_pack("[so]", ending, tokens);
}

static size_t number_in(const json_t *request, const char *name)
{
    return (size_t)json_integer_value(json_field(request, name));
}

static json_t *use_constraint(Bench *bench, const Constraint *constraint, const json_t *request)
{
    const json_t *texts = json_field(request, "texts");
    json_t *writable = json_array();
    json_t *answers = json_array();

    bench->seed = number_in(request, "seed");
    bench->draws = 0;
    bench->mask_seconds = 0;
    bench->mask_count = 0;
    for (size_t index = 0; index < json_array_size(texts) + number_in(request, "answers");
         index++) {
        const json_t *text = json_array_get(texts, index);
        Matcher *matcher = NULL;

        insist(constraint->start(constraint, &matcher));
        json_array_append_new(text != NULL ? writable : answers,
                              text != NULL
                                  ? json_boolean(can_write(bench, matcher, text))
                                  : write_answer(bench, matcher, number_in(request, "most")));
        matcher->destroy(matcher);
    }
    return json_pack("{so so sf}", "writable", writable, "answers", answers, "mask_seconds",
                     bench->mask_seconds / (double)larger(bench->mask_count, 1));
}

typedef struct {
    Workspace workspace;
    const Schema *schema;
    NotationKind notation;
    const Frame *frame;
} Compiled;

static void make_frame(void *context)
{
    Compiled *compiled = context;

    compiled->frame = frame_value(&compiled->workspace, compiled->schema, compiled->notation);
}

static json_t *serve(Bench *bench, const json_t *request)
{
    Compiled compiled = {.notation = (NotationKind)number_in(request, "notation")};
    SchemaOptions options = {json_is_true(json_field(request, "is_object")),
                             json_is_true(json_field(request, "keeps_order")),
                             json_is_true(json_field(request, "is_lenient"))};
    Constraint *constraint = NULL;
    json_t *reply = NULL;
    double start = system_thread_seconds();
    Status status = schema_compile(&compiled.workspace, json_object_get(request, "schema"), options,
                                   &compiled.schema);
    double seconds = system_thread_seconds() - start;

    if (failed(status)) {
        reply = json_pack("{ss}", "refusal", status.message);
    } else {
        insist(workspace_try(&compiled.workspace, make_frame, &compiled));
        insist(frame_constraint_create(&compiled.workspace, compiled.frame, bench->cache,
                                       &bench->vocabulary, bench->size, "", &constraint));
        workspace_finish(&compiled.workspace);
        reply = use_constraint(bench, constraint, request);
    }
    json_object_set_new(reply, "compile_seconds", json_real(seconds));
    frame_constraint_release(constraint);
    workspace_free(&compiled.workspace);
    return reply;
}

/* Each token is a list of its bytes. */
static void read_tokens(const json_t *tokens, TokenBytes *entries, Buffer *bytes)
{
    for (size_t token = 0; token < json_array_size(tokens); token++) {
        const json_t *list = json_array_get(tokens, token);

        entries[token] = (TokenBytes){(uint32_t)bytes->size, (uint32_t)json_array_size(list)};
        for (size_t index = 0; index < json_array_size(list); index++) {
            char byte = (char)json_integer_value(json_array_get(list, index));

            insist(buffer_append(bytes, &byte, 1));
        }
    }
}

static json_t *read_request(void)
{
    return json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL);
}

int main(void)
{
    json_t *first = read_request();
    size_t size = json_array_size(json_field(first, "tokens"));
    TokenBytes *entries = calloc(size + 1, sizeof *entries);
    Buffer bytes = {0};

    read_tokens(json_field(first, "tokens"), entries, &bytes);
    Bench bench = {{{entries, size, bytes.data}},
                   json_field(first, "weights"),
                   size,
                   calloc(size / 32 + 1, sizeof(uint32_t))};
    insist(cache_create(256 * MEBIBYTE, &bench.cache));

    for (json_t *request; (request = read_request()) != NULL; json_decref(request)) {
        json_t *reply = serve(&bench, request);

        json_dumpf(reply, stdout, JSON_COMPACT);
        json_decref(reply);
        puts("");
        fflush(stdout);
    }
    cache_destroy(bench.cache);
    free(bench.mask);
    free(entries);
    buffer_free(&bytes);
    json_decref(first);
    return 0;
}
