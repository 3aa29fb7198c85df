#include "worker/constraints/guide.h"

#include <stdlib.h>

#include "worker/forward/sampling.h"

typedef struct {
    Guide table;
    const Lexicon *lexicon;
    const ReplySyntax *syntax;
    XgMatcher *matcher;

    size_t length;                   /* The tokens that it has taken. */
    Utf8State states[MAX_DRAFT + 1]; /* A ring, by length. */
} GrammarGuide;

static Utf8State *current_state(GrammarGuide *guide)
{
    return &guide->states[guide->length % COUNT_OF(guide->states)];
}

static Status accept_token(Guide *table, uint32_t token)
{
    GrammarGuide *guide = (GrammarGuide *)table;
    Utf8State next = lexicon_next_state(guide->lexicon, *current_state(guide), token);

    guide->length++;
    *current_state(guide) = next;
    return xg_matcher_accept(guide->matcher, token);
}

static Status undo(Guide *table, size_t count)
{
    GrammarGuide *guide = (GrammarGuide *)table;

    guide->length -= count;
    return xg_matcher_undo(guide->matcher, count);
}

static Status measure_forced(Guide *table, size_t *size)
{
    return xg_matcher_measure_forced(((GrammarGuide *)table)->matcher, size);
}

static Status fill_mask(Guide *table, uint32_t *mask, bool *is_complete)
{
    GrammarGuide *guide = (GrammarGuide *)table;

    TRY(xg_matcher_fill_mask(guide->matcher, mask, is_complete));
    lexicon_filter(guide->lexicon, *current_state(guide), guide->syntax->markers,
                   guide->syntax->marker_count, mask);
    *is_complete &= *current_state(guide) == 0;
    return success();
}

static void destroy(Guide *table)
{
    GrammarGuide *guide = (GrammarGuide *)table;

    xg_matcher_destroy(guide->matcher);
    free(guide);
}

Status guide_start(const Constraint *table, Guide **started)
{
    const GrammarConstraint *constraint = (const GrammarConstraint *)table;
    GrammarGuide *guide = malloc(sizeof *guide);
    if (guide == NULL) {
        return out_of_memory("a constraint");
    }

    *guide = (GrammarGuide){{accept_token, undo, measure_forced, fill_mask, destroy},
                            constraint->grammar->lexicon,
                            constraint->syntax};
    Status status = xg_matcher_create(constraint->grammar->compiled, &guide->matcher);
    if (failed(status)) {
        free(guide);
        return status;
    }
    *started = &guide->table;
    return success();
}
