/*
 * The order of the columns in the B of an experts' parameter. PEFT takes one rank of every expert
 * in turn. Unsloth trained with each expert's columns together until September 2026, and since then
 * records in the config which order it used. The tensors have the same shapes in both.
 */
#pragma once

#include "loader/adapter/adapter_config.h"

/* The fields of that record. */
#define UNSLOTH_ORDER_FIELD "lora_B_layout"
#define UNSLOTH_DETAIL_FIELD "unsloth_fused_expert_lora"

/*
 * Finds whether each expert's columns lie together for `parameter`, which is "gate_up_proj" or
 * "down_proj". It fails for an adapter from Unsloth that has no record.
 */
Status unsloth_groups_columns(const AdapterConfig *config, const char *parameter, bool *is_grouped);
