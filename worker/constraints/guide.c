#include "worker/constraints/guide.h"

#include <stdlib.h>

typedef struct {
    Guide table;
    const Lexicon *lexicon;
    const ReplySyntax *syntax;
    XgMatcher *matcher;
    Utf8State state;
} GrammarGuide;

static Status accept_token(Guide *table, uint32_t token)
{
    GrammarGuide *guide = (GrammarGuide *)table;

    guide->state = lexicon_next_state(guide->lexicon, guide->state, token);
    return xg_matcher_accept(guide->matcher, token);
}

static Status fill_mask(Guide *table, uint32_t *mask, bool *is_complete)
{
    GrammarGuide *guide = (GrammarGuide *)table;

    TRY(xg_matcher_fill_mask(guide->matcher, mask, is_complete));
    lexicon_filter(guide->lexicon, guide->state, guide->syntax->markers,
                   guide->syntax->marker_count, mask);
    *is_complete &= guide->state == 0;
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

    *guide = (GrammarGuide){
        {accept_token, fill_mask, destroy}, constraint->grammar->lexicon, constraint->syntax};
    Status status = xg_matcher_create(constraint->grammar->compiled, &guide->matcher);
    if (failed(status)) {
        free(guide);
        return status;
    }
    *started = &guide->table;
    return success();
}
