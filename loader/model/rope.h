/* Computes a model's RoPE tables from "rope_parameters", or from the older "rope_scaling". */
#pragma once

#include "loader/model/family.h"

/* The config's `head_size` and `max_context` must already be set. */
Status rope_parse(json_t *object, const Family *family, ModelConfig *config);

/*
 * LongRoPE has a table for short sequences and one for long ones. transformers switches as a
 * sequence grows, which would make a token's bits depend on what follows it. So this function
 * chooses once, by the longest `context` that will be served. A context of 0 selects the short
 * table, as in vLLM, since the long one is less exact for short sequences. Choosing the short table
 * also lowers `max_context` to the length that it covers.
 */
void rope_fix_context(ModelConfig *config, size_t context);
