/* The names of an adapter's tensors, in the spellings that PEFT and its wrappers leave. */
#pragma once

#include "common/buffer.h"
#include "loader/adapter/adapter_data.h"
#include "loader/model/module_names.h"

#define PEFT_PREFIX "base_model.model."

/* What a tensor is for. Digests hash a module's tensors in this order, so it must not change. */
typedef enum {
    ROLE_LORA_A,
    ROLE_LORA_B,
    ROLE_LORA_B_BIAS,
    ROLE_MAGNITUDE,
    ROLE_WEIGHT,
    ROLE_BIAS,
    ROLE_TOKEN_ROWS,
    ROLE_COUNT,
    ROLE_UNUSED, /* The tensor is training state, or the base's own value beside a trained copy. */
} Role;

/* Whether a tensor is part of plain LoRA's update, which is B A x plus a bias. */
static inline bool is_lora_role(Role role)
{
    return role == ROLE_LORA_A || role == ROLE_LORA_B || role == ROLE_LORA_B_BIAS;
}

typedef struct {
    NamedModule module;
    Role role;
    bool is_for_images; /* Such a tensor names no module. */
    bool is_wrapped;    /* The name shows a LoRA or token layer around the module. */
    bool is_copy;       /* The name shows that it is from modules_to_save. */
    char adapter[64];   /* The adapter's name, which only a raw state dict has. */
} AdapterKey;

/* Parses a tensor's name. An unknown name is refused with the likely reason. */
Status adapter_key_parse(const char *name, AdapterKey *key);

/* Returns the name that PEFT gives a tensor, without PEFT_PREFIX. */
ModuleName adapter_key_name(const Module *module, Role role);

Tensor *update_tensor(ModuleUpdate *update, Role role);
