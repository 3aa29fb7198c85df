#include "loader/adapter/invocation.h"

#include <stdio.h>

#include "loader/adapter/adapter_keys.h"

#define FIELD "alora_invocation_tokens"

static Status read_tokens(const json_t *fields, size_t vocab_size, IdList *invocation)
{
    const json_t *list = json_field(fields, FIELD);
    size_t count = json_array_size(list);
    size_t token = 0;
    char expected[96];

    snprintf(expected, sizeof expected, "a list of 1 to %d token ids below %zu",
             MAX_INVOCATION_TOKENS, vocab_size);
    if (count == 0 || count > MAX_INVOCATION_TOKENS) {
        return json_wrong_field(fields, FIELD, expected);
    }

    for (size_t index = 0; index < count; index++) {
        if (!json_as_index(json_array_get(list, index), vocab_size - 1, &token)) {
            return json_wrong_field(fields, FIELD, expected);
        }
        TRY(id_list_push(invocation, (uint32_t)token));
    }
    return success();
}

static Status check_update(const Module *module, ModuleUpdate *update)
{
    if ((is_stack_of_experts(module) || module->kind == MODULE_ROUTER) &&
        tensor_exists(&update->lora_a)) {
        return failure(STATUS_UNIMPLEMENTED,
                       "'" FIELD "' cannot go with LoRA on '%s', since PEFT does not activate it "
                       "on experts or routers; train it on attention alone",
                       module_name(module, "").text);
    }

    for (Role role = 0; role < ROLE_COUNT; role++) {
        bool is_linear_lora = is_lora_role(role) && !is_embedding(module);

        if (!is_linear_lora && tensor_exists(update_tensor(update, role))) {
            return failure(STATUS_UNIMPLEMENTED,
                           "'" FIELD "' cannot go with tensor '%s', which would also change the "
                           "tokens before the invocation; train only LoRA on linear layers, and "
                           "save it with save_embedding_layers=False",
                           adapter_key_name(module, role).text);
        }
    }
    return success();
}

Status invocation_read(const AdapterConfig *config, const ModelTable *table, size_t vocab_size,
                       AdapterData *adapter)
{
    if (json_is_unset(json_field(config->fields, FIELD))) {
        return success();
    }

    TRY(read_tokens(config->fields, vocab_size, &adapter->invocation));
    for (size_t site = 0; site < adapter->site_count; site++) {
        TRY(check_update(&table->modules[site], &adapter->updates[site]));
    }
    return success();
}

size_t invocation_find(const IdList *invocation, const uint32_t *tokens, size_t count)
{
    if (invocation->count == 0) {
        return 0;
    }

    for (size_t end = count; end >= invocation->count; end--) {
        size_t start = end - invocation->count;

        if (memcmp(tokens + start, invocation->items, invocation->count * sizeof *tokens) == 0) {
            return start;
        }
    }
    return NEVER_ACTIVATED;
}
