/* Lets one kernel test run on every back end, touching device memory only through the table. */
#pragma once

#include "tests/harness/operation.h"
#include "tests/harness/suite.h"

/* The one that TEST_DEVICE names, or else the best build of the CPU's kernels. */
const char *device_name(void);
bool device_is_cuda(void);

/* By the textbook's formulas. */
double activate(Activation activation, double x);

/* For add_tests: reports a skip if this processor lacks the device's instructions. */
void skip_without_device(void);

/* The limits that device_open uses. */
PassLimits device_limits(void);

Backend *device_open(void);
Backend *device_open_with(PassLimits limits);

/* Also releases what the functions below allocated. */
void device_close(Backend *backend);

/* Full of NaN. */
DeviceMemory device_allocate(Backend *backend, size_t size);
float *device_blank(Backend *backend, size_t count);

void *device_copy(Backend *backend, const void *data, size_t size);
float *device_upload(Backend *backend, const float *values, size_t count);
float *device_download(Backend *backend, const float *device, size_t count);
Matrix device_matrix(Backend *backend, const Tensor *tensor, MatrixUse use);

/* Arrays that the plan leaves out are zeros. `sampled` has room for its outputs. */
void device_run(Backend *backend, Plan plan, Operation operation, Sampled *sampled);
