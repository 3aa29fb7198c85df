/* A recipe lists the adapters of a blend, and the weight of each. */
#pragma once

#include "worker/engine/loop.h"
#include "worker/model/model.h"

enum {
    MAX_BLEND_PARTS = 256
};

typedef struct {
    const char *name;
    float weight;
    uint64_t handle; /* Unless this is 0, the name must still have this version. */
} BlendPart;

typedef struct {
    const BlendPart *parts; /* NULL if there is no recipe. */
    size_t count;
} Recipe;

Status recipe_check_count(size_t count);
Status recipe_check(const Recipe *recipe);

/* Blends a recipe's parts, which must be loaded. The result is used as swap_in.h describes. */
AdapterRead recipe_read(const Recipe *recipe, const Model *model, Loop *loop);
