/* cuBLAS. It is loaded at run time, so that the program also starts where there is none. */
#pragma once

#include <cublasLt.h>

#include "common/sizes.h"
#include "common/status.h"
#include "kernels/cuda/device/linear/launches.h"

/* What NVIDIA recommends for Hopper, the most of any card. */
#define BLAS_WORKSPACE_SIZE (32 * MEBIBYTE)

enum {
    MOST_ALGORITHMS = 8
};

typedef struct Blas Blas;
typedef cublasLtMatmulAlgo_t BlasAlgorithm;

/* For the current device. Destroy it whether or not this succeeds. */
Status blas_create(cudaStream_t stream, Blas **blas);
Status blas_destroy(Blas *blas);

/* With a workspace of its own, cuBLAS allocates nothing in a pass or a graph. */
Status blas_use_workspace(Blas *blas, void *workspace);

/* By whatever algorithm cuBLAS likes for that many rows. It `adds` to the output, or overwrites it.
 */
Status blas_multiply(const Blas *blas, const Product *product, bool adds);

/* Up to MOST_ALGORITHMS that do not split their sums, the most promising first. There may be none.
 */
Status blas_find_unsplit(const Blas *blas, const Product *product, BlasAlgorithm *found,
                         size_t *count);

/* UNIMPLEMENTED if the algorithm does not suit the product. */
Status blas_multiply_by(const Blas *blas, const Product *product, const BlasAlgorithm *algorithm);
