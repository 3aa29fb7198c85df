#include "worker/constraints/answer_rules.h"

#include "common/memory_tracker.h"
#include "worker/constraints/answer_frame.h"
#include "worker/constraints/answer_syntax.h"
#include "worker/constraints/match/constraint.h"

enum {
    /*
     * A prompt looks for equal rules only among this many of the latest, to keep the work linear.
     */
    MAX_COMPARED = 8
};

struct AnswerRules {
    AnswerRules *earlier;
    ReplySyntax syntax;
    const char *tenant; /* The tenant is the adapter of the first prompt that had these rules. */

    /* The rules keep references to what they were compiled from, to compare later prompts with. */
    OutputFormat format;
    json_t *tools;
    bool is_constrained;

    Workspace workspace;
    Buffer schemas; /* Holds a `const Schema *` for each of the syntax's tools. */
    const Frame *text;
    const Frame *calls;
    const Frame *answer;
    Constraint *constraint;
};

static const Schema *const *schemas_of(const AnswerRules *rules)
{
    return (const Schema *const *)rules->schemas.data;
}

static bool member_may_be(const void *rules, size_t tool, Text key, bool is_string)
{
    unsigned wanted = is_string ? JSON_TYPE_STRING : JSON_TYPE_ANY - JSON_TYPE_STRING;

    return (schema_member_types(schemas_of(rules)[tool], key) & wanted) != 0;
}

static bool member_accepts(const void *rules, size_t tool, Text before, Text key, Text json)
{
    return schema_member_accepts(schemas_of(rules)[tool], before, key, json);
}

static size_t match_calls(const void *rules, Text text, bool *is_whole)
{
    return frame_match(((const AnswerRules *)rules)->calls, text, is_whole);
}

static void build_frames(void *context)
{
    AnswerRules *rules = context;
    Workspace *workspace = &rules->workspace;

    if (rules->tools != NULL) {
        rules->calls = frame_of_calls(workspace, &rules->syntax, schemas_of(rules));
    }
    rules->answer = frame_of_answer(workspace, &rules->syntax, rules->text, rules->calls);
}

static Status create_constraint(const Rulebook *rulebook, AnswerRules *rules)
{
    TRY(workspace_try(&rules->workspace, build_frames, rules));
    TRY(frame_constraint_create(&rules->workspace, rules->answer, rulebook->cache,
                                rules->syntax.vocabulary, rulebook->vocab_size, rules->tenant,
                                &rules->constraint));

    rules->constraint->allows_free_text = rules->syntax.text_kind == TEXT_FREE;
    workspace_finish(&rules->workspace);
    return success();
}

static Status compile(const RulesRequest *request, bool is_strict_only, AnswerRules *rules)
{
    if (request_has_format(request)) {
        TRY(output_format_compile(&rules->format, &rules->workspace, &rules->text));
    }
    TRY(tools_compile(rules->tools, &request->shape->tools, is_strict_only, &rules->workspace,
                      &rules->schemas));
    return status_of_field(request_has_format(request) ? rules->format.field : "tools",
                           create_constraint(request->rulebook, rules));
}

static void free_compiled(AnswerRules *rules)
{
    frame_constraint_release(rules->constraint);
    workspace_free(&rules->workspace);
    buffer_free(&rules->schemas);
    rules->constraint = NULL;
    rules->workspace = (Workspace){0};
}

static Status constrain(const RulesRequest *request, AnswerRules *rules)
{
    Status status = compile(request, false, rules);

    /* If the compile passed a limit, try again without the schemas of tools that lack `strict`. */
    if (status.code == STATUS_OUT_OF_RANGE && tools_have_lenient(rules->tools)) {
        free_compiled(rules);
        status = compile(request, true, rules);
    }

    rules->syntax.checker = (CallChecker){rules, member_may_be, member_accepts, match_calls};
    return status.code == STATUS_OUT_OF_RANGE ? status_with_code(STATUS_INVALID_ARGUMENT, status)
                                              : status;
}

/* Compares like json_equal, except that the order of members counts. Either may be NULL. */
/* NOLINTNEXTLINE(misc-no-recursion): Jansson limits the depth of what it parses. */
static bool is_same_json(json_t *first, json_t *second)
{
    if (first == second) {
        return true;
    }
    if (json_is_array(first) && json_is_array(second)) {
        bool is_same = json_array_size(first) == json_array_size(second);

        for (size_t index = 0; is_same && index < json_array_size(first); index++) {
            is_same = is_same_json(json_array_get(first, index), json_array_get(second, index));
        }
        return is_same;
    }
    if (!json_is_object(first) || !json_is_object(second)) {
        return json_equal(first, second);
    }

    void *one = json_object_iter(first);
    void *other = json_object_iter(second);
    while (one != NULL && other != NULL &&
           text_equals((Text){json_object_iter_key(one), json_object_iter_key_len(one)},
                       (Text){json_object_iter_key(other), json_object_iter_key_len(other)}) &&
           is_same_json(json_object_iter_value(one), json_object_iter_value(other))) {
        one = json_object_iter_next(first, one);
        other = json_object_iter_next(second, other);
    }
    return one == NULL && other == NULL;
}

static AnswerRules *find_same(const AnswerRules *rules)
{
    AnswerRules *other = rules->earlier;

    for (size_t count = 0; other != NULL && count < MAX_COMPARED; count++, other = other->earlier) {
        if (reply_syntax_equals(&rules->syntax, &other->syntax) &&
            rules->is_constrained == other->is_constrained &&
            rules->format.kind == other->format.kind &&
            is_same_json(rules->format.value, other->format.value) &&
            is_same_json(rules->tools, other->tools)) {
            return other;
        }
    }
    return NULL;
}

static void destroy_latest(AnswerRules **list)
{
    AnswerRules *rules = *list;

    *list = rules->earlier;
    free_compiled(rules);
    reply_syntax_free(&rules->syntax);
    output_format_free(&rules->format);
    json_decref(rules->tools);
    tracked_free(rules);
}

/* Puts the request's rules, not yet compiled, at the head of the list. */
static Status add_rules(const RulesRequest *request, const Prompt *prompt, AnswerRules **list)
{
    AnswerRules *rules = tracked_calloc(1, sizeof *rules);
    if (rules == NULL) {
        return out_of_memory("a constraint");
    }

    rules->earlier = *list;
    rules->tenant = prompt->adapter;
    rules->format = request->shape->format;
    json_incref(rules->format.value);
    rules->tools = request_may_call(request) ? json_incref(request->chat->tools) : NULL;
    rules->is_constrained = request_is_constrained(request);
    *list = rules;
    return answer_syntax_write(request, prompt, &rules->syntax);
}

Status answer_rules_apply(const RulesRequest *request, Prompt *prompt, AnswerRules **list)
{
    bool is_constrained = request_is_constrained(request);

    if (!is_constrained && request->chat == NULL) {
        return success();
    }
    if (prompt->vocabulary == NULL) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "a constraint needs a tokenizer.json, and the model has none");
    }
    TRY(add_rules(request, prompt, list));

    AnswerRules *rules = find_same(*list);
    if (rules != NULL) {
        destroy_latest(list);
    } else {
        rules = *list;
        TRY(is_constrained ? constrain(request, rules) : success());
    }
    prompt->syntax = &rules->syntax;
    prompt->constraint = is_constrained ? rules->constraint : prompt->constraint;
    return success();
}

void answer_rules_destroy(AnswerRules *list)
{
    while (list != NULL) {
        destroy_latest(&list);
    }
}
