/* Builds frames from the phrases that the parser matches. These run under workspace_try. */
#pragma once

#include "worker/constraints/match/frame.h"
#include "worker/text/output/reply_syntax.h"

/* Builds the frame of a phrase whose only wildcard is ANY_SPACES. */
const Frame *frame_of_phrase(Workspace *workspace, const char *phrase);

/* Builds the frame of a phrase that has no markers and no tool's name, but may have many forms. */
const Frame *frame_of_plain_phrase(Workspace *workspace, const char *phrase);

typedef struct {
    const Phrase *phrase;
    bool is_only_at_start; /* The phrase may stand anywhere after the text's leading whitespace. */
} TextStop;

/* Builds the frame of free text that contains none of the phrases. */
const Frame *frame_of_text_without(Workspace *workspace, const ReplySyntax *syntax,
                                   const TextStop *stops, size_t count);
