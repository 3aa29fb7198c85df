/* The builds of the inner loops, and which of them this processor can run. */
#pragma once

#include "kernels/cpu/routines.h"

typedef struct {
    const char *name;
    const Routines *routines;
    ProductRoutine *integer_product;
    bool (*is_usable)(void);
    float ridge; /* See DraftCosts. For 16-bit weights. NEON's is a guess. */
} InstructionSet;

/* The best usable one that has this name, or of all if that is NULL. NULL if there is none. */
const InstructionSet *instruction_set_find(const char *name);
