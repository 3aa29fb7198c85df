/* Activated LoRA: an adapter that applies only from where a prompt last has its invocation. */
#pragma once

#include "loader/adapter/adapter_config.h"
#include "loader/adapter/adapter_data.h"
#include "loader/model/model_table.h"

enum {
    MAX_INVOCATION_TOKENS = 1024
};

/* The position for a prompt that lacks the invocation. No sequence gets so far. */
#define NEVER_ACTIVATED UINT32_MAX

/*
 * Reads 'alora_invocation_tokens', if the config has any, for an adapter whose updates are known.
 * It refuses what PEFT would apply to the tokens before the invocation too.
 */
Status invocation_read(const AdapterConfig *config, const ModelTable *table, size_t vocab_size,
                       AdapterData *adapter);

/* Where the adapter begins to apply. Without an invocation that is 0. */
size_t invocation_find(const IdList *invocation, const uint32_t *tokens, size_t count);
