/* A wrapper of cuBLAS, which is loaded at run time so that the program starts without it too. */
#pragma once

#include <cublasLt.h>

#include "common/sizes.h"
#include "common/status.h"
#include "kernels/cuda/device/linear/launches.h"

/* NVIDIA recommends this much for Hopper, and less for other cards. */
#define BLAS_WORKSPACE_SIZE (32 * MEBIBYTE)

enum {
    MOST_ALGORITHMS = 8
};

typedef struct Blas Blas;
typedef cublasLtMatmulAlgo_t BlasAlgorithm;

/* Creates a handle for the current device. Destroy it whether or not this succeeds. */
Status blas_create(cudaStream_t stream, Blas **blas);
Status blas_destroy(Blas *blas);

/* With a workspace of its own, cuBLAS allocates nothing in a pass or a graph. */
Status blas_use_workspace(Blas *blas, void *workspace);

/* Multiplies with the algorithm that cuBLAS prefers. If `adds` is set, it adds to the output. */
Status blas_multiply(const Blas *blas, const Product *product, bool adds);

/* Finds up to MOST_ALGORITHMS algorithms without split-K, the best first. There may be none. */
Status blas_find_unsplit(const Blas *blas, const Product *product, BlasAlgorithm *found,
                         size_t *count);

/* Returns UNIMPLEMENTED if the algorithm does not suit the product. */
Status blas_multiply_by(const Blas *blas, const Product *product, const BlasAlgorithm *algorithm);
