#include "kernels/cuda/blas.h"

#include <cublas_v2.h>
#include <dlfcn.h>
#include <stdlib.h>

/* Quoting takes two steps, because cublas_v2.h renames some functions with macros. */
#define QUOTE(name) #name
#define NAME_OF(name) QUOTE(name)

#define LIBRARY "libcublas.so." NAME_OF(CUBLAS_VER_MAJOR)

struct Blas {
    cublasHandle_t handle; /* cuBLASLt uses the same handle. */
    cudaStream_t stream;
    void *workspace;

    __typeof__(cublasCreate) *create;
    __typeof__(cublasDestroy) *destroy;
    __typeof__(cublasSetStream) *set_stream;
    __typeof__(cublasSetWorkspace) *set_workspace;
    __typeof__(cublasGemmEx) *multiply;
    __typeof__(cublasGetStatusString) *describe;

    /*
     * These are cuBLASLt's. Its header's inline functions call them to describe without allocating.
     */
    __typeof__(cublasLtMatmulDescInit_internal) *init_operation;
    __typeof__(cublasLtMatrixLayoutInit_internal) *init_layout;
    __typeof__(cublasLtMatmulPreferenceInit_internal) *init_preference;
    __typeof__(cublasLtMatmulDescSetAttribute) *set_operation;
    __typeof__(cublasLtMatmulPreferenceSetAttribute) *set_preference;
    __typeof__(cublasLtMatmulAlgoGetHeuristic) *find_algorithms;
    __typeof__(cublasLtMatmul) *multiply_by;
};

/* cuBLAS is column-major, so it sees each matrix transposed. */
typedef struct {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatrixLayoutOpaque_t weights;
    cublasLtMatrixLayoutOpaque_t input;
    cublasLtMatrixLayoutOpaque_t output;
} Description;

static const cudaDataType types[] = {
    [DTYPE_F32] = CUDA_R_32F, [DTYPE_F16] = CUDA_R_16F, [DTYPE_BF16] = CUDA_R_16BF};
_Static_assert(DTYPE_COUNT == 3, "a new type needs a row in the table above");
static const float one = 1;
static const float zero = 0;

static Status check(const Blas *blas, cublasStatus_t result, const char *action)
{
    if (result == CUBLAS_STATUS_SUCCESS) {
        return success();
    }

    StatusCode code =
        result == CUBLAS_STATUS_ALLOC_FAILED ? STATUS_RESOURCE_EXHAUSTED : STATUS_INTERNAL;
    return failure(code, "%s in cuBLAS: %s (status %d)", action, blas->describe(result), result);
}

static Status find(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);
    if (address == NULL) {
        return failure(STATUS_FAILED_PRECONDITION, LIBRARY " has no %s", name);
    }

    memcpy(function, &address, sizeof address);
    return success();
}

/* cuBLAS depends on cuBLASLt, so its library leads to both. */
static Status find_lt_functions(void *library, Blas *blas)
{
    TRY(find(library, NAME_OF(cublasLtMatmulDescInit_internal), &blas->init_operation));
    TRY(find(library, NAME_OF(cublasLtMatrixLayoutInit_internal), &blas->init_layout));
    TRY(find(library, NAME_OF(cublasLtMatmulPreferenceInit_internal), &blas->init_preference));
    TRY(find(library, NAME_OF(cublasLtMatmulDescSetAttribute), &blas->set_operation));
    TRY(find(library, NAME_OF(cublasLtMatmulPreferenceSetAttribute), &blas->set_preference));
    TRY(find(library, NAME_OF(cublasLtMatmulAlgoGetHeuristic), &blas->find_algorithms));
    return find(library, NAME_OF(cublasLtMatmul), &blas->multiply_by);
}

static Status load_functions(Blas *blas)
{
    /* The library is never closed, because its exit handlers run when the process ends. */
    void *library = dlopen(LIBRARY, RTLD_NOW);
    if (library == NULL) {
        library = dlopen(CUDA_LIBRARY_FOLDER "/" LIBRARY, RTLD_NOW);
    }
    if (library == NULL) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "cuBLAS cannot be loaded (%.500s); install it, or add its folder to "
                       "LD_LIBRARY_PATH",
                       dlerror());
    }

    TRY(find(library, NAME_OF(cublasCreate), &blas->create));
    TRY(find(library, NAME_OF(cublasDestroy), &blas->destroy));
    TRY(find(library, NAME_OF(cublasSetStream), &blas->set_stream));
    TRY(find(library, NAME_OF(cublasSetWorkspace), &blas->set_workspace));
    TRY(find(library, NAME_OF(cublasGemmEx), &blas->multiply));
    TRY(find(library, NAME_OF(cublasGetStatusString), &blas->describe));
    return find_lt_functions(library, blas);
}

Status blas_create(cudaStream_t stream, Blas **created)
{
    Blas *blas = *created = calloc(1, sizeof *blas);
    cublasHandle_t handle = NULL;
    if (blas == NULL) {
        return out_of_memory("cuBLAS");
    }

    TRY(load_functions(blas));
    TRY(check(blas, blas->create(&handle), "starting up"));
    blas->handle = handle;
    blas->stream = stream;

    /* The stream is set only here, because setting it also resets the workspace. */
    return check(blas, blas->set_stream(handle, stream), "setting the stream");
}

Status blas_destroy(Blas *blas)
{
    Status status = success();

    if (blas != NULL && blas->handle != NULL) {
        status = check(blas, blas->destroy(blas->handle), "shutting down");
    }
    free(blas);
    return status;
}

Status blas_use_workspace(Blas *blas, void *workspace)
{
    blas->workspace = workspace;
    return check(blas, blas->set_workspace(blas->handle, workspace, BLAS_WORKSPACE_SIZE),
                 "setting the workspace");
}

Status blas_multiply(const Blas *blas, const Product *product, bool adds)
{
    const Matrix *weights = &product->weights;
    cudaDataType type = types[weights->dtype];

    /* The matrices are those of a Description. COMPUTE_32F rules out TF32. */
    cublasStatus_t result = blas->multiply(
        blas->handle, CUBLAS_OP_T, CUBLAS_OP_N, (int)weights->rows, (int)product->row_count,
        (int)weights->columns, &one, weights->data, type, (int)padded(weights->columns),
        product->input, type, (int)product->input_stride, adds ? &one : &zero, product->output,
        CUDA_R_32F, (int)product->output_stride, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);

    return check(blas, result, "multiplying");
}

static Status describe_matrix(const Blas *blas, DType dtype, size_t rows, size_t columns,
                              size_t stride, cublasLtMatrixLayoutOpaque_t *layout)
{
    return check(
        blas,
        blas->init_layout(layout, sizeof *layout, types[dtype], columns, rows, (int64_t)stride),
        "describing a matrix");
}

/* Both factors are padded with zeros, and a multiple of 8 columns suits more algorithms. */
static Status describe_product(const Blas *blas, const Product *product, Description *description)
{
    static const int32_t transposed = CUBLAS_OP_T;
    const Matrix *weights = &product->weights;
    size_t columns = padded(weights->columns);
    cublasLtMatmulDesc_t operation = &description->operation;

    TRY(check(blas,
              blas->init_operation(operation, sizeof *operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
              "describing a product"));
    TRY(check(
        blas,
        blas->set_operation(operation, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed),
        "describing a product"));

    TRY(describe_matrix(blas, weights->dtype, weights->rows, columns, columns,
                        &description->weights));
    TRY(describe_matrix(blas, weights->dtype, product->row_count, columns, product->input_stride,
                        &description->input));
    return describe_matrix(blas, DTYPE_F32, product->row_count, weights->rows,
                           product->output_stride, &description->output);
}

static Status prefer_unsplit(const Blas *blas, const Product *product,
                             cublasLtMatmulPreference_t preference)
{
    /* cuBLASLt assumes 256 bytes, which a part that starts within a row may not have. */
    uint32_t alignment = 1U << __builtin_ctzll((uintptr_t)product->output | 256);
    uint32_t schemes = CUBLASLT_REDUCTION_SCHEME_NONE;
    uint64_t workspace_size = BLAS_WORKSPACE_SIZE;
    const struct {
        cublasLtMatmulPreferenceAttributes_t name;
        const void *value;
        size_t size;
    } attributes[] = {
        {CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &schemes, sizeof schemes},
        {CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace_size, sizeof workspace_size},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, &alignment, sizeof alignment},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, &alignment, sizeof alignment},
    };

    cublasStatus_t result = blas->init_preference(preference, sizeof *preference);
    for (size_t index = 0; index < COUNT_OF(attributes) && result == CUBLAS_STATUS_SUCCESS;
         index++) {
        result = blas->set_preference(preference, attributes[index].name, attributes[index].value,
                                      attributes[index].size);
    }
    return check(blas, result, "describing a search");
}

Status blas_find_unsplit(const Blas *blas, const Product *product, BlasAlgorithm *found,
                         size_t *count)
{
    cublasLtMatmulHeuristicResult_t results[MOST_ALGORITHMS];
    cublasLtMatmulPreferenceOpaque_t preference;
    Description description;
    int result_count = 0;

    *count = 0;
    TRY(describe_product(blas, product, &description));
    TRY(prefer_unsplit(blas, product, &preference));

    cublasStatus_t result = blas->find_algorithms(
        (cublasLtHandle_t)blas->handle, &description.operation, &description.weights,
        &description.input, &description.output, &description.output, &preference, MOST_ALGORITHMS,
        results, &result_count);
    if (result == CUBLAS_STATUS_NOT_SUPPORTED) {
        return success();
    }
    TRY(check(blas, result, "looking for algorithms"));

    for (int index = 0; index < result_count; index++) {
        if (results[index].state == CUBLAS_STATUS_SUCCESS) {
            found[(*count)++] = results[index].algo;
        }
    }
    return success();
}

Status blas_multiply_by(const Blas *blas, const Product *product, const BlasAlgorithm *algorithm)
{
    Description description;
    TRY(describe_product(blas, product, &description));

    cublasStatus_t result = blas->multiply_by(
        (cublasLtHandle_t)blas->handle, &description.operation, &one, product->weights.data,
        &description.weights, product->input, &description.input, &zero, product->output,
        &description.output, product->output, &description.output, algorithm, blas->workspace,
        BLAS_WORKSPACE_SIZE, blas->stream);

    Status status = check(blas, result, "multiplying");
    bool is_unsuited =
        result == CUBLAS_STATUS_NOT_SUPPORTED || result == CUBLAS_STATUS_INVALID_VALUE;
    return is_unsuited ? status_with_code(STATUS_UNIMPLEMENTED, status) : status;
}
