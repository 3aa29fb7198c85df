/* The full names that transformers gives to a model's modules. */
#pragma once

#include "loader/model/model_table.h"

typedef struct {
    char text[128];
} ModuleName;

/* Where the decoder lies in the class that saved the tensors, which decides their prefix. */
typedef enum {
    NESTING_NONE,    /* model.norm: a text model with a head */
    NESTING_OUTSIDE, /* language_model.model.norm: a multimodal model, before transformers 4.52 */
    NESTING_INSIDE,  /* model.language_model.norm: a multimodal model, since then */
    NESTING_BARE,    /* norm: a text model without a head, as AutoModel saves it */
    NESTING_BARE_MULTIMODAL, /* language_model.norm: a multimodal model without a head */
    NESTING_COUNT,
} Nesting;

static inline bool is_multimodal(Nesting nesting)
{
    return nesting != NESTING_NONE && nesting != NESTING_BARE;
}

static inline bool is_headless(Nesting nesting)
{
    return nesting == NESTING_BARE || nesting == NESTING_BARE_MULTIMODAL;
}

/*
 * Whether a tensor belongs to a part that no logit depends on: one for images or sound, or
 * Qwen3.5's layer for drafts.
 */
bool is_for_media(const char *name);

/* Returns a name such as "model.layers.3.self_attn.q_proj", followed by `suffix`. */
ModuleName module_name(const Module *module, const char *suffix);
ModuleName module_name_in(Nesting nesting, const Module *module, const char *suffix);

/* Returns what follows a module's name in that of its weight. */
static inline const char *weight_suffix(const Module *module)
{
    return is_parameter(module) ? "" : ".weight";
}

/* The module that a tensor's name stands for. model_table_find() says whether a model has it. */
typedef struct {
    ModuleKind kind;
    size_t layer;
    Nesting nesting;
    Naming naming; /* The first one in which the module has this name, or else the usual one. */
} NamedModule;

/*
 * Parses the module's name that a tensor's name starts with, and returns what follows it, such as
 * ".weight". It returns NULL if no family has such a module, or if the name is for experts_parse().
 */
const char *module_parse(const char *name, NamedModule *module);

#define ALL_EXPERTS SIZE_MAX

/*
 * The experts' matrices that a tensor's name stands for:
 *
 *   mlp.experts.7.up_proj, block_sparse_moe.experts.7.w3      expert 7 of one stack
 *   mlp.experts.gate_up_proj, block_sparse_moe.input_linear   all experts of two stacks
 *   mlp.experts.gate_up_projs.7                               expert 7 of two stacks, in a list
 *   mlp.experts                                               all experts, and no stack is named
 */
typedef struct {
    NamedModule first; /* The first of the stacks. */
    size_t stack_count;
    size_t expert; /* Its number, which may be out of range, or ALL_EXPERTS. */
    bool is_listed;
} NamedExperts;

/* Works like module_parse(), but what follows the name may be empty, or such as "_blocks". */
const char *experts_parse(const char *name, NamedExperts *experts);
