/* Builds the frame of a whole answer from its syntax. These functions run under workspace_try. */
#pragma once

#include "worker/constraints/match/frame.h"
#include "worker/text/output/reply_syntax.h"

/* `schemas` has one for the arguments of each of the syntax's tools. */
const Frame *frame_of_calls(Workspace *workspace, const ReplySyntax *syntax,
                            const Schema *const *schemas);

/* `text` is NULL unless the syntax's text is constrained, and `calls` if it has no format. */
const Frame *frame_of_answer(Workspace *workspace, const ReplySyntax *syntax, const Frame *text,
                             const Frame *calls);
