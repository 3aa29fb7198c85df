/* Products of quantised weights through cuBLAS, which needs them written out first. */
#include "kernels/cuda/state.h"

void cuda_lay_out_unpacking(Cuda *cuda, Scratch *scratch)
{
    const PassLimits *limits = &cuda->limits;
    size_t float_line = padded(limits->input_width) * sizeof(float);

    cuda->unpacked_size =
        limits->quantized_weights > 0
            ? larger(limits->quantized_weights * sizeof(uint16_t), PACK * float_line)
            : 0;
    cuda->unpacked = scratch_claim(scratch, cuda->unpacked_size);
    cuda->reordered =
        scratch_claim(scratch, limits->has_input_orders ? limits->tokens * float_line : 0);
}

Product cuda_unpacked_product(const Cuda *cuda, Product product)
{
    Matrix *weights = &product.weights;

    if (is_quantized(weights->format)) {
        *weights = (Matrix){cuda->unpacked, cuda->limits.input_dtype, MATRIX_PRODUCT, weights->rows,
                            weights->columns};
    }
    return product;
}

bool cuda_can_unpack(const Cuda *cuda, const Product *product)
{
    Product unpacked = cuda_unpacked_product(cuda, *product);

    return !is_quantized(product->weights.format) ||
           cuda_matrix_size(&unpacked.weights) <= cuda->unpacked_size;
}

static Status unpack(const Cuda *cuda, const Matrix *coded)
{
    UnpackLaunch launch = {*coded, {.width = (uint32_t)padded(coded->columns)}};

    if (cuda_is_narrow(cuda)) {
        launch.lines.narrow = cuda->unpacked;
        launch.lines.narrow_dtype = cuda->limits.input_dtype;
    } else {
        launch.lines.values = cuda->unpacked;
    }
    return cuda_status(launch_unpack(&launch, cuda_queue(cuda)), "unpacking weights");
}

Status cuda_multiply_by(const Cuda *cuda, const Product *product, const BlasAlgorithm *algorithm)
{
    Product unpacked = cuda_unpacked_product(cuda, *product);

    TRY(is_quantized(product->weights.format) ? unpack(cuda, &product->weights) : success());
    return blas_multiply_by(cuda->blas, &unpacked, algorithm);
}

Status cuda_multiply_in_pieces(const Cuda *cuda, const Product *product)
{
    const Matrix *coded = &product->weights;
    Product whole = cuda_unpacked_product(cuda, *product);
    size_t most_rows = cuda->unpacked_size / matrix_line_size(&whole.weights) / PACK * PACK;

    for (size_t first = 0; first < coded->rows; first += most_rows) {
        Product piece = *product;

        piece.weights.data = (char *)coded->data + first * matrix_line_size(coded);
        piece.weights.rows = smaller(most_rows, coded->rows - first);
        piece.output += first;
        TRY(unpack(cuda, &piece.weights));

        piece = cuda_unpacked_product(cuda, piece);
        TRY(blas_multiply(cuda->blas, &piece, false));
    }
    return success();
}
