/* What each idea is worth: the same figures, with one idea switched off at a time. */
#include <assert.h>
#include <math.h>
#include <stdio.h>

#include "bench/gpu/measures.h"
#include "tests/harness/random.h"

typedef struct {
    const char *name;
    size_t offset; /* Of its switch in CudaTuning. */
} Idea;

static const Idea ideas[] = {
    {"pinning", offsetof(CudaTuning, pins_products)},
    {"PDL", offsetof(CudaTuning, overlaps_kernels)},
    {"early shrink", offsetof(CudaTuning, shrinks_early)},
    {"split keys", offsetof(CudaTuning, splits_keys)},
    {"split vocab", offsetof(CudaTuning, splits_vocabulary)},
    {"graphs", offsetof(CudaTuning, replays_graphs)},
};

static_assert(COUNT_OF(ideas) * sizeof(bool) == sizeof(CudaTuning), "every idea needs a column");

enum {
    COLUMN_COUNT = 1 + COUNT_OF(ideas) /* The first has every idea. */
};

typedef struct {
    const char *name;
    Status (*time)(Bench *bench, size_t rows, Rounds rounds, double *seconds);
    size_t rows;
} Figure;

static const char *column_name(size_t column)
{
    return column == 0 ? "nothing" : ideas[column - 1].name;
}

static CudaTuning column_tuning(size_t column)
{
    CudaTuning tuning = CUDA_EVERY_IDEA;

    if (column > 0) {
        *(bool *)((char *)&tuning + ideas[column - 1].offset) = false;
    }
    return tuning;
}

/* A switch drops the graphs, so a tuning's turn is a few passes in a row. NaN if they fail. */
static double time_column(Bench *bench, const Figure *figure, size_t column)
{
    double seconds = NAN;
    char name[64];

    bench_tune(bench, column_tuning(column));
    Status status = figure->time(bench, figure->rows, bench->sizes->idea_rounds, &seconds);

    snprintf(name, sizeof name, "%s without %s", figure->name, column_name(column));
    note_failure(bench->verdicts, name, status);
    return failed(status) ? NAN : seconds;
}

static void report_figure(Bench *bench, const Figure *figure)
{
    size_t turns = bench->sizes->idea_turns;
    double *times = test_allocate(COLUMN_COUNT * turns, sizeof *times);
    bool has_failed[COLUMN_COUNT] = {0};

    for (size_t turn = 0; turn < turns; turn++) {
        for (size_t column = 0; column < COLUMN_COUNT; column++) {
            double seconds = has_failed[column] ? NAN : time_column(bench, figure, column);

            times[column * turns + turn] = seconds;
            has_failed[column] = isnan(seconds);
        }
    }

    printf("%-10s %4zu", figure->name, figure->rows);
    for (size_t column = 0; column < COLUMN_COUNT; column++) {
        printf(" %12.4f",
               has_failed[column] ? NAN : median_of(times + column * turns, turns) * 1e3);
    }
    putchar('\n');
}

Status report_ideas(Bench *bench)
{
    const size_t *rows = bench->sizes->rows;
    const Figure figures[] = {
        {"decode", time_decode, rows[STEP_SINGLE]},
        {"decode", time_decode, rows[STEP_SMALL]},
        {"decode", time_decode, rows[STEP_USUAL]},
        {"prefill", time_prefill, bench->sizes->prompts},
        {"attention", time_attention, rows[STEP_USUAL]},
        {"attention", time_attention, rows[STEP_SINGLE]},
        {"top-p", time_sampling, rows[STEP_USUAL]},
    };

    printf("\nThe same in ms, with what heads each column switched off\n\n%15s", "rows");
    for (size_t column = 0; column < COLUMN_COUNT; column++) {
        printf(" %12s", column_name(column));
    }
    putchar('\n');

    for (size_t index = 0; index < COUNT_OF(figures); index++) {
        report_figure(bench, &figures[index]);
    }
    bench_tune(bench, CUDA_EVERY_IDEA);
    return success();
}
