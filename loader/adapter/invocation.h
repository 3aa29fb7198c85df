/*
 * An activated LoRA applies only from the last place where a prompt has certain tokens, which are
 * called its invocation.
 */
#pragma once

#include "loader/adapter/adapter_config.h"
#include "loader/adapter/adapter_data.h"
#include "loader/model/model_table.h"

enum {
    MAX_INVOCATION_TOKENS = 1024
};

/* The activation of a prompt that lacks the invocation. No sequence reaches this position. */
#define NEVER_ACTIVATED UINT32_MAX

/*
 * Reads 'alora_invocation_tokens', if the config has any, for an adapter whose updates are known.
 * It refuses what PEFT would apply to the tokens before the invocation too.
 */
Status invocation_read(const AdapterConfig *config, const ModelTable *table, size_t vocab_size,
                       AdapterData *adapter);

/* Returns the position from which an adapter applies, which is 0 if it has no invocation. */
size_t invocation_find(const IdList *invocation, const uint32_t *tokens, size_t count);
