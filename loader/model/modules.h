/* The names that transformers gives to the sites of a model. */
#pragma once

#include "loader/model/model_data.h"

typedef struct {
    char text[128];
} ModuleName;

/* Where a multimodal model has its text part. transformers changed that in 4.52. */
typedef enum {
    NESTING_NONE,    /* model.norm */
    NESTING_OUTSIDE, /* language_model.model.norm */
    NESTING_INSIDE,  /* model.language_model.norm */
    NESTING_COUNT,
} Nesting;

Nesting nesting_of(const char *name);

/* Whether a tensor is of a multimodal model's other parts, which no text goes through. */
bool is_for_images(const char *name);

/* Such as "model.layers.3.self_attn.q_proj", with `suffix` after it. */
ModuleName module_name(size_t site, const char *suffix);
ModuleName module_name_in(Nesting nesting, size_t site, const char *suffix);

/*
 * Finds the module that `name` starts with, in any nesting, and returns what follows it, such as
 * ".weight"; or NULL. The site may be past a model's last layer.
 */
const char *module_parse(const char *name, size_t *site);
