/*
 * One LoRA factor of all of a layer's experts, stacked as kernels/operands/experts.h says. It is
 * gathered from the adapter's file as it is read, an expert at a time, so it needs no second copy.
 */
#pragma once

#include "common/tensor.h"

/* Where one expert's matrix lies in the file. The steps are counted in elements. */
typedef struct {
    const char *data; /* If this is NULL, the matrix is all zeros. */
    DType dtype;
    size_t row_step;
    size_t column_step;
} ExpertMatrix;

typedef struct ExpertStack ExpertStack;

struct ExpertStack {
    ExpertStack *next; /* An adapter owns its stacks as a list. */
    Shape shape;       /* The shape of one expert's matrix. */
    size_t count;
    ExpertMatrix matrices[];
};

/* Adds a stack of zeros to `list`, and makes `tensor` stream it. The stack is its `source`. */
Status expert_stack_create(ExpertStack **list, size_t count, Shape shape, DType dtype,
                           Tensor *tensor);

/* Sets one expert's matrix. The tensor becomes float32 if the experts' types differ. */
void expert_stack_set(Tensor *tensor, size_t expert, ExpertMatrix matrix);

void expert_stacks_free(ExpertStack *list);
