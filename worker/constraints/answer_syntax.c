#include "worker/constraints/answer_syntax.h"

bool request_may_call(const RulesRequest *request)
{
    return request->chat != NULL &&
           tools_may_be_called(request->chat->tools, &request->shape->tools);
}

bool request_has_format(const RulesRequest *request)
{
    return request->shape->format.kind != FORMAT_TEXT;
}

/* Under `tool_choice: "none"`, Harmony's call would otherwise come back as text without its name.
 */
bool request_is_constrained(const RulesRequest *request)
{
    return request_may_call(request) || request_has_format(request) ||
           (request->call_format != NULL && request->call_format->is_message);
}

static TextKind text_kind_of(const RulesRequest *request)
{
    if (request_may_call(request) && request->shape->tools.choice == TOOLS_REQUIRED) {
        return TEXT_NONE;
    }
    if (!request_has_format(request)) {
        return TEXT_FREE;
    }
    return request->shape->format.kind == FORMAT_SCHEMA ? TEXT_JSON : TEXT_OTHER;
}

/*
 * Decides whether the answer may have reasoning, and whether that is split off from the text.
 *
 * Reasoning that stayed in constrained text would break the constraint. So under a constraint,
 * reasoning is split off if the prompt has already opened it or the caller asks for the split, and
 * is forbidden otherwise. Before required tool calls, reasoning that is not split off is allowed
 * only if the model is known to reason or the prompt has opened it.
 *
 * Harmony's headers are no text for a reader, so its reasoning is split off without being asked
 * for.
 */
static Reasoning settle_reasoning(const RulesRequest *request, TextKind kind, Reasoning reasoning)
{
    bool is_open = reasoning.mode == REASONING_OPEN;
    bool is_constrained = kind == TEXT_JSON || kind == TEXT_OTHER;
    bool is_asked = request->shape->separates_reasoning || request->rulebook->separates_reasoning ||
                    (request->shape->separates_known_reasoning && (reasoning.is_known || is_open));

    if (reasoning_has_channels(&reasoning)) {
        reasoning.is_split = !request->shape->is_verbatim || is_constrained;
        return reasoning;
    }
    reasoning.is_split = !request->shape->is_verbatim && (is_asked || (is_constrained && is_open));

    bool may_stay = kind == TEXT_FREE || (kind == TEXT_NONE && (reasoning.is_known || is_open));
    return reasoning.is_split || may_stay ? reasoning : (Reasoning){0};
}

static Status add_calls(const RulesRequest *request, ReplySyntax *syntax)
{
    const ToolUse *use = &request->shape->tools;

    syntax->is_single = use->is_single || use->name.size > 0;
    TRY(tools_list_names(request->chat->tools, use, &syntax->names));
    return status_of_field("tools", reply_syntax_add_calls(syntax, request->call_format));
}

Status answer_syntax_write(const RulesRequest *request, const Prompt *prompt, ReplySyntax *syntax)
{
    Reasoning reasoning = {0};

    syntax->vocabulary = prompt->vocabulary;
    syntax->text_kind = text_kind_of(request);
    if (request->chat != NULL) {
        TRY(reasoning_recognize(
            chat_format_source(request->chat_format, request->chat->tools != NULL),
            prompt->vocabulary, prompt->tokens, prompt->token_count, &reasoning));
        reasoning = settle_reasoning(request, syntax->text_kind, reasoning);
    }

    /* A caller that wants every answer parsed has already given the prompt an empty syntax. */
    syntax->is_verbatim =
        !request_may_call(request) && !reasoning.is_split && prompt->syntax == NULL;
    reply_syntax_add_reasoning(syntax, reasoning);
    return request_may_call(request) ? add_calls(request, syntax) : success();
}
