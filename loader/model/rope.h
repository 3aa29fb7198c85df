/* A model's RoPE tables, from either of transformers' spellings. */
#pragma once

#include "loader/model/family.h"

/* `config` has its head size and its context. */
Status rope_parse(json_t *object, const Family *family, ModelConfig *config);

/*
 * LongRoPE has a table for short sequences and one for long ones. transformers changes over as a
 * sequence grows, which would make a token's bits depend on what follows it. So we choose once, by
 * the longest `context` that will be served. Zero is the original context, as in vLLM: the
 * long table is less exact for short sequences. The short table cuts `max_context` to its reach.
 */
void rope_fix_context(ModelConfig *config, size_t context);
