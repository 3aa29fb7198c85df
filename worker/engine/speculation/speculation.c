#include "worker/engine/speculation/speculation.h"

#include <math.h>

#include "worker/engine/generation/answer.h"

/* Hardly any guess is surer, so the search for one would be wasted. */
#define HIGHEST_CHANCE 0.95F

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

/* A draft leaves a page for each row, so that it is never the cause of a preemption. */
static bool add_token(Engine *engine, PassRow *row, const Drafter *drafter)
{
    Sequence *sequence = row->sequence;

    row->draft = drafter->tokens;
    return sequence_reserve(&engine->resources, sequence, sequence->length + row->token_count + 1,
                            engine->pass.row_count) &&
           pass_add_draft_token(&engine->pass, row);
}

/* Every row's first token is weighed before any row's second, which is less likely. */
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
