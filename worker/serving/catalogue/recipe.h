/* What a caller asks to have blended. */
#pragma once

#include "worker/engine/loop.h"
#include "worker/model/model.h"

enum {
    MAX_BLEND_PARTS = 256
};

typedef struct {
    const char *name;
    float weight;
    uint64_t handle; /* If it is not zero, the name must still have this version. */
} BlendPart;

typedef struct {
    const BlendPart *parts; /* NULL if there is no recipe. */
    size_t count;
} Recipe;

Status recipe_check_count(size_t count);
Status recipe_check(const Recipe *recipe);

/* For a recipe whose parts are loaded. The caller goes on as arrival.h says. */
AdapterRead recipe_read(const Recipe *recipe, const Model *model, Loop *loop);
