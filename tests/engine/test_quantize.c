/* The rounding of `--quantize int8`. */
#include <math.h>

#include "tests/harness/random.h"
#include "tests/harness/suite.h"
#include "worker/weights/quantize.h"

static const float magnitudes[] = {0, 1e-44F, 1e-38F, 1e-20F, 1, 1e20F, 1e38F};

/* Each weight is within half a step, in groups of 32 inputs with a bf16 scale. */
static Status check_rows(void *context, TensorRows rows)
{
    Tensor rounded = *(const Tensor *)context;
    const Tensor *source = rounded.source;

    rounded.data = rows.data;
    ck_assert_uint_eq(rows.count, source->rows);

    for (size_t row = 0; row < source->rows; row++) {
        for (size_t first = 0; first < source->columns; first += 32) {
            size_t end = smaller(first + 32, source->columns);
            double largest = 0;

            for (size_t column = first; column < end; column++) {
                largest = fmax(largest, fabs(tensor_at(source, row, column)));
            }
            for (size_t column = first; column < end; column++) {
                expect_close(tensor_at(&rounded, row, column), tensor_at(source, row, column),
                             largest / 127 / 2 * 1.008 + 1e-40);
            }
        }
    }
    return success();
}

static void check_rounding(Tensor source)
{
    Tensor rounded = quantize_int8(&source);

    EXPECT_OK(tensor_read(&rounded, (TensorSink){check_rows, &rounded}));
}

START_TEST(zeros_and_extreme_weights)
{
    check_rounding(random_tensor(DTYPE_F32, 17, 70, magnitudes[_i]));
}
END_TEST

START_TEST(every_type)
{
    check_rounding(random_tensor((DType)_i, 5, 97, 0.2F));
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_loop_test(tests, zeros_and_extreme_weights, 0, COUNT_OF(magnitudes));
    tcase_add_loop_test(tests, every_type, DTYPE_F32, DTYPE_BF16 + 1);
}
