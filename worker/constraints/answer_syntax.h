/*
 * Decides, from a request and its chat template, whether the answer may have reasoning and tool
 * calls, and how the model marks them.
 */
#pragma once

#include "worker/constraints/answer_rules.h"

/* Whether the answer may call tools. */
bool request_may_call(const RulesRequest *request);

/* Whether the answer's text is constrained to a schema, a pattern, choices or a grammar. */
bool request_has_format(const RulesRequest *request);

bool request_is_constrained(const RulesRequest *request);

/* Fills in all of a zeroed syntax except its checker. Free the syntax even after a failure. */
Status answer_syntax_write(const RulesRequest *request, const Prompt *prompt, ReplySyntax *syntax);
