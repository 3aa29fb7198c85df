/*
 * Builds the frame (see match/frame.h) that a whole answer must follow, with its reasoning, text
 * and tool calls. These functions run under workspace_try.
 */
#pragma once

#include "worker/constraints/match/frame.h"
#include "worker/text/output/reply_syntax.h"

/*
 * Builds the frame of the tool calls. `schemas` has the arguments' schema for each of the syntax's
 * tools, in the order of their names in the syntax.
 */
const Frame *frame_of_calls(Workspace *workspace, const ReplySyntax *syntax,
                            const Schema *const *schemas);

/*
 * Joins reasoning, text and calls into one frame. `text` is NULL unless the answer's text is
 * constrained, and `calls` is NULL unless the answer may call tools.
 */
const Frame *frame_of_answer(Workspace *workspace, const ReplySyntax *syntax, const Frame *text,
                             const Frame *calls);
