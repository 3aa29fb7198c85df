/* Gives the rules for the values of JSON Schema's `format` that are enforced, such as "date". */
#pragma once

#include "worker/constraints/regular/text_rule.h"

/* Returns NULL if this format is not enforced. The rule lasts at least as long as the workspace. */
const TextRule *format_rule(Workspace *workspace, Text name);
