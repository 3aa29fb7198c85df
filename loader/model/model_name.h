/*
 * Whether two names are one model's. Shapes cannot tell a model from its instruction-tuned twin,
 * and an adapter on the wrong one gives fluent wrong answers. Names are all there is to go by, and
 * one model has many: these are all the same.
 *
 *     meta-llama/Llama-3.1-8B-Instruct
 *     unsloth/Meta-Llama-3.1-8B-Instruct-bnb-4bit
 *     D:\models\llama3.1_8b_instruct
 *     /cache/models--meta-llama--Llama-3.1-8B-Instruct/snapshots/0e9e39f2
 */
#pragma once

#include "loader/model/model_data.h"

/*
 * Returns the model's name in a hub name or a path: "OWNER/NAME" for a model of the hub, or else a
 * folder's name. The result is empty for a path that names no model, such as "/mnt/models".
 */
ModelName model_name_of(const char *name_or_path);

typedef enum {
    NAMES_DO_NOT_TELL,
    NAMES_AGREE,
    NAMES_DIFFER,
} NameVerdict;

NameVerdict model_name_compare(const ModelName *name, const ModelConfig *model);

/* Returns the most trusted of a model's names, which may be empty. */
const char *model_name_shown(const ModelConfig *model);
