/*
 * Tinker trains `in_proj_q`, `in_proj_k` and `in_proj_v` on the three ranges of rows of a delta
 * net's `in_proj_qkv`. These parts are joined into one LoRA whose rank is the sum of theirs: the As
 * lie one below another, and the Bs on a diagonal.
 */
#pragma once

#include "loader/adapter/adapter_keys.h"
#include "loader/adapter/adapter_targets.h"

typedef struct {
    const AdapterConfig *config;
    const ModelTable *table;
    const DeltaNet *net; /* The model's, or NULL if the model is unknown. */

    /* These two have QKV_PART_COUNT items for each recurrent layer. */
    Target *targets;
    ModuleUpdate *parts;
} SplitQkv;

/* Gives each part's target its module and name, so that the config can select among them. */
void split_qkv_name_targets(const SplitQkv *split, Nesting nesting);

/* Returns the index in `targets` and `parts` of the part that a key names. */
static inline size_t split_qkv_index(const SplitQkv *split, const AdapterKey *key)
{
    return split->table->layers[key->module.layer].state * QKV_PART_COUNT + key->qkv_part;
}

/* Checks the parts of the `in_proj_qkv` at a site, and fills in its update if there are any. */
Status split_qkv_join(const SplitQkv *split, size_t site, AdapterData *adapter);

void joined_factors_free(struct JoinedFactors *list);
