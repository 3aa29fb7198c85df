/* Decides from a request and its template what may be in an answer, and how that is marked. */
#pragma once

#include "worker/constraints/answer_rules.h"

/* Whether the answer may have calls, and whether its text has a constraint. */
bool request_may_call(const RulesRequest *request);
bool request_has_format(const RulesRequest *request);

/* The syntax starts zeroed, and gets all but its checker. Free it also after a failure. */
Status answer_syntax_write(const RulesRequest *request, const Prompt *prompt, ReplySyntax *syntax);
