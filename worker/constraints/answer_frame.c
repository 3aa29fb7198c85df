#include "worker/constraints/answer_frame.h"

#include <string.h>

#include "worker/constraints/channel_frame.h"
#include "worker/constraints/phrase_frame.h"

/* The names of the tools that may be called, and the frame of each tool's arguments. */
typedef struct {
    LIST(Text) names;
    LIST(const Frame *) arguments;
} ToolFrames;

static NotationKind notation_of(const ReplySyntax *syntax)
{
    if (syntax->format->style == CALL_GEMMA) {
        return syntax->quote.text[0] == MARKER_ESCAPE ? NOTATION_GEMMA : NOTATION_GEMMA_SPELLED;
    }
    return syntax->format->style == CALL_XML ? NOTATION_XML : NOTATION_JSON;
}

/* Builds the frame of a tool's name, then `middle`, and then that tool's arguments. */
static const Frame *name_then_arguments(Workspace *workspace, const ToolFrames *tools,
                                        const Frame *middle)
{
    LIST(const Frame *) rests = {0};

    for (size_t tool = 0; tool < tools->names.count; tool++) {
        LIST_PUSH(workspace, rests,
                  FRAME_SEQUENCE(workspace, middle, tools->arguments.items[tool]));
    }
    return frame_switch(workspace, tools->names.items, rests.items, rests.count);
}

/*
 * Builds the frame of a call whose arguments come before its name. The matcher follows each tool
 * for as long as the arguments so far are valid for that tool.
 */
static const Frame *arguments_then_name(Workspace *workspace, const ToolFrames *tools,
                                        const Frame *middle)
{
    LIST(const Frame *) calls = {0};

    for (size_t tool = 0; tool < tools->names.count; tool++) {
        LIST_PUSH(workspace, calls,
                  FRAME_SEQUENCE(workspace, tools->arguments.items[tool], middle,
                                 frame_text(workspace, tools->names.items[tool])));
    }
    return frame_either(workspace, calls.items, calls.count);
}

static const Frame *frame_of_json_call(Workspace *workspace, const ToolFrames *tools)
{
    const Frame *to_arguments =
        frame_of_plain_phrase(workspace, "\"" JSON_NEXT_KEY ANY_ARGUMENTS_KEY JSON_COLON);
    const Frame *to_name = frame_of_plain_phrase(workspace, JSON_NEXT_KEY JSON_NAME_KEY);

    const Frame *name_first = FRAME_SEQUENCE(workspace, frame_of_phrase(workspace, JSON_NAME_KEY),
                                             name_then_arguments(workspace, tools, to_arguments));
    const Frame *name_last = FRAME_SEQUENCE(
        workspace, frame_of_plain_phrase(workspace, ANY_ARGUMENTS_KEY JSON_COLON),
        arguments_then_name(workspace, tools, to_name), frame_of_phrase(workspace, "\""));

    return FRAME_SEQUENCE(workspace, frame_of_plain_phrase(workspace, JSON_CALL_START),
                          FRAME_EITHER(workspace, name_first, name_last),
                          frame_of_plain_phrase(workspace, JSON_CALL_END));
}

static const Frame *frame_of_call_message(Workspace *workspace, const ReplySyntax *syntax,
                                          const ToolFrames *tools)
{
    const Frame *calls[RECIPIENT_PLACE_COUNT];

    for (RecipientPlace place = 0; place < RECIPIENT_PLACE_COUNT; place++) {
        CallHeader header = frame_of_call_header(workspace, &syntax->channels, place);

        calls[place] = FRAME_SEQUENCE(workspace, header.before_name,
                                      name_then_arguments(workspace, tools, header.after_name));
    }
    return frame_either(workspace, calls, COUNT_OF(calls));
}

static const Frame *frame_after_name(Workspace *workspace, const ReplySyntax *syntax)
{
    const Frame *end = frame_of_phrase(workspace, syntax->after_name.text);

    if (syntax->format->before_id == NULL) {
        return end;
    }

    const Frame *id = FRAME_SEQUENCE(workspace, frame_of_phrase(workspace, syntax->before_id.text),
                                     frame_of_plain_phrase(workspace, ANY_ID));
    return FRAME_SEQUENCE(workspace, frame_optional(workspace, id), end);
}

static const Frame *frame_of_call(Workspace *workspace, const ReplySyntax *syntax,
                                  const Schema *const *schemas)
{
    ToolFrames tools = {0};

    for (const char *name = NULL; (name = reply_syntax_next_name(syntax, name)) != NULL;) {
        LIST_PUSH(workspace, tools.names, text_of(name));
        LIST_PUSH(workspace, tools.arguments,
                  frame_value(workspace, *schemas++, notation_of(syntax)));
    }
    if (syntax->format->style == CALL_JSON) {
        return frame_of_json_call(workspace, &tools);
    }
    if (syntax->format->is_message) {
        return frame_of_call_message(workspace, syntax, &tools);
    }
    return FRAME_SEQUENCE(
        workspace, frame_of_phrase(workspace, syntax->before_name.text),
        name_then_arguments(workspace, &tools, frame_after_name(workspace, syntax)),
        frame_of_phrase(workspace, syntax->format->after_arguments));
}

/*
 * Whitespace may follow the last call. Otherwise a model that wrote whitespace there would be
 * forced to make another call.
 */
const Frame *frame_of_calls(Workspace *workspace, const ReplySyntax *syntax,
                            const Schema *const *schemas)
{
    const Frame *call = frame_of_call(workspace, syntax, schemas);
    const Frame *wrapped[MAX_WRAPPINGS];

    if (syntax->format->is_message) {
        return FRAME_SEQUENCE(workspace, call, frame_spaces(workspace));
    }
    for (size_t index = 0; index < syntax->wrapping_count; index++) {
        const WrappingPhrases *phrases = &syntax->wrappings[index];
        const Frame *calls =
            syntax->is_single
                ? call
                : frame_repeat(workspace, call, frame_of_phrase(workspace, phrases->between.text));

        wrapped[index] =
            FRAME_SEQUENCE(workspace, frame_of_phrase(workspace, phrases->opening.text), calls,
                           frame_of_phrase(workspace, phrases->closing.text));
    }
    return FRAME_SEQUENCE(workspace, frame_either(workspace, wrapped, syntax->wrapping_count),
                          frame_spaces(workspace));
}

/* The free text must not contain what the parser would take for the start of calls or reasoning. */
static const Frame *free_text_and_calls(Workspace *workspace, const ReplySyntax *syntax,
                                        const Frame *calls)
{
    TextStop stops[MAX_TRIGGERS + 1];
    size_t count = 0;

    for (size_t index = 0; index < syntax->trigger_count; index++) {
        if (syntax->triggers[index].is_binding) {
            stops[count++] = (TextStop){&syntax->triggers[index].phrase};
        }
    }
    if (syntax->reasoning.mode == REASONING_POSSIBLE) {
        stops[count++] = (TextStop){&syntax->reasoning.start, .is_only_at_start = true};
    }
    return FRAME_SEQUENCE(workspace, frame_of_text_without(workspace, syntax, stops, count),
                          frame_optional(workspace, calls));
}

/* A model may draft calls in its reasoning, so their special tokens may stand there. */
static const Frame *frame_of_thoughts(Workspace *workspace, const ReplySyntax *syntax)
{
    const Reasoning *reasoning = &syntax->reasoning;
    LIST(Text) markers = {0};

    for (size_t index = 0; index < syntax->marker_count; index++) {
        Text spelling = vocabulary_spelling(syntax->vocabulary, syntax->markers[index]);
        Phrase marker = {{MARKER_ESCAPE}};

        memcpy(marker.text + 1, spelling.data, spelling.size);
        if (!starts_with(reasoning->start.text, marker.text) &&
            !starts_with(reasoning->end.text, marker.text)) {
            LIST_PUSH(workspace, markers, workspace_copy_text(workspace, text_of(marker.text)));
        }
    }

    const Frame *text = frame_of_text_without(workspace, syntax, &(TextStop){&reasoning->end}, 1);
    return markers.count > 0
               ? frame_repeat(workspace, text,
                              frame_switch(workspace, markers.items, NULL, markers.count))
               : text;
}

/*
 * Builds the frame of the whitespace between the reasoning and a constrained answer. JSON and calls
 * may follow any prefix of the template's gap. Other constraints may start with a newline of their
 * own, so they must follow the whole gap.
 */
static const Frame *frame_of_gap(Workspace *workspace, const ReplySyntax *syntax)
{
    Text gap = text_of(syntax->reasoning.format->gap);
    LIST(Text) gaps = {0};

    if (syntax->text_kind == TEXT_OTHER) {
        return frame_text(workspace, gap);
    }
    for (size_t size = 0; size <= gap.size; size++) {
        LIST_PUSH(workspace, gaps, (Text){gap.data, size});
    }
    return frame_switch(workspace, gaps.items, NULL, gaps.count);
}

/*
 * If the answer's text is free, the answer may end inside its reasoning, as an unconstrained answer
 * may.
 */
static const Frame *reasoning_and_answer(Workspace *workspace, const ReplySyntax *syntax,
                                         const Frame *answer)
{
    const Frame *end = frame_of_phrase(workspace, syntax->reasoning.end.text);
    const Frame *rest =
        syntax->text_kind == TEXT_FREE
            ? frame_optional(workspace, FRAME_SEQUENCE(workspace, end, answer))
            : FRAME_SEQUENCE(workspace, end, frame_of_gap(workspace, syntax), answer);

    return FRAME_SEQUENCE(workspace, frame_of_thoughts(workspace, syntax), rest);
}

static const Frame *text_or_calls(Workspace *workspace, const ReplySyntax *syntax,
                                  const Frame *text, const Frame *calls)
{
    if (syntax->text_kind == TEXT_FREE) {
        return free_text_and_calls(workspace, syntax, calls);
    }
    if (syntax->text_kind == TEXT_NONE) {
        return calls;
    }
    return calls != NULL ? FRAME_EITHER(workspace, text, calls) : text;
}

const Frame *frame_of_answer(Workspace *workspace, const ReplySyntax *syntax, const Frame *text,
                             const Frame *calls)
{
    const Reasoning *reasoning = &syntax->reasoning;

    if (reasoning_has_channels(reasoning)) {
        return frame_of_messages(workspace, syntax, text, calls);
    }

    const Frame *answer = text_or_calls(workspace, syntax, text, calls);
    if (reasoning->mode == REASONING_NONE) {
        return answer;
    }

    const Frame *reasoned = reasoning_and_answer(workspace, syntax, answer);
    if (reasoning->mode == REASONING_OPEN) {
        return reasoned;
    }

    /*
     * A constrained answer cannot start with whitespace, so allowing whitespace here would force a
     * model that wrote some to start reasoning.
     */
    const char *spaces = syntax->text_kind == TEXT_FREE ? ANY_SPACES : "";
    return FRAME_EITHER(workspace, answer,
                        FRAME_SEQUENCE(workspace, frame_of_phrase(workspace, spaces),
                                       frame_of_phrase(workspace, reasoning->start.text),
                                       reasoned));
}
