/*
 * cublasGemmEx, cublasLtMatmul and their handle. Every matrix is column-major.
 *
 * Like the real ones, they split a sum into more parts the fewer columns the output has, unless
 * that is forbidden. And not every unsplit algorithm adds in the order that a chain of mma does.
 *
 *   EMULATION_BLAS=disagreeing   none of them does
 *   EMULATION_BLAS=aligned       none does if the output's columns are not aligned to 16 bytes
 *   EMULATION_BLAS=fast          they beat any kernel, also for few columns
 *   EMULATION_BLAS=modest        as fast, but for under 64 columns only bad ones are suggested
 */
#include <cublasLt.h>
#include <cublas_v2.h>

#include <algorithm>
#include <list>
#include <vector>

#include "tests/emulation/machine.h"
#include "tests/emulation/numbers.h"

using namespace emulation;

struct cublasContext {
    int device = current_device;
    cudaStream_t stream = nullptr;
    void *workspace = nullptr;
    size_t workspace_size = 0;
};

namespace
{

std::list<cublasContext> handles;

cublasStatus_t status_of(const Call &call, cublasStatus_t failure = CUBLAS_STATUS_EXECUTION_FAILED)
{
    return call.error == cudaSuccess ? CUBLAS_STATUS_SUCCESS : failure;
}

/* A matrix as it is stored. */
struct Stored {
    const char *data;
    cudaDataType type;
    size_t rows;
    size_t columns;
    size_t leading;

    Stored(const void *start, cudaDataType data_type, int row_count, int column_count, int stride)
        : data((const char *)start), type(data_type), rows((size_t)row_count),
          columns((size_t)column_count), leading((size_t)stride)
    {
        require(row_count > 0 && column_count > 0, "a product is empty");
        require(stride >= row_count, "a leading dimension is below its matrix's rows");
        require((uintptr_t)data % element_size() == 0, "a matrix is misaligned");
        check_memory();
    }

    size_t element_size() const
    {
        return type == CUDA_R_32F ? 4 : 2;
    }

    size_t size() const
    {
        return ((columns - 1) * leading + rows) * element_size();
    }

    void check_memory() const
    {
        require(is_device_memory(data, size()), "a matrix is not within device memory");
    }

    bool overlaps(const Stored &other) const
    {
        return data < other.data + other.size() && other.data < data + size();
    }

    template <DType TYPE> void copy_column(size_t column, float *line, size_t step) const
    {
        for (size_t index = 0; index < rows; index++) {
            line[index * step] = element<TYPE>(data, column * leading + index);
        }
    }

    void widen(size_t column, float *line, size_t step) const
    {
        auto copy = type == CUDA_R_32F   ? &Stored::copy_column<DTYPE_F32>
                    : type == CUDA_R_16F ? &Stored::copy_column<DTYPE_F16>
                                         : &Stored::copy_column<DTYPE_BF16>;

        (this->*copy)(column, line, step);
    }

    bool has_equal_columns(size_t first, size_t second) const
    {
        size_t stride = leading * element_size();

        return memcmp(data + first * stride, data + second * stride, rows * element_size()) == 0;
    }
};

/* The first word of a cublasLtMatmulAlgo_t. */
enum Algorithm : uint64_t {
    SPLIT = 1,
    BACKWARDS,
    WHOLE_TILES_ONLY, /* In order, but only for a multiple of 8 columns. */
    IN_ORDER,
};

constexpr size_t STEP = 16; /* Of k, as in an mma. */
constexpr size_t PANEL = 4;
using Panel = float __attribute__((vector_size(PANEL * sizeof(float))));

/* C = alpha * transposed(A) * B + beta * C */
struct Multiplication {
    Stored a;
    Stored b;
    Stored c;
    float alpha;
    float beta;
    Algorithm algorithm;

    __attribute__((no_sanitize("address", "undefined"))) Panel
    sum_of_steps(const Panel *left, const float *right, size_t steps) const
    {
        size_t parts = algorithm != SPLIT ? 1 : c.columns <= 4 ? 4 : c.columns <= 32 ? 2 : 1;
        Panel sums[4] = {};

        for (size_t turn = 0; turn < steps; turn++) {
            size_t first = (algorithm == BACKWARDS ? steps - 1 - turn : turn) * STEP;

            sums[turn & (parts - 1)] += dot(left + first, right + first, STEP);
        }
        return sums[0] + sums[1] + sums[2] + sums[3];
    }

    /* The warm-up's inputs repeat, and copying a column's results is much quicker. */
    std::vector<size_t> find_originals() const
    {
        constexpr size_t PERIOD = 32;
        std::vector<size_t> originals(c.columns);

        for (size_t column = 0; column < c.columns; column++) {
            bool repeats = column >= PERIOD && b.has_equal_columns(column, column - PERIOD);

            originals[column] = repeats ? originals[column - PERIOD] : column;
        }
        return originals;
    }

    void multiply() const
    {
        size_t steps = (a.rows + STEP - 1) / STEP;
        size_t depth = steps * STEP;
        std::vector<size_t> originals = find_originals();
        std::vector<Panel> left(depth);
        std::vector<float> right(c.columns * depth);
        std::vector<Panel> sums(c.columns);

        for (size_t column = 0; column < c.columns; column++) {
            if (originals[column] == column) {
                b.widen(column, &right[column * depth], 1);
            }
        }
        for (size_t first = 0; first < c.rows; first += PANEL) {
            size_t count = std::min(PANEL, c.rows - first);

            for (size_t index = 0; index < count; index++) {
                a.widen(first + index, (float *)left.data() + index, PANEL);
            }
            for (size_t column = 0; column < c.columns; column++) {
                auto *results = (float *)const_cast<char *>(c.data) + column * c.leading + first;

                sums[column] = originals[column] != column
                                   ? sums[originals[column]]
                                   : sum_of_steps(left.data(), &right[column * depth], steps);
                for (size_t index = 0; index < count; index++) {
                    results[index] =
                        alpha * sums[column][index] + (beta != 0 ? beta * results[index] : 0);
                }
            }
        }
    }

    /* The gaps between the output's columns count too, which errs on the strict side. */
    void note_footprint() const
    {
        note_library_kernel({{a.data, a.size()}, {b.data, b.size()}}, {{c.data, c.size()}});
    }

    void operator()() const
    {
        /* A graph may outlive them. */
        for (const Stored *matrix : {&a, &b, &c}) {
            matrix->check_memory();
        }
        multiply();
        note_footprint();

        /* A kernel takes 1. The algorithm that disagrees is the fastest, to tempt the warm-up. */
        bool is_slow = c.columns <= 32 && !setting_is("EMULATION_BLAS", "fast") &&
                       !setting_is("EMULATION_BLAS", "modest");
        spend(algorithm == BACKWARDS ? 0.25 : is_slow ? 2 : 0.5);
    }
};

/* What cuBLASLt's opaque descriptors hold. */
struct Operation {
    int32_t on_a;
};

struct Layout {
    cudaDataType type;
    int rows;
    int columns;
    int leading;

    Stored at(const void *data) const
    {
        return {data, type, rows, columns, leading};
    }
};

struct Preference {
    uint32_t schemes;
    uint32_t alignment; /* Of the output. */
};

template <typename Content, typename Opaque> Content &content_of(Opaque *descriptor)
{
    static_assert(sizeof(Content) <= sizeof(Opaque));
    return *(Content *)descriptor;
}

void enqueue_product(cudaStream_t stream, const Multiplication &product)
{
    cudaDataType type = product.a.type;

    require(type == product.b.type, "A and B are of different types");
    require((type == CUDA_R_32F || type == CUDA_R_16F || type == CUDA_R_16BF) &&
                product.c.type == CUDA_R_32F,
            "this combination of types is not emulated");
    require(product.a.rows == product.b.rows && product.a.columns == product.c.rows &&
                product.b.columns == product.c.columns,
            "the sizes of a product's matrices do not match");
    require(!product.c.overlaps(product.a) && !product.c.overlaps(product.b),
            "a product's output overlaps a factor");
    enqueue(stream, product, counts.products);
}

cublasContext &context_of(cublasHandle_t handle)
{
    require(std::any_of(handles.begin(), handles.end(),
                        [=](const cublasContext &context) { return &context == handle; }),
            "a cuBLAS handle is not alive");
    return *handle;
}

} // namespace

cublasStatus_t cublasCreate(cublasHandle_t *handle)
{
    Call call;

    require_no_capture();
    if (call.error == cudaSuccess) {
        *handle = &handles.emplace_back();
        counts.live_objects++;
    }
    return status_of(call, CUBLAS_STATUS_ALLOC_FAILED);
}

cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    Call call;

    context_of(handle);
    if (call.error == cudaSuccess) {
        synchronize_device();
        handles.remove_if([=](const cublasContext &context) { return &context == handle; });
        counts.live_objects--;
    }
    return status_of(call);
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream)
{
    Call call;

    if (call.error == cudaSuccess) {
        context_of(handle) = {handle->device, stream}; /* This forgets the workspace. */
    }
    return status_of(call);
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t size)
{
    Call call;

    if (call.error == cudaSuccess) {
        require((uintptr_t)workspace % 256 == 0, "cuBLAS's workspace is misaligned");
        context_of(handle).workspace = workspace;
        handle->workspace_size = size;
    }
    return status_of(call);
}

const char *cublasGetStatusString(cublasStatus_t status)
{
    return status == CUBLAS_STATUS_ALLOC_FAILED ? "out of memory" : "execution failed";
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b,
                            int m, int n, int k, const void *alpha, const void *a,
                            cudaDataType a_type, int lda, const void *b, cudaDataType b_type,
                            int ldb, const void *beta, void *c, cudaDataType c_type, int ldc,
                            cublasComputeType_t compute_type, cublasGemmAlgo_t algorithm)
{
    Call call;
    if (call.error != cudaSuccess) {
        return status_of(call);
    }

    const cublasContext &context = context_of(handle);
    require(context.device == current_device, "a cuBLAS handle is not the current device's");
    require(is_device_memory(context.workspace, context.workspace_size),
            "cuBLAS has no workspace, so it may allocate");
    require(is_host_memory(alpha) && is_host_memory(beta), "alpha and beta are not on the host");
    require(on_a == CUBLAS_OP_T && on_b == CUBLAS_OP_N && compute_type == CUBLAS_COMPUTE_32F &&
                algorithm == CUBLAS_GEMM_DEFAULT,
            "this kind of product is not emulated");

    enqueue_product(context.stream, {{a, a_type, k, m, lda},
                                     {b, b_type, k, n, ldb},
                                     {c, c_type, m, n, ldc},
                                     *(const float *)alpha,
                                     *(const float *)beta,
                                     SPLIT});
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescInit_internal(cublasLtMatmulDesc_t operation, size_t size,
                                               cublasComputeType_t compute_type,
                                               cudaDataType_t scale_type)
{
    require(size == sizeof *operation && compute_type == CUBLAS_COMPUTE_32F &&
                scale_type == CUDA_R_32F,
            "this kind of product is not emulated");
    content_of<Operation>(operation) = {CUBLAS_OP_N};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t size)
{
    require(name == CUBLASLT_MATMUL_DESC_TRANSA && size == sizeof(int32_t),
            "this attribute is not emulated");
    content_of<Operation>(operation).on_a = *(const int32_t *)value;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutInit_internal(cublasLtMatrixLayout_t layout, size_t size,
                                                 cudaDataType type, uint64_t rows, uint64_t columns,
                                                 int64_t leading)
{
    require(size == sizeof *layout, "a descriptor has the wrong size");
    content_of<Layout>(layout) = {type, (int)rows, (int)columns, (int)leading};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceInit_internal(cublasLtMatmulPreference_t preference,
                                                     size_t size)
{
    require(size == sizeof *preference, "a descriptor has the wrong size");
    content_of<Preference>(preference) = {CUBLASLT_REDUCTION_SCHEME_MASK, 256};
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void *value, size_t size)
{
    auto &content = content_of<Preference>(preference);

    require(size == (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4),
            "an attribute has the wrong size");
    if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) {
        content.schemes = *(const uint32_t *)value;
    } else if (name == CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES) {
        content.alignment = *(const uint32_t *)value;
    }
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t output,
                                              cublasLtMatmulPreference_t preference, int most,
                                              cublasLtMatmulHeuristicResult_t results[], int *count)
{
    Call call;
    const auto &wishes = content_of<Preference>(preference);
    const auto &layout = content_of<Layout>(output);
    std::vector<Algorithm> offered = {WHOLE_TILES_ONLY, BACKWARDS, IN_ORDER};

    context_of((cublasHandle_t)handle);
    if (wishes.schemes != CUBLASLT_REDUCTION_SCHEME_NONE) {
        offered = {SPLIT};
    } else if (setting_is("EMULATION_BLAS", "disagreeing") ||
               (setting_is("EMULATION_BLAS", "aligned") && layout.leading % 4 != 0) ||
               (setting_is("EMULATION_BLAS", "modest") && layout.columns < 64)) {
        offered = {BACKWARDS};
    } else if (layout.columns > 64) {
        offered = {IN_ORDER}; /* Trying more would only slow the tests down. */
    }

    *count = std::min(most, (int)offered.size());
    for (int index = 0; index < *count; index++) {
        results[index] = {{{offered[(size_t)index], wishes.alignment}}};
    }
    return status_of(call);
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t operation,
                              const void *alpha, const void *a, cublasLtMatrixLayout_t a_layout,
                              const void *b, cublasLtMatrixLayout_t b_layout, const void *beta,
                              const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_size, cudaStream_t stream)
{
    Call call;
    if (call.error != cudaSuccess) {
        return status_of(call);
    }

    require(context_of((cublasHandle_t)handle).device == current_device,
            "a cuBLAS handle is not the current device's");
    require(is_device_memory(workspace, workspace_size), "a workspace is not device memory");
    require(is_host_memory(alpha) && is_host_memory(beta), "alpha and beta are not on the host");
    require(content_of<Operation>(operation).on_a == CUBLAS_OP_T && c == d &&
                c_layout == d_layout && algorithm != nullptr,
            "this kind of product is not emulated");
    require((uintptr_t)d % algorithm->data[1] == 0, "an output is less aligned than was promised");

    Multiplication product = {content_of<Layout>(a_layout).at(a),
                              content_of<Layout>(b_layout).at(b),
                              content_of<Layout>(d_layout).at(d),
                              *(const float *)alpha,
                              *(const float *)beta,
                              (Algorithm)algorithm->data[0]};
    if (product.algorithm == WHOLE_TILES_ONLY && product.c.columns % 8 != 0) {
        return CUBLAS_STATUS_NOT_SUPPORTED;
    }
    enqueue_product(stream, product);
    return CUBLAS_STATUS_SUCCESS;
}
