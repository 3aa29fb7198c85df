/* The names of an adapter's tensors, in the spellings that PEFT and its wrappers leave. */
#pragma once

#include "common/buffer.h"
#include "loader/adapter/adapter_data.h"
#include "loader/model/module_names.h"

#define PEFT_PREFIX "base_model.model."

/* Digests follow this order, so it must not change. */
typedef enum {
    ROLE_LORA_A,
    ROLE_LORA_B,
    ROLE_LORA_B_BIAS,
    ROLE_MAGNITUDE,
    ROLE_WEIGHT,
    ROLE_BIAS,
    ROLE_TOKEN_ROWS,
    ROLE_COUNT,
    ROLE_UNUSED, /* Training's state, or the base's own value beside its copy. */
} Role;

typedef struct {
    NamedModule module;
    Role role;
    bool is_for_images; /* Such a tensor names no module. */
    bool is_wrapped;    /* The name shows a LoRA or token layer around the module. */
    bool is_copy;       /* The name shows that it is from modules_to_save. */
    char adapter[64];   /* The adapter's name in a raw state dict; else empty. */
} AdapterKey;

/* Refuses a name that it does not know, with the likely reason. */
Status adapter_key_parse(const char *name, AdapterKey *key);

/* PEFT's own spelling, without PEFT_PREFIX. */
ModuleName adapter_key_name(const Module *module, Role role);

Tensor *update_tensor(ModuleUpdate *update, Role role);
