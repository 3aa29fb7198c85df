/* One long row with an adapter: its prompt, and then a step with and without a draft. */
#include <stdio.h>

#include "bench/gpu/measures.h"

enum {
    DRAFT_TOKENS = 4
};

static const double MOST_DRAFT_COST = 0.15;

/* Runs a StepJob's only row from its start, in the longest chunks that a pass takes. */
static Status run_in_chunks(void *job)
{
    const StepJob *whole = job;
    size_t most = engine_info(whole->engine)->limits.tokens;

    for (size_t done = 0; done < whole->rows->token_count; done += most) {
        StepRow chunk = *whole->rows;

        chunk.position = done;
        chunk.tokens += done;
        chunk.token_count = smaller(most, chunk.token_count - done);
        TRY(run_step(&(StepJob){whole->engine, &chunk, 1}));
    }
    return success();
}

static Status report_draft(Bench *bench, const StepRow *prompt)
{
    StepRow plain = {prompt->sequence_id, prompt->adapter_handle, prompt->token_count,
                     prompt->tokens, 1};
    StepRow drafted = plain;
    Contender contenders[] = {{run_step, &(StepJob){bench->engine, &plain, 1}},
                              {run_step, &(StepJob){bench->engine, &drafted, 1}}};
    double seconds[COUNT_OF(contenders)];

    drafted.token_count = drafted.output_count = 1 + DRAFT_TOKENS;
    TRY(time_in_turns(contenders, COUNT_OF(contenders), bench->sizes->rounds, seconds));

    printf("Its next step: %.2f ms, and %.2f ms with %d drafted tokens\n", seconds[0] * 1e3,
           seconds[1] * 1e3, DRAFT_TOKENS);
    judge_loss(bench->verdicts, "the time that a draft adds", seconds[1] / seconds[0] - 1,
               MOST_DRAFT_COST);
    return success();
}

Status report_long_context(Bench *bench)
{
    size_t length = bench->sizes->single_keys;
    StepRow prompt = bench_prompt(bench, bench->adapted->adapter_handle, length);
    StepJob job = {bench->engine, &prompt, 1};
    double seconds = 0;

    TRY(time_in_turns(&(Contender){run_in_chunks, &job}, 1, bench->sizes->idea_rounds, &seconds));
    printf("\nA prompt of %zu tokens, with an adapter: %.1f ms, or %.0f tokens/s\n", length,
           seconds * 1e3, (double)length / seconds);

    TRY(report_draft(bench, &prompt));
    return release_rows(&job);
}
