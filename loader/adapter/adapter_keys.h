/* The names of an adapter's tensors, in the spellings that PEFT and its wrappers leave. */
#pragma once

#include "common/buffer.h"
#include "loader/adapter/adapter_data.h"
#include "loader/model/module_names.h"

#define PEFT_PREFIX "base_model.model."
#define WRONG_BASE "the adapter was made for another base model; serve it with that one"

/* Tinker's raw files have this name for the lm_head. */
#define TINKER_HEAD "model.unembed_tokens"

/* Tinker's export has this name for the lm_head of a tied Qwen3.5. */
#define TINKER_TIED_HEAD "model.language_model.embed_tokens"

/* The last letters of the names of the parts of `in_proj_qkv`: see split_qkv.h. */
#define QKV_PARTS "qkv"

enum {
    QKV_PART_COUNT = sizeof QKV_PARTS - 1
};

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

/* The ways in which trainers save the factors of a layer's experts. */
typedef enum {
    LAYOUT_NONE,      /* The tensor is not for experts. */
    LAYOUT_PARAMETER, /* experts.lora_A: one matrix for all, from PEFT's "target_parameters" */
    LAYOUT_BY_EXPERT, /* experts.7.up_proj.lora_A: a pair of factors for each expert */
    LAYOUT_STACKED,   /* experts.w3.lora_A: three dimensions, of which the first is the expert */
    LAYOUT_LISTED,    /* experts.gate_up_projs.7.lora_A: a pair for each of Unsloth's 4-bit gpt-oss
                         experts */
} ExpertLayout;

typedef struct {
    ExpertLayout layout;
    size_t expert; /* It may be out of range, and is 0 if the name has no number. */

    /*
     * PEFT wraps the experts once for each parameter, and the outer wrapper has their plain name.
     * It is for the down projection, as the key assumes, unless only the gate and up are adapted.
     */
    bool is_outer;
} ExpertKey;

typedef struct {
    NamedModule module; /* A parameter with both the experts' gate and up is given as the gate. */
    ModuleName name;    /* The module's name in the class that was trained. */
    ExpertKey experts;
    bool is_qkv_part; /* The tensor is for only one part of its module, which is `in_proj_qkv`. */
    size_t qkv_part;
    Role role;
    bool is_for_media; /* Such a tensor names no module. */
    bool is_wrapped;   /* The name shows a LoRA or token layer around the module. */
    bool is_copy;      /* The name shows that it is from modules_to_save. */
    char adapter[64];  /* The adapter's name, which only a raw state dict has. */
} AdapterKey;

/* Parses a tensor's name. An unknown name is refused with the likely reason. */
Status adapter_key_parse(const char *name, AdapterKey *key);

/* Refuses a tensor whose place another spelling of its name has taken. */
Status refuse_repeated(const char *name);

/* Refuses a file that lacks a tensor. `name` has no PEFT_PREFIX. */
Status refuse_missing(const char *name, const char *reason);

/* Returns the name that PEFT gives a tensor, without PEFT_PREFIX. */
ModuleName adapter_key_name(const Module *module, Role role);

Tensor *update_tensor(ModuleUpdate *update, Role role);
