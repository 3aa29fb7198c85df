#include "worker/constraints/match/frame.h"

#include <stdlib.h>
#include <string.h>

#include "worker/constraints/match/byte_matcher.h"
#include "worker/constraints/regular/pattern.h"

static const Frame nothing = {FRAME_SEQUENCE};

static Frame *keep_frame(Workspace *workspace, Frame frame)
{
    return workspace_copy(workspace, &frame, 1, sizeof frame);
}

static const Frame **allocate_parts(Workspace *workspace, size_t count)
{
    return workspace_keep(workspace, count, sizeof(Frame *));
}

static const Frame *of_parts(Workspace *workspace, FrameKind kind, const Frame *const *parts,
                             size_t count)
{
    const Frame **copies = workspace_copy(workspace, (const void *)parts, count, sizeof(Frame *));

    return keep_frame(workspace, (Frame){kind, .parts = copies, .part_count = count});
}

const Frame *frame_switch(Workspace *workspace, const Text *texts,
                          const Frame *const *continuations, size_t count)
{
    struct {
        Text text;
        const Frame *continuation;
    } *entries = workspace_borrow(workspace, count, sizeof *entries);
    Text *sorted = workspace_keep(workspace, count, sizeof *sorted);
    const Frame **parts = allocate_parts(workspace, count);

    for (size_t index = 0; index < count; index++) {
        entries[index].text = workspace_copy_text(workspace, texts[index]);
        entries[index].continuation = continuations != NULL ? continuations[index] : &nothing;
    }
    qsort(entries, count, sizeof *entries, compare_leading_texts);
    for (size_t index = 0; index < count; index++) {
        sorted[index] = entries[index].text;
        parts[index] = entries[index].continuation;
    }
    return keep_frame(workspace, (Frame){FRAME_SWITCH, .parts = parts, .part_count = count,
                                         .texts = {sorted, count}});
}

const Frame *frame_text(Workspace *workspace, Text text)
{
    return frame_switch(workspace, &text, NULL, 1);
}

const Frame *frame_spaces(Workspace *workspace)
{
    return keep_frame(workspace, (Frame){FRAME_SPACES});
}

const Frame *frame_pattern(Workspace *workspace, Text pattern)
{
    const TextRule *rule = pattern_compile(workspace, pattern, MATCH_WHOLE);

    if (rule == NULL) {
        workspace_fail(workspace, STATUS_UNIMPLEMENTED, "has no match");
    }
    return keep_frame(workspace, (Frame){FRAME_TEXT_RULE, .rule = rule});
}

const Frame *frame_constant_pattern(Workspace *workspace, Text pattern)
{
    return keep_frame(workspace,
                      (Frame){FRAME_TEXT_RULE, .rule = pattern_constant(workspace, pattern)});
}

static const TextRule *any_text(Workspace *workspace)
{
    return text_rule_create(workspace, automaton_of_any_text(), 0, UNBOUNDED);
}

const Frame *frame_free_text(Workspace *workspace, Text stop)
{
    const TextRule *rule =
        stop.size > 0 ? pattern_compile(workspace, stop, MATCH_NOWHERE) : any_text(workspace);

    return keep_frame(workspace, (Frame){FRAME_TEXT_RULE, .rule = rule, .is_free_text = true});
}

const Frame *frame_value(Workspace *workspace, const Schema *schema, NotationKind notation)
{
    return keep_frame(workspace, (Frame){FRAME_VALUE, .schema = schema, .notation = notation});
}

const Frame *frame_grammar(Workspace *workspace, Text source)
{
    return keep_frame(workspace,
                      (Frame){FRAME_GRAMMAR, .rule = any_text(workspace), .is_free_text = true,
                              .source = workspace_copy_text(workspace, source)});
}

const Frame *frame_sequence(Workspace *workspace, const Frame *const *parts, size_t count)
{
    return of_parts(workspace, FRAME_SEQUENCE, parts, count);
}

const Frame *frame_either(Workspace *workspace, const Frame *const *parts, size_t count)
{
    return of_parts(workspace, FRAME_EITHER, parts, count);
}

const Frame *frame_optional(Workspace *workspace, const Frame *part)
{
    return FRAME_EITHER(workspace, part, &nothing);
}

const Frame *frame_repeat(Workspace *workspace, const Frame *part, const Frame *separator)
{
    return of_parts(workspace, FRAME_REPEAT, FRAME_PARTS(part, separator));
}

typedef struct {
    Workspace *workspace;
    const Frame *grammar;
} Linker;

/* NOLINTBEGIN(misc-no-recursion): frames nest as deeply as the code that builds them. */
static const Frame *link_to(Linker *linker, const Frame *frame, const Frame *next);

static const Frame *link_repeat(Linker *linker, const Frame *frame, const Frame *next)
{
    const Frame **ways = allocate_parts(linker->workspace, 2);
    const Frame *fork =
        keep_frame(linker->workspace, (Frame){FRAME_EITHER, .parts = ways, .part_count = 2});
    const Frame *start = link_to(linker, frame->parts[0], fork);

    ways[0] = link_to(linker, frame->parts[1], start);
    ways[1] = next;
    return start;
}

static const Frame *link_to(Linker *linker, const Frame *frame, const Frame *next)
{
    if (frame->kind == FRAME_SEQUENCE) {
        for (size_t count = frame->part_count; count > 0; count--) {
            next = link_to(linker, frame->parts[count - 1], next);
        }
        return next;
    }
    if (frame->kind == FRAME_REPEAT) {
        return link_repeat(linker, frame, next);
    }

    Frame *linked = keep_frame(linker->workspace, *frame);
    const Frame **parts = allocate_parts(linker->workspace, frame->part_count);

    for (size_t index = 0; index < frame->part_count; index++) {
        parts[index] = link_to(linker, frame->parts[index], next);
    }
    linked->parts = parts;
    linked->next = next;
    linker->grammar = frame->kind == FRAME_GRAMMAR ? linked : linker->grammar;
    return linked;
}
/* NOLINTEND(misc-no-recursion) */

LinkedFrame frame_link(Workspace *workspace, const Frame *frame)
{
    static const Frame end = {FRAME_END};
    Linker linker = {workspace};
    const Frame *start = link_to(&linker, frame, &end);

    return (LinkedFrame){start, linker.grammar};
}
