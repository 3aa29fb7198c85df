#include "worker/constraints/match/constraint.h"

#include "worker/constraints/match/token_matcher.h"
#include "worker/constraints/xgrammar/grammar.h"

typedef struct {
    Workspace *workspace;
    const Frame *frame;
    LinkedFrame linked;
    FrameConstraint *constraint;
} Linking;

static void link_frame(void *context)
{
    Linking *linking = context;

    linking->linked = frame_link(linking->workspace, linking->frame);
    linking->constraint = workspace_keep(linking->workspace, 1, sizeof(FrameConstraint));
}

Status frame_constraint_create(Workspace *workspace, const Frame *frame, Cache *cache,
                               const Vocabulary *vocabulary, size_t vocab_size, const char *tenant,
                               Constraint **created)
{
    Linking linking = {workspace, frame};
    TRY(workspace_try(workspace, link_frame, &linking));

    FrameConstraint *constraint = linking.constraint;
    *constraint = (FrameConstraint){
        {frame_start_matcher}, linking.linked.start, cache, memory_tracker_current()};
    *created = &constraint->table;
    TRY(lexicon_get(cache, vocabulary, vocab_size, &constraint->lexicon));

    const Lexicon *lexicon = cache_value(constraint->lexicon);
    return linking.linked.grammar == NULL
               ? success()
               : grammar_get(cache, vocabulary, &lexicon->digest, vocab_size, tenant,
                             linking.linked.grammar->source, &constraint->grammar);
}

void frame_constraint_release(Constraint *table)
{
    FrameConstraint *constraint = (FrameConstraint *)table;

    if (constraint != NULL) {
        cache_release(constraint->grammar);
        cache_release(constraint->lexicon);
    }
}
