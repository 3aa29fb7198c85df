/* What the GPU benchmark makes of its figures and of CUPTI's records, which no emulation gives. */
#include <math.h>
#include <stdlib.h>

#include "bench/gpu/timeline.h"
#include "bench/gpu/timing.h"
#include "bench/gpu/verdicts.h"
#include "tests/harness/suite.h"

#define NORM "add_and_normalize"
#define EPOCH 1798594069000000000ULL /* CUPTI counts nanoseconds from 1970. */

static KernelRun run_of(const char *symbol, uint64_t start_us, uint64_t end_us)
{
    KernelRun run = {.start = EPOCH + start_us * 1000, .end = EPOCH + end_us * 1000, .blocks = 7};

    set_kernel_name(&run, symbol);
    return run;
}

static const char *drawing_of(KernelRun *runs, size_t count)
{
    char *text = test_allocate(4096, 1);
    FILE *stream = fmemopen(text, 4095, "w");

    EXPECT_OK(draw_middle_layer(stream, runs, count));
    fclose(stream);
    return text;
}

START_TEST(a_kernel_keeps_only_its_own_name)
{
    static const char *const cases[][2] = {
        {"_ZN43_GLOBAL__N__7ec51541_10_rowwise_cu_d96b570217add_and_normalizeE10NormLaunch", NORM},
        {"_ZN12_GLOBAL__N_111lora_expandILj16EEEv10LoraLaunch", "lora_expand"},
        {"_Z8read_all10ReadLaunch", "read_all"},
        {"nvjet_tst_128x32_64x10_4x1_v_bz_TNT", "nvjet_tst_128x32_64x10_4x1_v_bz_"},
        {"_ZN99cut", "cut"},
        {"_Z", "_Z"},
        {"", ""},
    };

    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        KernelRun run = run_of(cases[index][0], 0, 1);

        ck_assert_str_eq(run.name, cases[index][1]);
    }
}
END_TEST

START_TEST(a_timeline_needs_one_whole_layer)
{
    KernelRun runs[] = {run_of(NORM, 1, 1), run_of(NORM, 1, 1), run_of(NORM, 1, 1)};

    EXPECT_FAILURE(draw_middle_layer(stdout, runs, 2), STATUS_INTERNAL, "too few for a layer");
    ck_assert_ptr_nonnull(strstr(drawing_of(runs, 3), "Layer 1 of 1 has 2,"));
}
END_TEST

static void judge_all(Verdicts *verdicts, double seconds, double speedup, double share, double loss)
{
    judge_time(verdicts, "time", seconds, 5e-3);
    judge_speedup(verdicts, "speed-up", speedup, 20);
    judge_share(verdicts, "share", share, 0.75);
    judge_loss(verdicts, "loss", loss, 0.05);
}

START_TEST(targets_are_judged_at_their_limits)
{
    Verdicts verdicts = {.judges_times = true, .judges_ratios = true};

    judge_all(&verdicts, 5e-3, 20, 0.75, 0.049);
    ck_assert(verdicts.met == 4 && all_went_well(&verdicts));

    judge_all(&verdicts, 5.1e-3, 19.9, 0.74, 0.05);
    judge_all(&verdicts, NAN, NAN, NAN, NAN);
    ck_assert(verdicts.met == 4 && verdicts.missed == 8 && !all_went_well(&verdicts));
}
END_TEST

START_TEST(another_card_answers_for_ratios_and_failures_only)
{
    Verdicts verdicts = {.judges_ratios = true};

    judge_all(&verdicts, 1, 20, 0.75, 0);
    note_failure(&verdicts, "a part", success());
    ck_assert(verdicts.met == 3 && all_went_well(&verdicts));

    note_failure(&verdicts, "a part", out_of_memory("it"));
    ck_assert(!all_went_well(&verdicts));
}
END_TEST

START_TEST(a_median_ignores_an_outlier)
{
    expect_close(median_of((double[]){90, 1, 2}, 3), 2, 0);
    expect_close(median_of((double[]){3, 90, 1, 2}, 4), 2.5, 0);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, a_kernel_keeps_only_its_own_name);
    tcase_add_test(tests, a_timeline_needs_one_whole_layer);
    tcase_add_test(tests, targets_are_judged_at_their_limits);
    tcase_add_test(tests, another_card_answers_for_ratios_and_failures_only);
    tcase_add_test(tests, a_median_ignores_an_outlier);
}
