/* One layer's attention in a decode step, with RoPE and the storing of the new keys. */
#include <math.h>
#include <stdio.h>

#include "bench/gpu/measures.h"
#include "bench/gpu/repeats.h"
#include "tests/harness/random.h"

enum {
    /* One row of 16,000 keys reads 66 MB in a layer, so these hold ten times an H100's L2. */
    POOL_LAYERS = 8,
    NOISE_COUNT = 1 << 21,
};

static const double LEAST_SHARE = 0.75;

static size_t keys_of(const Sizes *sizes, size_t rows)
{
    return rows == 1 ? sizes->single_keys : sizes->batch_keys;
}

static size_t pages_of(const Sizes *sizes, size_t rows)
{
    return rows * divide_up(keys_of(sizes, rows), PAGE_TOKENS);
}

static size_t layer_size(const Bench *bench)
{
    const EngineInfo *info = engine_info(bench->engine);

    return bench->backend->kv_layer_size(&info->kv, &info->kv_layers[0]);
}

/* Apart from the engine's, whose rows keep their keys. */
static KvPool pool_of(const Bench *bench)
{
    const Sizes *sizes = bench->sizes;
    KvPool pool = engine_info(bench->engine)->kv;

    pool.memory = bench->keys;
    pool.page_size = bench->backend->kv_page_size(POOL_LAYERS * layer_size(bench));
    pool.page_count = larger(pages_of(sizes, 1), pages_of(sizes, sizes->rows[STEP_USUAL]));
    return pool;
}

/* Floats: the queries, keys and values of all rows. The output follows them. */
static size_t projected_count(const Bench *bench)
{
    const Dimensions *model = bench->workload->dimensions;

    return bench->sizes->rows[STEP_LARGEST] * (model->query_heads + 2 * model->kv_heads) *
           model->head_size;
}

/* Every repeat turns the queries again. An eighth of a turn keeps their length. */
static Status fill_rotations(Bench *bench)
{
    size_t count = bench->sizes->rows[STEP_LARGEST] * bench->workload->dimensions->head_size;
    float *values = test_allocate(count, sizeof *values);

    for (size_t index = 0; index < count; index++) {
        values[index] = (float)M_SQRT1_2;
    }
    return bench_fill(bench, &bench->rotations, count * sizeof *values,
                      (Tensor){DTYPE_F32, 1, count, values});
}

static Status fill_operands(Bench *bench)
{
    KvPool pool = pool_of(bench);
    size_t pool_size = pool.page_count * pool.page_size;
    size_t projected = projected_count(bench);

    TRY(fill_rotations(bench));
    TRY(bench_fill(bench, &bench->activations, 2 * projected * sizeof(float),
                   random_tensor(DTYPE_F32, 1, projected, 1)));
    return bench_fill(bench, &bench->keys, pool_size,
                      random_tensor(pool.dtype, 1, smaller(NOISE_COUNT, pool_size), 1));
}

/* In a pool that has served for a while, a sequence's pages lie anywhere. */
static uint32_t *shuffled_pages(size_t count)
{
    uint32_t *pages = test_allocate(count, sizeof *pages);

    for (uint32_t page = 0; page < count; page++) {
        size_t place = random_below(page + 1);

        pages[page] = pages[place];
        pages[place] = page;
    }
    return pages;
}

static Plan attention_plan(const Bench *bench, size_t rows)
{
    uint32_t *positions = test_allocate(rows, sizeof *positions);
    uint32_t *page_tables = test_allocate(rows, sizeof *page_tables);
    Plan plan = decode_plan(rows);

    plan.page_count = pages_of(bench->sizes, rows);
    for (size_t row = 0; row < rows; row++) {
        positions[row] = (uint32_t)keys_of(bench->sizes, rows) - 1;
        page_tables[row] = (uint32_t)(plan.page_count / rows * row);
    }

    plan.positions = positions;
    plan.page_tables = page_tables;
    plan.pages = shuffled_pages(pool_of(bench).page_count);
    return plan;
}

static void attend(Bench *bench, size_t repeat)
{
    KvPool pool = pool_of(bench);
    const Dimensions *model = bench->workload->dimensions;
    float *projected = bench->activations.data;
    Attention attention = {
        .pool = &pool,
        .cache = {model->kv_heads, model->head_size,
                  .offset = repeat % POOL_LAYERS * layer_size(bench)},
        .query_heads = model->query_heads,
        .scale = usual_scales(model->head_size).attention,
        .rotary_size = model->head_size,
        .rotations = bench->rotations.data,
        .projected = projected,
        .output = projected + projected_count(bench),
    };

    bench->backend->attention(bench->backend, &attention);
}

Status time_attention(Bench *bench, size_t rows, Rounds rounds, double *seconds)
{
    if (bench->keys.data == NULL) {
        TRY(fill_operands(bench));
    }
    return time_repeated(bench, &(Repeated){attention_plan(bench, rows), attend}, rounds, seconds);
}

static Status report_rows(Bench *bench, size_t rows)
{
    Rounds rounds = bench->sizes->rounds;
    double seconds = 0;
    double reading = 0;

    TRY(time_attention(bench, rows, rounds, &seconds));
    TRY(time_in_turns(&(Contender){read_weights, bench}, 1, rounds, &reading));

    size_t keys = keys_of(bench->sizes, rows);
    size_t bytes = rows * keys * (layer_size(bench) / PAGE_TOKENS);
    double least = (double)bytes / bandwidth_of(bench, reading);
    char name[64];

    snprintf(name, sizeof name, "attention of %zu x %zu keys against its floor", rows, keys);
    printf("\nAttention of %zu x %zu keys: %.1f us a layer; reading its %.0f MB takes %.1f us\n",
           rows, keys, seconds * 1e6, (double)bytes / 1e6, least * 1e6);
    judge_share(bench->verdicts, name, least / seconds, LEAST_SHARE);
    return success();
}

Status report_attention(Bench *bench)
{
    note_failure(bench->verdicts, "a batch's attention",
                 report_rows(bench, bench->sizes->rows[STEP_USUAL]));
    return report_rows(bench, 1);
}
