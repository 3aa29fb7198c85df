#include "tests/harness/device.h"

#include <math.h>
#include <stdlib.h>

#include "common/buffer.h"

enum {
    MOST_ROWS = 600
};

static Buffer allocations;

const char *device_name(void)
{
    return getenv("TEST_DEVICE") != NULL ? getenv("TEST_DEVICE") : "cpu";
}

bool device_is_cuda(void)
{
    return starts_with(device_name(), "cuda");
}

double activate(Activation activation, double x)
{
    return activation == ACTIVATION_SILU
               ? x / (1 + exp(-x))
               : x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * pow(x, 3))));
}

void skip_without_device(void)
{
    Backend *backend = NULL;
    Status status = backend_create(device_name(), 1, &backend);

    if (status.code == STATUS_UNIMPLEMENTED) {
        skip_all(status.message);
    }
    if (!failed(status)) {
        backend->destroy(backend);
    }
}

PassLimits device_limits(void)
{
    return (PassLimits){
        .rows = MOST_ROWS,
        .tokens = MOST_ROWS,
        .outputs = MOST_ROWS,
        .context = 1024,
        .table_count = 2,
        .pages = 128,
        .adjustments = 100000,
        .vocab_size = 50000,
        .query_heads = 20,
        .head_size = 256,
        .input_width = 8500,
        .input_dtype = DTYPE_F32,
        .quantized_weights = 1,
    };
}

Backend *device_open_with(PassLimits limits)
{
    Backend *backend = NULL;

    EXPECT_OK(backend_create(device_name(), 3, &backend));
    EXPECT_OK(backend->prepare(backend, &limits));
    return backend;
}

Backend *device_open(void)
{
    return device_open_with(device_limits());
}

void device_close(Backend *backend)
{
    for (size_t index = 0; index < allocations.size / sizeof(DeviceMemory); index++) {
        backend->release(backend, (DeviceMemory *)allocations.data + index);
    }
    buffer_free(&allocations);
    backend->destroy(backend);
}

DeviceMemory device_allocate(Backend *backend, size_t size)
{
    DeviceMemory memory;

    EXPECT_OK(backend->allocate(backend, size, &memory));
    EXPECT_OK(buffer_append(&allocations, &memory, sizeof memory));
    EXPECT_OK(
        backend->upload(backend, memory.data, memset(test_allocate(size, 1), 0xFF, size), size));
    return memory;
}

float *device_blank(Backend *backend, size_t count)
{
    return device_allocate(backend, count * sizeof(float)).data;
}

void *device_copy(Backend *backend, const void *data, size_t size)
{
    void *device = device_allocate(backend, size).data;

    EXPECT_OK(backend->upload(backend, device, data, size));
    return device;
}

float *device_upload(Backend *backend, const float *values, size_t count)
{
    return device_copy(backend, values, count * sizeof(float));
}

float *device_download(Backend *backend, const float *device, size_t count)
{
    float *values = test_allocate(count, sizeof(float));

    EXPECT_OK(backend->download(backend, values, device, count * sizeof(float)));
    return values;
}

Matrix device_matrix(Backend *backend, const Tensor *tensor, MatrixUse use)
{
    Matrix matrix = {NULL, tensor->dtype, use, tensor->rows, tensor->columns, tensor->format};
    size_t row_size = tensor_row_size(tensor);

    matrix.data = device_allocate(backend, backend->matrix_size(&matrix)).data;

    /* The rows are packed in uneven pieces, as they would arrive from a file. */
    for (size_t first = 0; first < tensor->rows; first += 7) {
        TensorRows rows = {(const char *)tensor->data + first * row_size, first,
                           smaller(7, tensor->rows - first)};
        EXPECT_OK(backend->write_matrix(backend, &matrix, rows));
    }
    return matrix;
}

void device_run(Backend *backend, Plan plan, Operation operation, Sampled *sampled)
{
    static const uint32_t zeros[MOST_ROWS];
    static const SamplerSettings greedy[MOST_ROWS];
    const uint32_t **arrays[] = {&plan.token_ids, &plan.positions, &plan.page_tables,
                                 &plan.output_tokens};

    for (size_t index = 0; index < COUNT_OF(arrays); index++) {
        *arrays[index] = *arrays[index] != NULL ? *arrays[index] : zeros;
    }
    plan.table_count = larger(plan.table_count, 1);
    plan.samplers = plan.samplers != NULL ? plan.samplers : greedy;
    EXPECT_OK(run_operation(backend, &plan, operation, sampled));
}
