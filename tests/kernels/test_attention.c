/* RoPE and paged attention, against plain loops in double precision, and against itself. */
#include <math.h>
#include <string.h>

#include "tests/harness/attention.h"
#include "tests/harness/device.h"

enum {
    LENGTH = 790,
    PAGES = 50,
    MOST_ROWS = 12,
    LONGEST_ROW = 9000,
    PREFILLED = MAX_DECODE_TOKENS + 1, /* The fewest tokens that are no decode row. */
    OWN_PAGES = 2,                     /* The pages that so many tokens reach. */
    SINKS_SITE = 1,                    /* The norms are at site 0. */
};

static const Heads shapes[] = {
    {1, 1, 2},
    {2, 2, 16},
    {4, 2, 20},
    {9, 3, 64},
    {4, 1, 128},
    {5, 1, 34},
    {14, 2, 8},
    {13, 1, 6},
    {2, 1, 8, 1},
    {3, 1, 64, 15},
    {2, 2, 8, 16},
    {2, 1, 128, 17},
    {4, 2, 20, 40},
    {17, 1, 64},
    {2, 2, 64, 1},
    {1, 1, 128, 70},
    {1, 1, 258},
    {1, 1, 512},
    {2, 1, 256},
    {2, 1, 128, .unturned = 32},
    {3, 1, 64, 20, 2},
    {2, 1, 20, 0, 3, .unturned = 6},
    {2, 1, 64, .growth = {0.1F, 16}},
    {2, 1, 20, .growth = {0.1F, 7}},
};

/* Each of these runs in every KV type, and with a second layer that shares its cache. */
static const Heads featured_shapes[] = {
    {8, 1, 64, 20, .has_sinks = true},
    {4, 2, 20, 0, 2, .has_sinks = true, .has_norms = true, .projects = PROJECTED_QK},
    {2, 2, 64, .projects = PROJECTED_QK},
    {2, 2, 20, 9, .normalizes_values = true},
    {2, 1, 256, 20, .has_norms = true, .normalizes_values = true},
    {2, 1, 512, .has_norms = true, .normalizes_values = true, .projects = PROJECTED_QK},
    {4, 2, 20, .growth = {0.1F, 7}, .has_gates = true},
    {2, 1, 256, .unturned = 192, .has_norms = true, .has_gates = true},
};

/* With contexts and windows that cross the CPU's spans of 256 keys. */
static const Heads long_shapes[] = {{3, 1, 64, .has_sinks = true},
                                    {2, 2, 20, 300, .has_sinks = true},
                                    {7, 1, 8, 256},
                                    {1, 1, 80, 9},
                                    {2, 1, 24, 0, 2},
                                    {2, 1, 64, 300, .is_fp8 = true}};

/* For CUDA's spans of 128 keys and tiles of 16 queries. Heads of 20 take the plain kernel. */
static const Heads span_shapes[] = {{1, 1, 128},
                                    {6, 2, 64, 130, .has_sinks = true},
                                    {7, 1, 96, 5},
                                    {18, 1, 64, 128},
                                    {2, 1, 64, 257, .has_gates = true},
                                    {2, 1, 256, 140, 2},
                                    {2, 1, 20, 140},
                                    {1, 1, 512, 260, .has_sinks = true},
                                    {3, 1, 128, 200, .is_fp8 = true},
                                    {1, 1, 96, .is_fp8 = true},
                                    {2, 1, 20, 140, .is_fp8 = true}};

/* How many tokens each pass adds, up to a zero. */
static const size_t short_chunks[] = {1, 14, 1, 1, 33, 1, 16, 2, 79, 1, 1, 0};
static const size_t few_chunks[] = {1, 37, 5, 1, 0};
static const size_t long_chunks[] = {250, 5, 1, 1, 2, 240, 30, 1, 25, 1, 1, 210, 3, 20, 0};
static const size_t span_chunks[] = {1, 126, 1, 1, 1, 112, 16, 1, 1, 121, 5, 1, 3, 1, 0};

/* The layer under test has the second page table, and follows a layer of another shape. */
static KvLayer last_layer(const Backend *backend, const KvPool *pool, Heads heads)
{
    return (KvLayer){heads.kv_heads, heads.head_size, 1,
                     backend->kv_layer_size(pool, &(KvLayer){1, 6})};
}

/* Puts a table before the plan's own, in which all tokens seem to be of one sequence. */
static Plan with_two_tables(Plan plan)
{
    size_t count = plan.tokens.count;
    uint32_t *tables = test_allocate(2 * count, sizeof *tables);

    if (plan.page_tables != NULL) {
        memcpy(tables + count, plan.page_tables, count * sizeof *tables);
    }
    for (size_t token = 0; token < count; token++) {
        tables[token] = 1;
    }
    plan.page_tables = tables;
    plan.table_count = 2;
    return plan;
}

static const float *upload_any(Backend *backend, const float *values, size_t count)
{
    return values != NULL ? device_upload(backend, values, count) : NULL;
}

/* The plan's tokens are the problem's from `first` on, wherever the plan puts them. */
static Attention prepare_attention(Backend *backend, const Problem *problem, const KvPool *pool,
                                   Plan plan, size_t first)
{
    Heads heads = problem->heads;
    size_t count = plan.tokens.count;
    Rotations rotations = {
        .frequencies = device_upload(backend, problem->frequencies, heads.head_size / 2),
        .rotary_size = heads.head_size - heads.unturned,
        .amplitude = 1,
        .output = device_blank(backend, count * heads.head_size),
    };

    device_run(backend, plan, (Operation){.rotations = &rotations}, NULL);
    return (Attention){
        .pool = pool,
        .cache = last_layer(backend, pool, heads),
        .query_heads = heads.query_heads,
        .window = heads.window,
        .scale = scale_of(heads),
        .cap = heads.cap,
        .query_growth = heads.growth,
        .query_norm.base = upload_any(backend, problem->query_norm, heads.head_size),
        .key_norm.base = upload_any(backend, problem->key_norm, heads.head_size),
        .normalizes_values = heads.normalizes_values,
        .epsilon = HEAD_NORM_EPSILON,
        .sinks = {upload_any(backend, problem->sinks, heads.query_heads), SINKS_SITE},
        .projects = heads.projects,
        .has_gates = heads.has_gates,
        .rotary_size = rotations.rotary_size,
        .rotations = rotations.output,
        .projected =
            device_upload(backend, projected_head(problem, first, 0), count * problem->width),
        .output = device_blank(backend, count * output_width(heads)),
    };
}

static float *attend_plan(Backend *backend, const Problem *problem, const KvPool *pool, Plan plan,
                          size_t first)
{
    Attention attention = prepare_attention(backend, problem, pool, plan, first);

    device_run(backend, with_two_tables(plan), (Operation){.attention = &attention}, NULL);
    return device_download(backend, attention.output,
                           plan.tokens.count * output_width(problem->heads));
}

static bool is_behind_window(Heads heads, size_t index, size_t position)
{
    return heads.window > 0 && (index + 1) * PAGE_TOKENS + heads.window <= position + 1;
}

/*
 * A page that no token from `position` on sees is replaced: with one that is full of NaN, or with
 * one far outside the pool, which would fault if it were read.
 */
static uint32_t page_at(Heads heads, size_t index, size_t position)
{
    if (is_behind_window(heads, index, position)) {
        return (index + position) % 2 == 0 ? PAGES : UINT32_MAX;
    }
    return (uint32_t)((index * 7 + 4) % PAGES);
}

static float *attend(Backend *backend, const Problem *problem, const KvPool *pool, size_t first,
                     size_t count)
{
    uint32_t positions[LENGTH];
    uint32_t page_table[PAGES];

    for (size_t page = 0; page < PAGES; page++) {
        page_table[page] = page_at(problem->heads, page, first);
    }
    for (size_t token = 0; token < count; token++) {
        positions[token] = (uint32_t)(first + token);
    }

    Plan plan = {
        .tokens.count = count, .positions = positions, .pages = page_table, .page_count = PAGES};
    return attend_plan(backend, problem, pool, plan, first);
}

/* Its unwritten slots hold NaN, which must never reach an output. */
static KvPool make_pool(Backend *backend, Heads heads, DType dtype)
{
    KvPool pool = {
        .dtype = heads.is_fp8 ? DTYPE_F16 : dtype,
        .is_fp8 = heads.is_fp8,
        .page_count = PAGES + 1 + OWN_PAGES * MOST_ROWS,
    };
    KvLayer cache = last_layer(backend, &pool, heads);

    pool.page_size = backend->kv_page_size(cache.offset + backend->kv_layer_size(&pool, &cache));
    pool.memory = device_allocate(backend, pool.page_count * pool.page_size);
    return pool;
}

static size_t length_of(const size_t *chunks)
{
    size_t length = 0;

    for (const size_t *chunk = chunks; *chunk > 0; chunk++) {
        length += *chunk;
    }
    return length;
}

static void check_sequence(Backend *backend, Heads heads, DType dtype, const size_t *chunks)
{
    size_t length = length_of(chunks);
    Problem problem = make_problem(heads, length);
    KvPool pool = make_pool(backend, heads, dtype);

    for (size_t first = 0; first < length; first += *chunks++) {
        check_tokens(&problem, dtype, first, *chunks,
                     attend(backend, &problem, &pool, first, *chunks));
    }
}

/* CUDA's plain kernel is slow to emulate, and is the same code for all shapes. Types take turns. */
static bool is_worth_running(size_t shape, DType dtype)
{
    bool suits_tensor_cores = dtype != DTYPE_F32 && shapes[shape].head_size % 32 == 0;

    return !device_is_cuda() || suits_tensor_cores || (shape + 1) % DTYPE_COUNT == dtype;
}

START_TEST(prefill_and_decode_over_scattered_pages)
{
    Backend *backend = device_open();

    for (size_t shape = 0; shape < COUNT_OF(shapes); shape++) {
        for (DType dtype = DTYPE_F32; dtype <= DTYPE_BF16; dtype++) {
            if (is_worth_running(shape, dtype)) {
                check_sequence(backend, shapes[shape], dtype, short_chunks);
            }
        }
    }
    for (size_t shape = 0; shape < COUNT_OF(shapes); shape += 2) {
        Heads heads = shapes[shape];

        heads.is_fp8 = true;
        check_sequence(backend, heads, DTYPE_F16, short_chunks);
    }
    device_close(backend);
}
END_TEST

static void check_with_shared_cache(Backend *backend, Heads heads, DType dtype)
{
    Problem problem = make_problem(heads, length_of(few_chunks));
    Problem sharing = share_keys_and_values(&problem);
    KvPool pool = make_pool(backend, heads, dtype);
    size_t count = pool.page_size / sizeof(float);
    const size_t *chunk = few_chunks;

    for (size_t first = 0; first < problem.length; first += *chunk++) {
        check_tokens(&problem, dtype, first, *chunk,
                     attend(backend, &problem, &pool, first, *chunk));

        const void *page = kv_page(&pool, page_at(heads, first / PAGE_TOKENS, 0));
        const void *stored = device_download(backend, page, count);
        check_tokens(&sharing, dtype, first, *chunk,
                     attend(backend, &sharing, &pool, first, *chunk));
        ck_assert(memcmp(stored, (void *)device_download(backend, page, count),
                         count * sizeof(float)) == 0);
    }
}

START_TEST(sinks_norms_gates_and_layers_that_project_less)
{
    Backend *backend = device_open();
    Heads heads = featured_shapes[_i];

    for (DType dtype = DTYPE_F32; dtype <= DTYPE_BF16; dtype++) {
        check_with_shared_cache(backend, heads, dtype);
    }
    heads.is_fp8 = true;
    check_with_shared_cache(backend, heads, DTYPE_F16);
    device_close(backend);
}
END_TEST

/* The base's sinks outweigh all keys by more than a float can hold. Only the first token has them.
 */
START_TEST(an_adapter_has_its_own_sinks)
{
    static const uint32_t pages[] = {0, 1};
    static const float huge[] = {200, 200};
    Backend *backend = device_open();
    Heads heads = {2, 1, _i < 2 ? 64 : 20, .has_sinks = true};
    Problem problem = make_problem(heads, _i == 0 ? PREFILLED : 3);
    KvPool pool = make_pool(backend, heads, DTYPE_F16);
    AdapterSite sites[] = {[SINKS_SITE] = {.vector = device_upload(backend, problem.sinks, 2)}};
    Segment segment = {device_copy(backend, sites, sizeof sites), 1, (uint32_t)problem.length - 1,
                       true};
    uint32_t positions[PREFILLED];
    Plan plan = {
        {problem.length, &segment, 1}, .positions = positions, .pages = pages, .page_count = 2};
    Problem of_base = problem;

    for (uint32_t token = 0; token < PREFILLED; token++) {
        positions[token] = token;
    }
    of_base.sinks = huge;
    const float *actual = attend_plan(backend, &of_base, &pool, plan, 0);

    check_tokens(&of_base, DTYPE_F16, 0, 1, actual);
    check_tokens(&problem, DTYPE_F16, 1, segment.count, actual + output_width(heads));
    device_close(backend);
}
END_TEST

START_TEST(pages_serve_layers_of_different_shapes_in_turn)
{
    static const Heads turns[] = {{1, 1, 512}, {2, 2, 256, 8}, {1, 1, 20}};
    Backend *backend = device_open();
    KvPool pool = make_pool(backend, turns[0], DTYPE_BF16);

    for (size_t turn = 0; turn < COUNT_OF(turns); turn++) {
        Problem problem = make_problem(turns[turn], PREFILLED);

        check_tokens(&problem, DTYPE_BF16, 0, PREFILLED,
                     attend(backend, &problem, &pool, 0, PREFILLED));
    }
    device_close(backend);
}
END_TEST

START_TEST(long_contexts)
{
    Backend *backend = device_open();
    const size_t *chunks = device_is_cuda() ? span_chunks : long_chunks; /* Each has 4 spans. */

    for (size_t shape = 0; shape < COUNT_OF(long_shapes); shape++) {
        check_sequence(backend, long_shapes[shape], (DType)(shape % 3), chunks);
    }
    device_close(backend);
}
END_TEST

/* Earlier tokens' pages may be shared with other sequences. */
START_TEST(an_overflowed_value_reaches_no_earlier_token)
{
    Backend *backend = device_open();

    for (size_t length = 2; length < 40; length += 5) {
        Problem problem = make_problem((Heads){2, 1, 64, .is_fp8 = _i == 1}, length);
        KvPool pool = make_pool(backend, problem.heads, DTYPE_F16);

        /* In FP8, the CPU holds numbers up to 1.75 times as large as f16 does. */
        float too_large[] = {INFINITY, problem.heads.is_fp8 ? 1.2e5F : 1e5F, NAN};

        problem.projected[length * problem.width - 1] = too_large[length % COUNT_OF(too_large)];
        const float *actual = attend(backend, &problem, &pool, 0, length);

        check_tokens(&problem, DTYPE_F16, 0, length - 1, actual);
        ck_assert(!isfinite(actual[length * 2 * 64 - 1]));
    }
    device_close(backend);
}
END_TEST

/* A first token's output is its value. These lie on each code, and around each tie between two. */
START_TEST(fp8_rounds_to_the_nearest_code_at_any_scale)
{
    static const float units[] = {1, 0x1p-10F, 0x1p7F, 0.37F, 1e-8F, 0};
    Backend *backend = device_open();
    Heads heads = {1, 1, _i == 0 ? 128 : 126, .is_fp8 = true};
    Problem problem = make_problem(heads, 1);
    KvPool pool = make_pool(backend, heads, DTYPE_F16);
    float *value = problem.projected + 2 * heads.head_size;
    double expected[128];

    for (size_t trial = 0; trial < 4 * COUNT_OF(units); trial++) {
        static const double shares_of_step[] = {0, 0.499, 0.5, 0.501};
        double code = 448;

        for (size_t index = 0; index < heads.head_size; index++) {
            double step = exp2(fmax(logb(code * 0.99), -6) - 3);
            double number = index == 0 ? code : code - step * shares_of_step[trial % 4];

            expected[index] = value[index] =
                (float)(index % 3 ? number : -number) * units[trial / 4];
            code = index == 0 ? code : fmax(code - step, 0);
        }
        round_to_fp8(expected, heads.head_size);

        /* CUDA rounds what it has widened to f16. */
        const float *actual = attend(backend, &problem, &pool, 0, 1);
        for (size_t index = 0; index < heads.head_size; index++) {
            ck_assert(fabs(actual[index] - expected[index]) <=
                      fmax(fabs(expected[index]) * 0x1p-11, 0x1p-25));
        }
    }
    device_close(backend);
}
END_TEST

START_TEST(a_page_in_fp8_has_a_byte_for_each_number_and_two_for_each_scale)
{
    Backend *backend = device_open();
    KvPool pool = {.dtype = DTYPE_F16, .is_fp8 = true};

    ck_assert_uint_eq(backend->kv_layer_size(&pool, &(KvLayer){8, 128}),
                      (size_t)8 * 2 * PAGE_TOKENS * (128 + 2));
    device_close(backend);
}
END_TEST

static void expect_same_bits(const float *actual, const float *expected, size_t count)
{
    size_t differences = 0;

    for (size_t index = 0; index < count; index++) {
        differences += !isfinite(actual[index]) ||
                       bits_of_float(actual[index]) != bits_of_float(expected[index]);
    }
    ck_assert_uint_eq(differences, 0);
}

START_TEST(a_token_has_the_same_bits_in_any_chunk)
{
    Backend *backend = device_open();
    Heads heads = span_shapes[_i];
    DType dtype = _i % 2 == 0 ? DTYPE_BF16 : DTYPE_F16;
    size_t length = length_of(span_chunks);
    Problem problem = make_problem(heads, length);
    KvPool whole_pool = make_pool(backend, heads, dtype);
    KvPool pool = make_pool(backend, heads, dtype);
    const float *whole = attend(backend, &problem, &whole_pool, 0, length);
    const size_t *chunk = span_chunks;

    check_tokens(&problem, dtype, 0, length, whole);
    for (size_t first = 0; first < length; first += *chunk++) {
        expect_same_bits(attend(backend, &problem, &pool, first, *chunk),
                         whole + first * output_width(heads), *chunk * output_width(heads));
    }
    device_close(backend);
}
END_TEST

/*
 * Rows whose page tables repeat a few shared pages, so that a long context takes no long prefill.
 * Each has the pages of its last PREFILLED tokens to itself.
 */
typedef struct {
    Heads heads;
    uint32_t positions[MOST_ROWS]; /* Of each row's last token, up to a zero. */
} Rows;

static const Rows batches[] = {
    {{2, 1, 64}, {LONGEST_ROW - 1}},
    {{4, 2, 128, .has_sinks = true}, {16, 1100, 127, 129, 255, 257, 700, 385, 40}},
    {{18, 1, 64, 400}, {3000, 130, 511, 513, 399, 1025}},
    {{3, 1, 96}, {900, 2500, 300, 1500, 600}},
    {{2, 1, 256, 0, 2}, {700, 130, 300}},
    {{2, 1, 512, .is_fp8 = true}, {400, 130}},
    {{4, 1, 64, .is_fp8 = true}, {1100, 130, 385}},
};

enum {
    SHARED_PAGES = 11
};

typedef struct {
    Backend *backend;
    const Rows *rows;
    size_t count;
    Problem problem; /* It has the last PREFILLED tokens of each row in turn. */
    KvPool pool;
    uint32_t *pages;
    size_t page_count;
    uint32_t page_tables[MOST_ROWS];
} SharedPrefix;

static void add_page_table(SharedPrefix *shared, size_t row)
{
    Heads heads = shared->rows->heads;
    size_t position = shared->rows->positions[row];

    shared->page_tables[row] = (uint32_t)shared->page_count;
    for (size_t index = 0; index + OWN_PAGES <= position / PAGE_TOKENS; index++) {
        size_t first = position + 1 - PREFILLED;
        size_t repeated = (index + index / SHARED_PAGES + row) % SHARED_PAGES;

        shared->pages[shared->page_count++] = is_behind_window(heads, index, first)
                                                  ? page_at(heads, index, first)
                                                  : page_at(heads, repeated, 0);
    }
    for (size_t index = 0; index < OWN_PAGES; index++) {
        uint32_t own_page = (uint32_t)(PAGES + 1 + OWN_PAGES * row + index);

        shared->pages[shared->page_count++] = own_page;
        EXPECT_OK(shared->backend->copy_page(shared->backend, &shared->pool, page_at(heads, 0, 0),
                                             own_page));
    }
}

static SharedPrefix share_prefix(PassLimits limits, const Rows *rows)
{
    size_t length = (size_t)SHARED_PAGES * PAGE_TOKENS;

    limits.rows = MOST_ROWS;
    limits.tokens = length;
    limits.context = LONGEST_ROW;
    limits.pages = MOST_ROWS * divide_up(LONGEST_ROW, PAGE_TOKENS);

    SharedPrefix shared = {device_open_with(limits), rows};

    shared.problem = make_problem(rows->heads, length);
    shared.pool = make_pool(shared.backend, rows->heads, DTYPE_BF16);
    shared.pages = test_allocate(limits.pages, sizeof *shared.pages);
    attend(shared.backend, &shared.problem, &shared.pool, 0, length);

    for (; rows->positions[shared.count] > 0; shared.count++) {
        add_page_table(&shared, shared.count);
    }
    return shared;
}

/* Runs the first `count` rows, each with as many of its last tokens as `lengths` says. */
static const float *attend_rows(const SharedPrefix *shared, size_t count, const size_t *lengths)
{
    Problem tokens = shared->problem;
    uint32_t positions[PREFILLED * MOST_ROWS];
    uint32_t page_tables[PREFILLED * MOST_ROWS];
    Plan plan = {.positions = positions,
                 .page_tables = page_tables,
                 .pages = shared->pages,
                 .page_count = shared->page_count};

    tokens.projected = test_allocate(PREFILLED * count * tokens.width, sizeof(float));
    for (size_t row = 0; row < count; row++) {
        for (size_t index = PREFILLED - lengths[row]; index < PREFILLED; index++) {
            size_t token = plan.tokens.count++;

            positions[token] = (uint32_t)(shared->rows->positions[row] + 1 - PREFILLED + index);
            page_tables[token] = shared->page_tables[row];
            memcpy(tokens.projected + token * tokens.width,
                   projected_head(&shared->problem, PREFILLED * row + index, 0),
                   tokens.width * sizeof(float));
        }
    }
    return attend_plan(shared->backend, &tokens, &shared->pool, plan, 0);
}

static void check_batch(const SharedPrefix *shared, size_t count, const size_t *lengths,
                        const float *prefilled)
{
    size_t width = output_width(shared->rows->heads);
    const float *actual = attend_rows(shared, count, lengths);

    for (size_t row = 0; row < count; row++) {
        expect_same_bits(actual, prefilled + (PREFILLED * (row + 1) - lengths[row]) * width,
                         lengths[row] * width);
        actual += lengths[row] * width;
    }
}

static void check_batches(PassLimits limits, const Rows *rows)
{
    static const size_t single[MOST_ROWS] = {1, 1};
    static const size_t drafted[MOST_ROWS] = {9, 1, 5, 16, 2, 4, 3, 5, 1};
    static const size_t mixed[MOST_ROWS] = {1, 5, PREFILLED, 1, 2, PREFILLED, 1, 16, 1};
    SharedPrefix shared = share_prefix(limits, rows);
    size_t whole[MOST_ROWS];

    for (size_t row = 0; row < MOST_ROWS; row++) {
        whole[row] = PREFILLED;
    }
    const float *prefilled = attend_rows(&shared, shared.count, whole);

    check_batch(&shared, smaller(shared.count, 2), single, prefilled);
    check_batch(&shared, shared.count, drafted, prefilled);
    if (shared.count > 2) {
        check_batch(&shared, shared.count, mixed, prefilled);
    }
    device_close(shared.backend);
}

START_TEST(a_decoded_token_has_the_same_bits_in_any_batch)
{
    check_batches(device_limits(), &batches[_i]);
}
END_TEST

/* CUDA has 256 MiB for the results of single spans: here, for three of the five drafts. */
START_TEST(more_spans_than_there_is_room_for_change_no_bit)
{
    PassLimits limits = device_limits();

    limits.query_heads = 1024;
    limits.head_size = MAX_HEAD_SIZE;
    check_batches(limits, &batches[3]);
}
END_TEST

typedef struct {
    Backend *backend;
    Attention attention;
} WholeModel;

static void issue_attention(void *context)
{
    WholeModel *model = context;

    model->backend->attention(model->backend, &model->attention);
}

/* A back end may fill up a decode pass of three rows with a fourth, whose input is anything. */
START_TEST(a_spare_row_gets_finite_output)
{
    static const uint32_t zeros[4];
    static const uint32_t own_pages[] = {0, 1, 2, 3};
    Backend *backend = device_open();
    Problem problem = make_problem(span_shapes[_i], 4);
    KvPool pool = make_pool(backend, problem.heads, DTYPE_BF16);
    size_t count = 4 * output_width(problem.heads);
    Plan plan = {.tokens.count = 4,
                 .token_ids = zeros,
                 .positions = zeros,
                 .page_tables = own_pages,
                 .pages = own_pages,
                 .page_count = 4};

    memset(problem.projected + 3 * problem.width, 0xFF, problem.width * sizeof(float));
    WholeModel model = {backend, prepare_attention(backend, &problem, &pool, plan, 0)};

    model.attention.output = device_upload(backend, random_floats(count, 1), count);
    plan.tokens.count = 3;
    plan.is_decode = true;
    plan = with_two_tables(plan);
    backend->launch(backend, &(Computation){&plan, issue_attention, &model, true});
    EXPECT_OK(backend->collect(backend, NULL));

    const float *actual = device_download(backend, model.attention.output, count);
    check_tokens(&problem, DTYPE_BF16, 0, 1, actual);
    for (size_t index = 0; index < count; index++) {
        ck_assert(isfinite(actual[index]));
    }
    device_close(backend);
}
END_TEST

void add_tests(TCase *tests)
{
    skip_without_device();
    tcase_add_test(tests, long_contexts);
    tcase_add_loop_test(tests, an_overflowed_value_reaches_no_earlier_token, 0, 2);
    tcase_add_loop_test(tests, fp8_rounds_to_the_nearest_code_at_any_scale, 0, 2);
    tcase_add_test(tests, a_page_in_fp8_has_a_byte_for_each_number_and_two_for_each_scale);
    tcase_add_test(tests, prefill_and_decode_over_scattered_pages);
    tcase_add_loop_test(tests, sinks_norms_gates_and_layers_that_project_less, 0,
                        COUNT_OF(featured_shapes));
    tcase_add_loop_test(tests, an_adapter_has_its_own_sinks, 0, 3);
    tcase_add_test(tests, pages_serve_layers_of_different_shapes_in_turn);
    tcase_add_loop_test(tests, a_token_has_the_same_bits_in_any_chunk, 0, COUNT_OF(span_shapes));
    tcase_add_loop_test(tests, a_decoded_token_has_the_same_bits_in_any_batch, 0,
                        COUNT_OF(batches));
    tcase_add_test(tests, more_spans_than_there_is_room_for_change_no_bit);
    tcase_add_loop_test(tests, a_spare_row_gets_finite_output, 0, COUNT_OF(span_shapes));
}
