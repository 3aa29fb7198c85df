/*
 * An evicted adapter's swap-in from host memory, beside a batch that keeps decoding.
 *
 * Stretches of steps with and without swap-ins take turns. A stretch gives its mean step, because
 * a median would hide the few steps that a copy holds up.
 */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#include "bench/gpu/measures.h"
#include "bench/gpu/weights.h"
#include "common/system.h"
#include "tests/harness/random.h"
#include "tests/harness/rig.h"

static const double MOST_SECONDS = 5e-3;
static const double LOSS_LIMIT = 0.05;

/* The mean time between swap-ins. It varies by a quarter, so copies meet every part of a step. */
static const double MEAN_GAP = 20e-3;

typedef struct {
    RigSwapIn rig;
    double due;     /* When the copy is to start. */
    double seconds; /* Of all its stages, without the waits between them. */
    atomic_bool is_copied;
} SwapIn;

typedef struct {
    Bench *bench;
    StepJob step;
    AdapterData adapter;
} Scene;

/* The figures of a round. */
enum {
    QUIET_STEP,
    BUSY_STEP,
    SWAP_IN_TIME,
    SWAP_IN_RATE,
    FIGURE_COUNT,
};

static void *copy_when_due(void *context)
{
    SwapIn *swap_in = context;
    double early = swap_in->due - system_seconds();

    if (early > 0) {
        system_sleep(early);
    }

    double start = system_seconds();
    rig_copy_swap_in(&swap_in->rig);
    swap_in->seconds += system_seconds() - start;

    atomic_store(&swap_in->is_copied, true);
    return NULL;
}

static Status step_beside_copy(Scene *scene, SwapIn *swap_in, size_t *steps)
{
    pthread_t thread;
    int error = pthread_create(&thread, NULL, copy_when_due, swap_in);
    if (error != 0) {
        rig_copy_swap_in(&swap_in->rig);
        return status_from_errno(error, "starting a thread");
    }

    Status status;
    do {
        status = run_step(&scene->step);
        (*steps)++;
    } while (!failed(status) && !atomic_load(&swap_in->is_copied));

    pthread_join(thread, NULL);
    return status;
}

/* What the engine's thread does for it comes between two steps, so the batch pays for that too. */
static Status run_swap_in(Scene *scene, SwapIn *swap_in, size_t *steps)
{
    Engine *engine = scene->bench->engine;
    double start = system_seconds();

    TRY(rig_evict(engine, &scene->adapter));
    TRY(rig_begin_swap_in(engine, &scene->adapter, &swap_in->rig));
    swap_in->seconds = system_seconds() - start;

    Status stepped = step_beside_copy(scene, swap_in, steps);

    start = system_seconds();
    TRY(rig_end_swap_in(&swap_in->rig));
    swap_in->seconds += system_seconds() - start;
    return stepped;
}

static Status run_busy_stretch(Scene *scene, double figures[FIGURE_COUNT])
{
    size_t count = scene->bench->sizes->stretch_swap_ins;
    double start = system_seconds();
    double due = start;
    double swap_in_seconds = 0;
    size_t steps = 0;

    for (size_t index = 0; index < count; index++) {
        due += MEAN_GAP * (1 + random_signed() / 4);
        SwapIn swap_in = {.due = due};

        TRY(run_swap_in(scene, &swap_in, &steps));
        swap_in_seconds += swap_in.seconds;
    }

    double seconds = system_seconds() - start;
    figures[BUSY_STEP] = seconds / (double)steps;
    figures[SWAP_IN_TIME] = swap_in_seconds / (double)count;
    figures[SWAP_IN_RATE] = (double)count / seconds;
    return success();
}

static Status run_quiet_stretch(Scene *scene, double figures[FIGURE_COUNT])
{
    double length = MEAN_GAP * (double)scene->bench->sizes->stretch_swap_ins;
    double start = system_seconds();
    size_t steps = 0;

    do {
        TRY(run_step(&scene->step));
        steps++;
    } while (system_seconds() < start + length);

    figures[QUIET_STEP] = (system_seconds() - start) / (double)steps;
    return success();
}

static Status measure(Scene *scene, double medians[FIGURE_COUNT])
{
    Rounds rounds = scene->bench->sizes->rounds;
    size_t total = rounds.uncounted + rounds.counted;
    double *values = test_allocate(FIGURE_COUNT * total, sizeof *values);

    for (size_t round = 0; round < total; round++) {
        double figures[FIGURE_COUNT];

        TRY(run_quiet_stretch(scene, figures));
        TRY(run_busy_stretch(scene, figures));
        for (size_t figure = 0; figure < FIGURE_COUNT; figure++) {
            values[figure * total + round] = figures[figure];
        }
    }

    for (size_t figure = 0; figure < FIGURE_COUNT; figure++) {
        medians[figure] = median_of(values + figure * total + rounds.uncounted, rounds.counted);
    }
    return success();
}

Status report_swap_ins(Bench *bench)
{
    Scene scene = {bench,
                   {bench->engine, bench->adapted, bench->sizes->rows[STEP_USUAL]},
                   noise_adapter(&bench->model, RANK)};
    double figures[FIGURE_COUNT];

    TRY(rig_load_evictable(bench->engine, &scene.adapter));
    TRY(measure(&scene, figures));

    printf("\nAn adapter is swapped in %.0f times a second (%.0f were planned), at %.1f GB/s: a "
           "%zu-row "
           "step takes %.3f ms, and %.3f ms without swap-ins\n",
           figures[SWAP_IN_RATE], 1 / MEAN_GAP,
           (double)bench->adapter_size / figures[SWAP_IN_TIME] / 1e9, scene.step.count,
           figures[BUSY_STEP] * 1e3, figures[QUIET_STEP] * 1e3);
    judge_time(bench->verdicts, "an evicted adapter's swap-in", figures[SWAP_IN_TIME],
               MOST_SECONDS);
    judge_loss(bench->verdicts, "the speed that the running batch loses",
               1 - figures[QUIET_STEP] / figures[BUSY_STEP], LOSS_LIMIT);
    return success();
}
