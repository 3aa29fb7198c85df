/* One step that prefills several prompts of equal length, with an adapter each or with none. */
#include <stdio.h>

#include "bench/gpu/measures.h"
#include "tests/harness/random.h"

enum {
    ADAPTED,
    NO_ADAPTERS,
    CONTENDER_COUNT,
};

static const double LEAST_SHARE = 0.85;

/* The rows start at position 0 and there is no prefix cache, so each run computes them again. */
static StepJob make_step(Bench *bench, const StepRow *adapters, size_t prompts)
{
    StepRow *rows = test_allocate(prompts, sizeof *rows);

    for (size_t index = 0; index < prompts; index++) {
        rows[index] = bench_prompt(bench, adapters[index].adapter_handle,
                                   bench->sizes->prompt_tokens / prompts);
    }
    return (StepJob){bench->engine, rows, prompts};
}

Status report_prefill(Bench *bench)
{
    const Sizes *sizes = bench->sizes;
    StepJob adapted = make_step(bench, bench->adapted, sizes->prompts);
    StepJob base = make_step(bench, bench->base, sizes->prompts);
    Contender contenders[] = {[ADAPTED] = {run_step, &adapted}, [NO_ADAPTERS] = {run_step, &base}};
    double seconds[CONTENDER_COUNT];

    TRY(time_in_turns(contenders, CONTENDER_COUNT, sizes->rounds, seconds));
    printf("\nPrefill of %zu tokens in %zu prompts: %.2f ms with an adapter each, %.2f ms with "
           "none\n",
           sizes->prompt_tokens, sizes->prompts, seconds[ADAPTED] * 1e3,
           seconds[NO_ADAPTERS] * 1e3);
    judge_share(bench->verdicts, "prefill against no adapters",
                seconds[NO_ADAPTERS] / seconds[ADAPTED], LEAST_SHARE);

    TRY(release_rows(&adapted));
    return release_rows(&base);
}

Status time_prefill(Bench *bench, size_t prompts, Rounds rounds, double *seconds)
{
    StepJob step = make_step(bench, bench->adapted, prompts);

    TRY(time_in_turns(&(Contender){run_step, &step}, 1, rounds, seconds));
    return release_rows(&step);
}
