#include "worker/engine/speculation/speculation.h"

#include <math.h>

#include "worker/engine/generation/answer.h"

/* Hardly any guess has a higher chance than this, so if more is needed no draft is made. */
#define HIGHEST_CHANCE 0.95F

/*
 * Returns the chance of being right at which one more drafted token pays for its time.
 *
 * A pass of n tokens takes a time in proportion to sqrt(ridge^2 + n^2): reading the weights
 * dominates below the ridge, and arithmetic above it. So one more token lengthens the pass by a
 * share of about n / (ridge^2 + n^2). If the pass is expected to yield y tokens, a drafted token
 * with a chance of c raises that by a share of c / y. Tokens per second rise if
 *
 *   c > y * n / (ridge^2 + n^2)
 *
 * Before any draft, y and n are both the number of rows. With a ridge of 8:
 *
 *    4 rows    4 *  4 / (64 +  16) = 20%
 *    8 rows    8 *  8 / (64 +  64) = 50%
 *   16 rows   16 * 16 / (64 + 256) = 80%
 *
 * Once the 4 rows have a drafted token with a chance of 90%, y is 4.9 and n is 5, so the next one
 * needs 4.9 * 5 / (64 + 25) = 28%. From 35 rows on, more than HIGHEST_CHANCE is needed.
 */
static float chance_needed(const Engine *engine, size_t tokens, float expected_yield)
{
    DraftCosts costs = engine->info.model.backend->draft_costs;
    float count = (float)tokens;

    return fmaxf(costs.least_chance,
                 expected_yield * count / (costs.ridge * costs.ridge + count * count));
}

DraftLimits speculation_limits(const Engine *engine)
{
    size_t rows = engine->pass.row_count;
    float chance = chance_needed(engine, rows, (float)rows);

    return (DraftLimits){engine->info.speculates && chance < HIGHEST_CHANCE ? MAX_DRAFT : 0,
                         chance};
}

/* Reserving leaves a free page for each row, so that a draft never causes a preemption. */
static bool add_token(Engine *engine, PassRow *row, const Drafter *drafter)
{
    Sequence *sequence = row->sequence;

    row->draft = drafter->tokens;
    return sequence_reserve(&engine->resources, sequence, sequence->length + row->token_count + 1,
                            engine->pass.row_count) &&
           pass_add_draft_token(&engine->pass, row);
}

/* Every row's first drafted token is considered before any row's second, which is less likely. */
void speculation_add_drafts(Engine *engine)
{
    Pass *pass = &engine->pass;
    float expected_yield = (float)pass->token_count;
    bool has_grown = speculation_limits(engine).count > 0;

    for (size_t depth = 0; has_grown; depth++) {
        has_grown = false;

        for (PassRow *row = pass->rows; row < pass->rows + pass->row_count; row++) {
            const Answer *answer = (const Answer *)row->sequence;
            const Drafter *drafter = &answer->drafter;

            if (answer->stream.state != STREAM_DECODE || row->draft_count != depth ||
                drafter->count <= depth) {
                continue;
            }

            float needed = chance_needed(engine, pass->token_count, expected_yield);
            if (drafter->chances[depth] >= needed && add_token(engine, row, drafter)) {
                expected_yield += drafter->chances[depth];
                has_grown = true;
            }
        }
    }
}
