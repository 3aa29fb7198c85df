#include "worker/constraints/answer_rules.h"

#include <stdlib.h>

#include "worker/constraints/answer_tag.h"
#include "worker/constraints/guide.h"
#include "worker/constraints/schema.h"

struct AnswerRules {
    Grammars *grammars;
    ReplySyntax syntax;
    GrammarConstraint constraint;
};

static bool may_call(const RulesRequest *request)
{
    return request->chat != NULL &&
           tools_may_be_called(request->chat->tools, &request->shape->tools);
}

static bool must_call(const RulesRequest *request)
{
    return may_call(request) && request->shape->tools.choice == TOOLS_REQUIRED;
}

static bool has_format(const RulesRequest *request)
{
    return request->shape->format.kind != FORMAT_TEXT;
}

static bool separates_reasoning(const RulesRequest *request)
{
    return request->chat != NULL &&
           (request->shape->separates_reasoning || request->rulebook->separates_reasoning);
}

static Status write_syntax(const RulesRequest *request, const Prompt *prompt, ReplySyntax *syntax)
{
    const ToolUse *use = &request->shape->tools;

    syntax->vocabulary = prompt->vocabulary;
    if (may_call(request)) {
        syntax->is_single = use->is_single || use->name.size > 0;
        syntax->lacks_text = must_call(request) || has_format(request);
        reply_syntax_add_calls(syntax, request->call_format);
        TRY(tools_list_names(request->chat->tools, use, &syntax->names));
    }
    return separates_reasoning(request)
               ? reply_syntax_add_reasoning(syntax, prompt->tokens, prompt->token_count)
               : success();
}

static Status write_calls(const RulesRequest *request, const ReplySyntax *syntax,
                          bool is_strict_only, size_t *nodes, json_t **calls)
{
    json_t *schemas = json_array();
    Status status =
        tools_narrow(request->chat->tools, &request->shape->tools, is_strict_only, nodes, schemas);

    if (failed(status)) {
        json_decref(schemas);
        return status;
    }
    *calls = tag_of_calls(syntax, schemas);
    return success();
}

/* Takes both. */
static json_t *join(const RulesRequest *request, const ReplySyntax *syntax, json_t *text,
                    json_t *calls)
{
    if (!may_call(request) || must_call(request)) {
        json_decref(must_call(request) ? text : calls);
        return tag_after_reasoning(syntax, must_call(request) ? calls : text, false);
    }
    return has_format(request)
               ? tag_after_reasoning(syntax, tag_of_either(text, calls), false)
               : tag_after_reasoning(syntax, tag_of_text_and_calls(syntax, calls), true);
}

static Status compile(const RulesRequest *request, bool is_strict_only, AnswerRules *rules)
{
    const ReplySyntax *syntax = &rules->syntax;
    size_t nodes = MAX_SCHEMA_NODES;
    json_t *text = NULL;
    json_t *calls = NULL;

    if (has_format(request)) {
        TRY(output_format_tag(&request->shape->format, &nodes, &text));
    }
    Status status = may_call(request) ? write_calls(request, syntax, is_strict_only, &nodes, &calls)
                                      : success();
    if (failed(status)) {
        json_decref(text);
        return status;
    }

    json_t *tag = join(request, syntax, text, calls);
    status = grammars_get(rules->grammars, syntax->vocabulary, tag, &rules->constraint.grammar);
    json_decref(tag);
    return status_of_field(has_format(request) ? request->shape->format.field : "tools", status);
}

static Status constrain(const RulesRequest *request, AnswerRules *rules)
{
    Status status = compile(request, false, rules);
    bool is_refused = status.code == STATUS_INVALID_ARGUMENT || status.code == STATUS_UNIMPLEMENTED;

    /* Tools without `strict` must not be what takes a request over a limit. */
    if (is_refused && may_call(request)) {
        status = compile(request, true, rules);
    }

    rules->constraint.table =
        (Constraint){guide_start, !has_format(request) && !must_call(request)};
    rules->constraint.syntax = &rules->syntax;
    return status;
}

Status answer_rules_apply(const RulesRequest *request, Prompt *prompt, AnswerRules **created)
{
    bool is_parsed = may_call(request) || separates_reasoning(request);
    bool is_constrained = may_call(request) || has_format(request);

    if (!is_parsed && !is_constrained) {
        return success();
    }
    if (prompt->vocabulary == NULL) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "a constraint needs a tokenizer.json, and the model has none");
    }

    AnswerRules *rules = *created = calloc(1, sizeof *rules);
    if (rules == NULL) {
        return out_of_memory("a constraint");
    }
    rules->grammars = request->rulebook->grammars;

    TRY(write_syntax(request, prompt, &rules->syntax));
    if (is_parsed) {
        prompt->syntax = &rules->syntax;
    }
    if (is_constrained) {
        TRY(constrain(request, rules));
        prompt->constraint = &rules->constraint.table;
    }
    return success();
}

void answer_rules_destroy(AnswerRules *rules)
{
    if (rules != NULL) {
        grammars_release(rules->grammars, rules->constraint.grammar);
        reply_syntax_free(&rules->syntax);
        free(rules);
    }
}
