/* The scratch space of cpu_experts. */
#pragma once

#include "kernels/cpu/cpu.h"

/* Destroy the scratch space whether or not its creation succeeds. */
Status experts_scratch_create(const PassLimits *limits, ExpertsScratch **scratch);
void experts_scratch_destroy(ExpertsScratch *scratch);
