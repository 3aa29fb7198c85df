/* Each copy is complete when its function returns. */
#include "kernels/cuda/memory.h"

#include <stdio.h>
#include <stdlib.h>

#include "kernels/cuda/lines.h"
#include "kernels/cuda/state.h"

Status cuda_allocate(Backend *backend, size_t size, DeviceMemory *memory)
{
    Cuda *cuda = cuda_of(backend);
    void *data = NULL;
    char action[64];

    TRY(cuda_enter(cuda));
    pthread_mutex_lock(&cuda->capture_mutex);
    cudaError_t error = cudaMalloc(&data, larger(size, 1));
    pthread_mutex_unlock(&cuda->capture_mutex);

    snprintf(action, sizeof action, "allocating %zu MiB", divide_up(size, MEBIBYTE));
    TRY(cuda_leave(cuda, cuda_status(error, action)));
    *memory = (DeviceMemory){data, size};
    return success();
}

void cuda_release(Backend *backend, DeviceMemory *memory)
{
    Cuda *cuda = cuda_of(backend);

    /* A GPU that has failed frees nothing until the process ends. */
    if (memory->data != NULL && !failed(cuda_health(backend))) {
        cuda_warn(cuda, cuda_enter(cuda));
        pthread_mutex_lock(&cuda->capture_mutex);
        cudaError_t error = cudaFree(memory->data);
        pthread_mutex_unlock(&cuda->capture_mutex);

        cuda_warn(cuda, cuda_leave(cuda, cuda_status(error, "freeing memory")));
    }
    *memory = (DeviceMemory){0};
}

static Status cuda_allocate_pinned(Backend *backend, size_t size, void **host)
{
    Cuda *cuda = cuda_of(backend);

    TRY(cuda_enter(cuda));
    pthread_mutex_lock(&cuda->capture_mutex);
    cudaError_t error = cudaMallocHost(host, size);
    pthread_mutex_unlock(&cuda->capture_mutex);

    return cuda_leave(cuda, cuda_status(error, "pinning host memory"));
}

/* This frees even after a fault, because the host may need the memory whatever the GPU's state. */
static void cuda_release_pinned(Backend *backend, void *host)
{
    Cuda *cuda = cuda_of(backend);

    cuda_warn(cuda, cuda_enter(cuda));
    pthread_mutex_lock(&cuda->capture_mutex);
    cudaError_t error = cudaFreeHost(host);
    pthread_mutex_unlock(&cuda->capture_mutex);

    cuda_warn(cuda, cuda_leave(cuda, cuda_status(error, "unpinning host memory")));
}

static Status cuda_free_memory(Backend *backend, size_t *size)
{
    Cuda *cuda = cuda_of(backend);
    size_t total = 0;

    TRY(cuda_enter(cuda));
    return cuda_leave(cuda, cuda_status(cudaMemGetInfo(size, &total), "measuring free memory"));
}

size_t cuda_matrix_size(const Matrix *matrix)
{
    return (matrix->use == MATRIX_EXPAND ? matrix->columns : matrix->rows) *
           matrix_line_size(matrix);
}

static size_t cuda_kv_layer_size(const KvPool *pool, const KvLayer *layer)
{
    return layer->head_count * 2 * kv_part_size(pool, layer);
}

static size_t cuda_kv_page_size(size_t filled)
{
    return filled;
}

static Status finish_copy(Cuda *cuda, cudaError_t error)
{
    if (error == cudaSuccess) {
        error = cudaStreamSynchronize(cuda->copy_stream);
    }
    return cuda_leave(cuda, cuda_status(error, "copying"));
}

Status cuda_upload(Backend *backend, void *device, const void *host, size_t size)
{
    Cuda *cuda = cuda_of(backend);

    TRY(cuda_enter(cuda));
    return finish_copy(
        cuda, cudaMemcpyAsync(device, host, size, cudaMemcpyHostToDevice, cuda->copy_stream));
}

Status cuda_download(Backend *backend, void *host, const void *device, size_t size)
{
    Cuda *cuda = cuda_of(backend);

    TRY(cuda_enter(cuda));
    return finish_copy(
        cuda, cudaMemcpyAsync(host, device, size, cudaMemcpyDeviceToHost, cuda->copy_stream));
}

static Status cuda_copy(Backend *backend, void *target, const void *source, size_t size)
{
    Cuda *cuda = cuda_of(backend);

    TRY(cuda_enter(cuda));
    return finish_copy(
        cuda, cudaMemcpyAsync(target, source, size, cudaMemcpyDeviceToDevice, cuda->copy_stream));
}

static Status cuda_copy_page(Backend *backend, const KvPool *pool, size_t source, size_t target)
{
    Cuda *cuda = cuda_of(backend);

    TRY(cuda_enter(cuda));
    cudaError_t error =
        cudaMemcpyAsync(kv_page(pool, target), kv_page(pool, source), pool->page_size,
                        cudaMemcpyDeviceToDevice, cuda->pass_stream);
    cudaError_t waited = cudaStreamSynchronize(cuda->pass_stream);
    return cuda_leave(cuda, cuda_status(error != cudaSuccess ? error : waited, "copying a page"));
}

static Status write_rows_as_lines(Backend *backend, const Matrix *matrix, TensorRows rows)
{
    size_t row_size = matrix->columns * dtype_size(matrix->dtype);
    size_t stride = matrix_line_size(matrix);
    char *target = (char *)matrix->data + rows.first * stride;

    if (row_size == stride && !is_quantized(matrix->format)) {
        return cuda_upload(backend, target, rows.data, rows.count * stride);
    }

    char *lines = calloc(rows.count, stride);
    if (lines == NULL) {
        return out_of_memory("padding a matrix");
    }
    lines_write_rows(matrix, rows, lines);

    Status status = cuda_upload(backend, target, lines, rows.count * stride);
    free(lines);
    return status;
}

static void cuda_pack_matrix(const Matrix *matrix, TensorRows rows)
{
    char *data = matrix->data;

    if (matrix->use == MATRIX_EXPAND) {
        lines_write_columns(matrix, rows, data + rows.first * dtype_size(matrix->dtype),
                            matrix_line_size(matrix));
    } else {
        lines_write_rows(matrix, rows, data + rows.first * matrix_line_size(matrix));
    }
}

static Status write_columns_as_lines(Cuda *cuda, const Matrix *matrix, TensorRows rows)
{
    size_t size = dtype_size(matrix->dtype);
    bool is_last = rows.first + rows.count == matrix->rows;
    size_t stride = (is_last ? padded(matrix->rows) - rows.first : rows.count) * size;

    TRY(cuda_enter(cuda));
    char *lines = calloc(matrix->columns, stride);
    if (lines == NULL) {
        return out_of_memory("transposing a matrix");
    }

    lines_write_columns(matrix, rows, lines, stride);

    Status status = finish_copy(cuda, cudaMemcpy2DAsync((char *)matrix->data + rows.first * size,
                                                        matrix_line_size(matrix), lines, stride,
                                                        stride, matrix->columns,
                                                        cudaMemcpyHostToDevice, cuda->copy_stream));
    free(lines);
    return status;
}

static Status cuda_write_matrix(Backend *backend, const Matrix *matrix, TensorRows rows)
{
    return matrix->use == MATRIX_EXPAND ? write_columns_as_lines(cuda_of(backend), matrix, rows)
                                        : write_rows_as_lines(backend, matrix, rows);
}

/* LoRA's B has a line for each column. */
static Status read_transposed(Backend *backend, const Matrix *matrix, size_t first_row,
                              size_t count, float *host)
{
    char *lines = malloc(cuda_matrix_size(matrix));
    if (lines == NULL) {
        return out_of_memory("reading a matrix");
    }

    Status status = cuda_download(backend, lines, matrix->data, cuda_matrix_size(matrix));
    for (size_t row = 0; row < count && !failed(status); row++) {
        for (size_t column = 0; column < matrix->columns; column++) {
            host[row * matrix->columns + column] = dtype_load(
                matrix->dtype, lines + column * matrix_line_size(matrix), first_row + row);
        }
    }
    free(lines);
    return status;
}

static Status cuda_read_matrix(Backend *backend, const Matrix *matrix, size_t first_row,
                               size_t count, float *host)
{
    if (matrix->use == MATRIX_EXPAND) {
        return read_transposed(backend, matrix, first_row, count, host);
    }

    size_t stride = matrix_line_size(matrix);
    char *lines = calloc(count, stride);
    if (lines == NULL) {
        return out_of_memory("reading a matrix");
    }

    Status status =
        cuda_download(backend, lines, (char *)matrix->data + first_row * stride, count * stride);
    for (size_t row = 0; row < count && !failed(status); row++) {
        lines_read_row(matrix, lines + row * stride, host + row * matrix->columns);
    }
    free(lines);
    return status;
}

void cuda_set_memory_functions(Backend *table)
{
    table->allocate = cuda_allocate;
    table->release = cuda_release;
    table->free_memory = cuda_free_memory;
    table->matrix_size = cuda_matrix_size;
    table->kv_layer_size = cuda_kv_layer_size;
    table->kv_page_size = cuda_kv_page_size;
    table->write_matrix = cuda_write_matrix;
    table->read_matrix = cuda_read_matrix;
    table->upload = cuda_upload;
    table->download = cuda_download;
    table->pack_matrix = cuda_pack_matrix;
    table->allocate_pinned = cuda_allocate_pinned;
    table->release_pinned = cuda_release_pinned;
    table->copy = cuda_copy;
    table->copy_page = cuda_copy_page;
}
