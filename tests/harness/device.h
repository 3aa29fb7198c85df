/*
 * Lets one kernel test run on every back end, by reaching device memory only through the Backend.
 */
#pragma once

#include "tests/harness/operation.h"
#include "tests/harness/suite.h"

/* Returns the device that TEST_DEVICE names, or else the best build of the CPU's kernels. */
const char *device_name(void);
bool device_is_cuda(void);

/* Computes an activation function by its textbook formula, as a reference. */
double activate(Activation activation, double x);

/* For add_tests: reports a skip if this processor lacks the device's instructions. */
void skip_without_device(void);

/* The limits that device_open uses. */
PassLimits device_limits(void);

Backend *device_open(void);
Backend *device_open_with(PassLimits limits);

/* Closes the back end, and releases what the functions below allocated. */
void device_close(Backend *backend);

/* These two allocate device memory that is filled with NaN. */
DeviceMemory device_allocate(Backend *backend, size_t size);
float *device_blank(Backend *backend, size_t count);

void *device_copy(Backend *backend, const void *data, size_t size);
float *device_upload(Backend *backend, const float *values, size_t count);
float *device_download(Backend *backend, const float *device, size_t count);
Matrix device_matrix(Backend *backend, const Tensor *tensor, MatrixUse use);

/*
 * Runs one operation. Arrays that the plan leaves out are zeros. `sampled` has room for the plan's
 * outputs.
 */
void device_run(Backend *backend, Plan plan, Operation operation, Sampled *sampled);
