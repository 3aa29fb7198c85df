/* A frame as the engine's Constraint. */
#pragma once

#include "worker/constraints/cache.h"
#include "worker/constraints/match/frame.h"
#include "worker/engine/generation/constraint.h"
#include "worker/text/vocabulary.h"

/*
 * The constraint lives in the workspace. `vocab_size` is the model's. Release the constraint before
 * the workspace is freed, also after a failure. `tenant` names the adapter that asks.
 */
Status frame_constraint_create(Workspace *workspace, const Frame *frame, Cache *cache,
                               const Vocabulary *vocabulary, size_t vocab_size, const char *tenant,
                               Constraint **constraint);

/* Accepts NULL. */
void frame_constraint_release(Constraint *constraint);

/*
 * Gives the size of the longest start of a text that the frame allows, and whether all of the text
 * is a whole answer. It stops early at a workspace's limits. Any thread may ask.
 */
size_t frame_match(const Frame *frame, Text text, bool *is_whole);

/*
 * Whether a valid object's member may have this value, which is JSON. `before` is the object's JSON
 * up to the member's colon. Any thread may ask.
 */
bool schema_member_accepts(const Schema *schema, Text before, Text key, Text value);
