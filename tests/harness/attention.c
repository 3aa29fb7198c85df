#include "tests/harness/attention.h"

#include <math.h>
#include <string.h>

#include "tests/harness/suite.h"

float scale_of(Heads heads)
{
    return (heads.cap > 0 ? 1.3F : 1) / sqrtf((float)heads.head_size);
}

/* Returns the floats that the gates of the heads before `head` take up. */
static size_t gates_before(Heads heads, size_t head)
{
    return heads.has_gates ? smaller(head, heads.query_heads) * heads.head_size : 0;
}

float *projected_head(const Problem *problem, size_t position, size_t head)
{
    return problem->projected + position * problem->width + head * problem->heads.head_size +
           gates_before(problem->heads, head);
}

static float *gate_of(const Problem *problem, size_t position, size_t head)
{
    return projected_head(problem, position, head) + problem->heads.head_size;
}

static double *prepared_head(const Problem *problem, size_t position, size_t head)
{
    Heads heads = problem->heads;

    return problem->prepared +
           (position * (heads.query_heads + 2 * heads.kv_heads) + head) * heads.head_size;
}

/* E4M3 has 3 bits of mantissa, no exponent below -6, and no number above 448. */
static double nearest_e4m3(double number)
{
    double step = exp2(fmax(logb(number), -6) - 3);

    return fmin(fmax(rint(number / step) * step, -448), 448);
}

static double peak_of(const double *numbers, size_t count)
{
    double peak = 0;

    for (size_t index = 0; index < count; index++) {
        peak = fmax(peak, fabs(numbers[index]));
    }
    return peak;
}

void round_to_fp8(double *numbers, size_t count)
{
    uint16_t half = 0;

    dtype_store(DTYPE_F16, &half, 0, (float)(peak_of(numbers, count) * 256 / 448));

    double scale = dtype_load(DTYPE_F16, &half, 0) / 256.0;
    for (size_t index = 0; index < count; index++) {
        numbers[index] = scale > 0 ? nearest_e4m3((float)(numbers[index] / scale)) * scale : 0;
    }
}

/* A device's norms and RoPE are less exact than ours, so near a tie it could pick another code. */
static bool is_near_a_tie(const double *numbers, size_t count)
{
    double error = 1.5e-5 * peak_of(numbers, count);
    double lower[MAX_HEAD_SIZE];
    double higher[MAX_HEAD_SIZE];
    bool is_near = false;

    for (size_t index = 0; index < count; index++) {
        lower[index] = numbers[index] - error;
        higher[index] = numbers[index] + error;
    }
    round_to_fp8(lower, count);
    round_to_fp8(higher, count);
    for (size_t index = 0; index < count; index++) {
        is_near |= fabs(higher[index] - lower[index]) > 5e-4;
    }
    return is_near;
}

/* A NULL `weight` stands for ones. */
static void normalize(double *head, size_t size, const float *weight)
{
    double squares = 0;

    for (size_t index = 0; index < size; index++) {
        squares += head[index] * head[index];
    }

    double root = sqrt(squares / (double)size + HEAD_NORM_EPSILON);
    for (size_t index = 0; index < size; index++) {
        head[index] *= (weight != NULL ? weight[index] : 1) / root;
    }
}

static void rotate(const Problem *problem, size_t position, double *head)
{
    size_t half = (problem->heads.head_size - problem->heads.unturned) / 2;

    for (size_t pair = 0; pair < half; pair++) {
        double angle = (double)position * problem->frequencies[pair];
        double low = head[pair];
        double high = head[half + pair];

        head[pair] = low * cos(angle) - high * sin(angle);
        head[half + pair] = high * cos(angle) + low * sin(angle);
    }
}

/* Fills a head with new numbers, and returns its prepared copy, which has the same so far. */
static double *draw_head(const Problem *problem, size_t position, size_t head)
{
    float *projected = projected_head(problem, position, head);
    double *prepared = prepared_head(problem, position, head);

    for (size_t index = 0; index < problem->heads.head_size; index++) {
        prepared[index] = projected[index] = 2 * random_signed();
    }
    return prepared;
}

static void turn_head(const Problem *problem, size_t position, double *head, const float *weight)
{
    if (weight != NULL) {
        normalize(head, problem->heads.head_size, weight);
    }
    rotate(problem, position, head);
}

/* A gate's first number is so far from zero that its exponential is no normal float. */
static void draw_gate(float *gate, size_t size)
{
    gate[0] = copysignf(200, random_signed());
    for (size_t index = 1; index < size; index++) {
        gate[index] = 4 * random_signed();
    }
}

static void draw_queries(const Problem *problem, size_t position)
{
    for (size_t head = 0; head < problem->heads.query_heads; head++) {
        turn_head(problem, position, draw_head(problem, position, head), problem->query_norm);
        if (problem->heads.has_gates) {
            draw_gate(gate_of(problem, position, head), problem->heads.head_size);
        }
    }
}

static void draw_key_and_value(const Problem *problem, size_t position, size_t key_head)
{
    Heads heads = problem->heads;
    size_t size = heads.head_size;
    double *key = prepared_head(problem, position, key_head);
    double *value = prepared_head(problem, position, key_head + heads.kv_heads);

    do {
        draw_head(problem, position, key_head);
        if (heads.projects == PROJECTED_QK) {
            memcpy(value, key, size * sizeof *value);
        } else {
            draw_head(problem, position, key_head + heads.kv_heads);
        }
        turn_head(problem, position, key, problem->key_norm);
        if (heads.normalizes_values) {
            normalize(value, size, NULL);
        }
    } while (heads.is_fp8 &&
             (is_near_a_tie(key, size) || (heads.normalizes_values && is_near_a_tie(value, size))));

    if (heads.is_fp8) {
        round_to_fp8(key, size);
        round_to_fp8(value, size);
    }
}

Problem make_problem(Heads heads, size_t length)
{
    size_t keys_width = heads.kv_heads * heads.head_size;
    size_t full_width = output_width(heads) + 2 * keys_width;
    Problem problem = {heads, length,
                       full_width + gates_before(heads, heads.query_heads) -
                           (heads.projects == PROJECTED_QK ? keys_width : 0)};

    problem.projected = test_allocate(length * problem.width, sizeof(float));
    problem.prepared = test_allocate(length * full_width, sizeof(double));
    problem.frequencies = random_floats(heads.head_size / 2, 150.0F / (float)larger(length, 150));
    problem.query_norm = heads.has_norms ? random_floats(heads.head_size, 2) : NULL;
    problem.key_norm = heads.has_norms ? random_floats(heads.head_size, 2) : NULL;

    /* Such sinks take much of the weight, even from hundreds of keys. */
    float *sinks = heads.has_sinks ? random_floats(heads.query_heads, 2) : NULL;
    for (size_t head = 0; sinks != NULL && head < heads.query_heads; head++) {
        sinks[head] += head % 2 == 0 ? 5 : 0;
    }
    problem.sinks = sinks;

    for (size_t position = 0; position < length; position++) {
        draw_queries(&problem, position);
        for (size_t head = 0; head < heads.kv_heads; head++) {
            draw_key_and_value(&problem, position, heads.query_heads + head);
        }
    }
    return problem;
}

Problem share_keys_and_values(const Problem *stored)
{
    Problem problem = *stored;
    size_t count = (size_t)(prepared_head(stored, stored->length, 0) - stored->prepared);

    problem.heads.projects = PROJECTED_Q;
    problem.width =
        output_width(problem.heads) + gates_before(problem.heads, problem.heads.query_heads);
    problem.projected = test_allocate(problem.length * problem.width, sizeof(float));
    problem.prepared =
        memcpy(test_allocate(count, sizeof(double)), stored->prepared, count * sizeof(double));
    problem.key_norm = NULL;

    for (size_t position = 0; position < problem.length; position++) {
        draw_queries(&problem, position);
    }
    return problem;
}

static void check_head(const Problem *problem, size_t position, size_t head, const float *actual,
                       double tolerance)
{
    Heads heads = problem->heads;
    size_t key_head = heads.query_heads + head / (heads.query_heads / heads.kv_heads);
    const double *query = prepared_head(problem, position, head);
    size_t periods = position / larger(heads.growth.period, 1);
    double scale = scale_of(heads) * (1 + heads.growth.rate * log1p((double)periods));
    double sums[MAX_HEAD_SIZE] = {0};
    double total = problem->sinks != NULL ? exp((double)problem->sinks[head]) : 0;

    size_t first = heads.window > 0 && position >= heads.window ? position - heads.window + 1 : 0;
    for (size_t other = first; other <= position; other++) {
        const double *key = prepared_head(problem, other, key_head);
        const double *value = prepared_head(problem, other, key_head + heads.kv_heads);
        double score = 0;

        for (size_t index = 0; index < heads.head_size; index++) {
            score += query[index] * key[index];
        }
        score *= scale;

        double weight = exp(heads.cap > 0 ? heads.cap * tanh(score / heads.cap) : score);
        total += weight;
        for (size_t index = 0; index < heads.head_size; index++) {
            sums[index] += weight * value[index];
        }
    }

    for (size_t index = 0; index < heads.head_size; index++) {
        double gate = heads.has_gates ? gate_of(problem, position, head)[index] : INFINITY;

        expect_close(actual[index], sums[index] / total / (1 + exp(-gate)), tolerance);
    }
}

void check_tokens(const Problem *problem, DType dtype, size_t first, size_t count,
                  const float *actual)
{
    static const double tolerances[] = {
        [DTYPE_F32] = 3e-5, [DTYPE_F16] = 3e-3, [DTYPE_BF16] = 3e-2};
    Heads heads = problem->heads;

    for (size_t index = 0; index < count * heads.query_heads; index++) {
        check_head(problem, first + index / heads.query_heads, index % heads.query_heads,
                   actual + index * heads.head_size, tolerances[heads.is_fp8 ? DTYPE_F16 : dtype]);
    }
}
