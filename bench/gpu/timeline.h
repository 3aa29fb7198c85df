/* Cuts one layer out of the kernels of a pass, and draws it. */
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "common/status.h"

enum {
    KERNEL_NAME_SIZE = 33
};

typedef struct {
    uint64_t start; /* In nanoseconds. */
    uint64_t end;
    uint32_t blocks;
    char name[KERNEL_NAME_SIZE];
} KernelRun;

/* Names a run after its kernel. Of a mangled `symbol`, only the function's name is kept. */
void set_kernel_name(KernelRun *run, const char *symbol);

/* Sorts the kernel runs of one whole pass, and draws those of its middle layer. */
Status draw_middle_layer(FILE *stream, KernelRun *runs, size_t count);
