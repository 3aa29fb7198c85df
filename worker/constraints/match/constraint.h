/* Wraps a frame as the Constraint that the engine uses, and checks finished text for the parser. */
#pragma once

#include "worker/constraints/cache.h"
#include "worker/constraints/match/frame.h"
#include "worker/engine/generation/constraint.h"
#include "worker/text/vocabulary.h"

/*
 * Creates the constraint in the workspace. Release it before the workspace is freed, even after a
 * failure. `vocab_size` is the model's number of logits. `tenant` is the name of the request's
 * adapter, by which the slots for compiling grammars are shared out.
 */
Status frame_constraint_create(Workspace *workspace, const Frame *frame, Cache *cache,
                               const Vocabulary *vocabulary, size_t vocab_size, const char *tenant,
                               Constraint **constraint);

/* `constraint` may be NULL. */
void frame_constraint_release(Constraint *constraint);

/*
 * Returns the size of the longest prefix of `text` that the frame allows, and sets `is_whole` if
 * all of the text is a complete match. Matching stops early if it passes a workspace's limits. Any
 * thread may call this.
 */
size_t frame_match(const Frame *frame, Text text, bool *is_whole);

/*
 * Whether an object of the schema may have the member `key` with `value`, which is JSON text.
 * `before` is the object's JSON so far, through this member's colon. Any thread may call this.
 */
bool schema_member_accepts(const Schema *schema, Text before, Text key, Text value);
