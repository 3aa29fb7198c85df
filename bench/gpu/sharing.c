/* A large decode step in which many rows share each adapter. */
#include <stdio.h>

#include "bench/gpu/measures.h"
#include "tests/harness/random.h"

static const double MOST_SECONDS = 10.5e-3;

/* With no adapters, all rows are base rows. */
static Status time_sharing(Bench *bench, size_t adapters, double *seconds)
{
    size_t count = bench->sizes->sharing_rows;
    StepJob step = {bench->engine, test_allocate(count, sizeof(StepRow)), count};

    for (size_t row = 0; row < count; row++) {
        uint64_t handle = adapters > 0 ? bench->adapted[row % adapters].adapter_handle : 0;

        TRY(bench_decode_row(bench, handle, &step.rows[row]));
    }
    TRY(time_in_turns(&(Contender){run_step, &step}, 1, bench->sizes->rounds, seconds));
    return release_rows(&step);
}

Status report_sharing(Bench *bench)
{
    const Sizes *sizes = bench->sizes;
    size_t many = sizes->rows[STEP_USUAL];
    double with_none = 0;
    double with_few = 0;
    double with_many = 0;
    char name[64];

    TRY(time_sharing(bench, 0, &with_none));
    TRY(time_sharing(bench, sizes->few_adapters, &with_few));
    TRY(time_sharing(bench, many, &with_many));

    printf("\nDecode of %zu rows: %.2f ms with no adapters, %.2f ms over %zu, %.2f ms over %zu\n",
           sizes->sharing_rows, with_none * 1e3, with_few * 1e3, sizes->few_adapters,
           with_many * 1e3, many);
    snprintf(name, sizeof name, "%zu rows over %zu adapters", sizes->sharing_rows, many);
    judge_time(bench->verdicts, name, with_many, MOST_SECONDS);
    return success();
}
