/* The values of JSON Schema's `format` that are enforced. All others are annotations. */
#pragma once

#include "worker/constraints/regular/text_rule.h"

/* NULL if this format is not enforced. The rule lasts at least as long as the workspace. */
const TextRule *format_rule(Workspace *workspace, Text name);
