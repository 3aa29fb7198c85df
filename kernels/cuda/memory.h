/* Device memory, and copies to and from it. */
#pragma once

#include "kernels/backend.h"

/* Fills in the table's memory functions, and `copy_page`. */
void cuda_set_memory_functions(Backend *table);

Status cuda_allocate(Backend *backend, size_t size, DeviceMemory *memory);
void cuda_release(Backend *backend, DeviceMemory *memory);
size_t cuda_matrix_size(const Matrix *matrix);
Status cuda_upload(Backend *backend, void *device, const void *host, size_t size);
Status cuda_download(Backend *backend, void *host, const void *device, size_t size);
