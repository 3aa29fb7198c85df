/* RoPE and paged attention, against plain loops in double precision. */
#include <math.h>

#include "tests/support/device.h"

enum {
    LENGTH = 790,
    PAGES = 50,

    LAYERS = 2,
};

typedef struct {
    size_t query_heads;
    size_t kv_heads;
    size_t head_size;
    size_t window;
} Heads;

static const Heads shapes[] = {
    {1, 1, 2},      {2, 2, 16},  {4, 2, 20},    {9, 3, 64},      {4, 1, 128},   {5, 1, 34},
    {14, 2, 8},     {13, 1, 6},  {2, 1, 8, 1},  {3, 1, 64, 15},  {2, 2, 8, 16}, {2, 1, 128, 17},
    {4, 2, 20, 40}, {17, 1, 64}, {2, 2, 64, 1}, {1, 1, 128, 70}, {1, 1, 258},   {1, 1, 512},
};

/* With contexts and windows that cross the CPU's spans of 256 keys. */
static const Heads long_shapes[] = {{3, 1, 64}, {2, 2, 20, 300}, {7, 1, 8, 256}, {1, 1, 80, 9}};

/* How many tokens each pass adds, up to a zero. */
static const size_t short_chunks[] = {1, 14, 1, 1, 33, 1, 16, 2, 79, 1, 1, 0};
static const size_t long_chunks[] = {250, 5, 1, 1, 2, 240, 30, 1, 25, 1, 1, 210, 3, 20, 0};

typedef struct {
    Heads heads;
    size_t width;
    float *projected; /* [length, width] */
    const float *frequencies;
    double *rotated; /* The same, after RoPE. */
} Problem;

/* Heads are numbered across queries, keys and values. */
static const float *head_at(const Problem *problem, size_t position, size_t head)
{
    return problem->projected + position * problem->width + head * problem->heads.head_size;
}

static double *rotated_at(const Problem *problem, size_t position, size_t head)
{
    return problem->rotated + (head_at(problem, position, head) - problem->projected);
}

static void rotate(const Problem *problem, size_t position, size_t head)
{
    const float *values = head_at(problem, position, head);
    double *rotated = rotated_at(problem, position, head);
    size_t half = problem->heads.head_size / 2;

    for (size_t pair = 0; pair < half; pair++) {
        double angle = (double)position * problem->frequencies[pair];
        rotated[pair] = values[pair] * cos(angle) - values[half + pair] * sin(angle);
        rotated[half + pair] = values[half + pair] * cos(angle) + values[pair] * sin(angle);
    }
}

static void check_head(const Problem *problem, size_t position, size_t head, const float *actual,
                       double tolerance)
{
    Heads heads = problem->heads;
    size_t key_head = heads.query_heads + head / (heads.query_heads / heads.kv_heads);
    const double *query = rotated_at(problem, position, head);
    double sums[MAX_HEAD_SIZE] = {0};
    double total = 0;

    size_t first = heads.window > 0 && position >= heads.window ? position - heads.window + 1 : 0;
    for (size_t other = first; other <= position; other++) {
        const double *key = rotated_at(problem, other, key_head);
        double score = 0;
        for (size_t index = 0; index < heads.head_size; index++) {
            score += query[index] * key[index];
        }

        double weight = exp(score / sqrt((double)heads.head_size));
        total += weight;
        for (size_t index = 0; index < heads.head_size; index++) {
            sums[index] += weight * head_at(problem, other, key_head + heads.kv_heads)[index];
        }
    }

    for (size_t index = 0; index < heads.head_size; index++) {
        expect_close(actual[index], sums[index] / total, tolerance);
    }
}

static float *attend(Backend *backend, const Problem *problem, const KvPool *pool, size_t first,
                     size_t count)
{
    Heads heads = problem->heads;
    size_t output_count = count * heads.query_heads * heads.head_size;
    uint32_t positions[LENGTH];
    uint32_t page_tables[LENGTH] = {0};
    uint32_t page_table[PAGES];

    for (size_t page = 0; page < PAGES; page++) {
        page_table[page] = (uint32_t)((page * 7 + 4) % pool->page_count);
    }
    for (size_t token = 0; token < count; token++) {
        positions[token] = (uint32_t)(first + token);
    }

    Plan plan = {.tokens.count = count,
                 .positions = positions,
                 .page_tables = page_tables,
                 .pages = page_table,
                 .page_count = PAGES};
    Rotations rotations = {
        .frequencies = device_upload(backend, problem->frequencies, heads.head_size / 2),
        .head_size = heads.head_size,
        .amplitude = 1,
        .output = device_blank(backend, count * heads.head_size),
    };
    Attention attention = {
        .pool = pool,
        .layer = LAYERS - 1,
        .query_heads = heads.query_heads,
        .window = heads.window,
        .rotations = rotations.output,
        .projected = device_upload(backend, head_at(problem, first, 0), count * problem->width),
        .output = device_blank(backend, output_count),
    };

    device_run(backend, plan, (Operation){.rotations = &rotations}, NULL);
    device_run(backend, plan, (Operation){.attention = &attention}, NULL);
    return device_download(backend, attention.output, output_count);
}

static Problem make_problem(Heads heads, size_t length)
{
    Problem problem = {heads, (heads.query_heads + 2 * heads.kv_heads) * heads.head_size};

    problem.projected = random_floats(length * problem.width, 2);
    problem.frequencies = random_floats(heads.head_size / 2, 150.0F / (float)larger(length, 150));
    problem.rotated = test_allocate(length * problem.width, sizeof(double));
    for (size_t index = 0; index < length * (heads.query_heads + heads.kv_heads); index++) {
        rotate(&problem, index % length, index / length);
    }
    return problem;
}

/* Its unwritten slots hold NaN, which must never reach an output. */
static KvPool make_pool(Backend *backend, Heads heads, DType dtype)
{
    KvPool pool = {{0}, dtype, LAYERS, heads.kv_heads, heads.head_size, PAGES + 2};

    pool.memory = device_allocate(backend, pool.page_count * backend->page_size(&pool));
    return pool;
}

static void check_tokens(const Problem *problem, DType dtype, size_t first, size_t count,
                         const float *actual)
{
    static const double tolerances[] = {
        [DTYPE_F32] = 3e-5, [DTYPE_F16] = 3e-3, [DTYPE_BF16] = 3e-2};
    Heads heads = problem->heads;

    for (size_t index = 0; index < count * heads.query_heads; index++) {
        check_head(problem, first + index / heads.query_heads, index % heads.query_heads,
                   actual + index * heads.head_size, tolerances[dtype]);
    }
}

static void check_sequence(Backend *backend, Heads heads, DType dtype, const size_t *chunks)
{
    size_t length = 0;
    for (const size_t *chunk = chunks; *chunk > 0; chunk++) {
        length += *chunk;
    }

    Problem problem = make_problem(heads, length);
    KvPool pool = make_pool(backend, heads, dtype);

    for (size_t first = 0; first < length; first += *chunks++) {
        check_tokens(&problem, dtype, first, *chunks,
                     attend(backend, &problem, &pool, first, *chunks));
    }
}

START_TEST(prefill_and_decode_over_scattered_pages)
{
    Backend *backend = device_open();

    for (size_t shape = 0; shape < COUNT_OF(shapes); shape++) {
        for (DType dtype = DTYPE_F32; dtype <= DTYPE_BF16; dtype++) {
            check_sequence(backend, shapes[shape], dtype, short_chunks);
        }
    }
    device_close(backend);
}
END_TEST

START_TEST(long_contexts)
{
    Backend *backend = device_open();

    for (size_t shape = 0; shape < COUNT_OF(long_shapes); shape++) {
        check_sequence(backend, long_shapes[shape], (DType)(shape % 3), long_chunks);
    }
    device_close(backend);
}
END_TEST

/* Earlier tokens' pages may be shared with other sequences. */
START_TEST(an_overflowed_value_reaches_no_earlier_token)
{
    Backend *backend = device_open();

    for (size_t length = 2; length < 40; length += 5) {
        Problem problem = make_problem((Heads){2, 1, 64}, length);
        KvPool pool = make_pool(backend, problem.heads, DTYPE_F16);

        problem.projected[length * problem.width - 1] = length % 2 == 0 ? INFINITY : 1e5F;
        const float *actual = attend(backend, &problem, &pool, 0, length);

        check_tokens(&problem, DTYPE_F16, 0, length - 1, actual);
        ck_assert(!isfinite(actual[length * 2 * 64 - 1]));
    }
    device_close(backend);
}
END_TEST

void add_tests(TCase *tests)
{
    skip_without_device();
    tcase_add_test(tests, long_contexts);
    tcase_add_test(tests, an_overflowed_value_reaches_no_earlier_token);
    tcase_add_test(tests, prefill_and_decode_over_scattered_pages);
}
