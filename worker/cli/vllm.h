/* Advice for users who come from `vllm serve`. docs/moving-from-vllm.md says more. */
#pragma once

#include "worker/cli/flags.h"

/* Ends with an entry that has no names. */
extern const ForeignFlags vllm_flags[];

/* Warns of each of vLLM's variables that is set and has a counterpart. */
void vllm_check_variables(void);
