#include "loader/adapter/expert_stack.h"

#include <stdlib.h>

#include "common/gather.h"

static void gather_row(const ExpertMatrix *matrix, size_t row, const Tensor *tensor, char *values)
{
    size_t size = dtype_size(matrix->dtype);
    const char *source = matrix->data + row * matrix->row_step * size;

    if (matrix->dtype != tensor->dtype) {
        for (size_t column = 0; column < tensor->columns; column++) {
            dtype_store(tensor->dtype, values, column,
                        dtype_load(matrix->dtype, source, column * matrix->column_step));
        }
    } else {
        gather_elements(matrix->dtype, values, source, tensor->columns, matrix->column_step);
    }
}

static Status stream(const Tensor *tensor, TensorSink sink)
{
    const ExpertStack *stack = tensor->source;
    size_t rows = stack->shape.rows;
    size_t row_size = tensor_row_size(tensor);
    char *values = malloc(rows * row_size);
    Status status = values != NULL ? success() : out_of_memory("an expert's factor");

    for (size_t expert = 0; values != NULL && expert < stack->count && !failed(status); expert++) {
        const ExpertMatrix *matrix = &stack->matrices[expert];

        if (matrix->data == NULL) {
            memset(values, 0, rows * row_size);
        }
        for (size_t row = 0; matrix->data != NULL && row < rows; row++) {
            gather_row(matrix, row, tensor, values + row * row_size);
        }
        status = sink.receive(sink.context, (TensorRows){values, expert * rows, rows});
    }
    free(values);
    return status;
}

Status expert_stack_create(ExpertStack **list, size_t count, Shape shape, DType dtype,
                           Tensor *tensor)
{
    ExpertStack *stack = calloc(1, sizeof *stack + count * sizeof(ExpertMatrix));
    if (stack == NULL) {
        return out_of_memory("an adapter's experts");
    }

    *stack = (ExpertStack){*list, shape, count};
    *list = stack;
    *tensor = (Tensor){dtype, count * shape.rows, shape.columns, .stream = stream, .source = stack};
    return success();
}

void expert_stack_set(Tensor *tensor, size_t expert, ExpertMatrix matrix)
{
    ExpertStack *stack = tensor->source;

    stack->matrices[expert] = matrix;
    tensor->dtype = tensor->dtype == matrix.dtype ? matrix.dtype : DTYPE_F32;
}

void expert_stacks_free(ExpertStack *list)
{
    while (list != NULL) {
        ExpertStack *next = list->next;

        free(list);
        list = next;
    }
}
