/* The builds of the inner loops, and which of them this processor can run. */
#pragma once

#include "kernels/cpu/routines.h"

typedef struct {
    const char *name;
    const Routines *routines;
    ProductRoutine *integer_product;
    bool (*is_usable)(void);
    float ridge; /* DraftCosts.ridge for 16-bit weights. NEON's is a guess. */
} InstructionSet;

/* Returns the best usable set with this name, or with any name for NULL. It is NULL if none is. */
const InstructionSet *instruction_set_find(const char *name);
