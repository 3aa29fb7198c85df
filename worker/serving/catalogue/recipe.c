#include "worker/serving/catalogue/recipe.h"

#include <math.h>

#include "common/system.h"
#include "loader/adapter/adapter_digest.h"
#include "worker/engine/adapters/blending.h"

Status recipe_check_count(size_t count)
{
    if (count == 0 || count > MAX_BLEND_PARTS) {
        return status_about("blend",
                            failure(STATUS_INVALID_ARGUMENT,
                                    "'blend' must be a list of 1 to %d parts", MAX_BLEND_PARTS));
    }
    return success();
}

static Status check_part(const BlendPart *part)
{
    TRY(adapter_name_check(part->name));
    return isfinite(part->weight) ? success()
                                  : failure(STATUS_INVALID_ARGUMENT, "'weight' must be finite");
}

Status recipe_check(const Recipe *recipe)
{
    TRY(recipe_check_count(recipe->count));
    for (size_t index = 0; index < recipe->count; index++) {
        TRY(status_of_item("blend", index, check_part(&recipe->parts[index])));
    }
    return success();
}

static Status status_of_part(const BlendPart *part, Status status)
{
    char place[MAX_ADAPTER_NAME + 16];

    snprintf(place, sizeof place, "adapter '%s'", part->name);
    return status_about("blend", status_within(place, status));
}

/* One part at a time, so that adapter memory need not hold them all. */
static Status add_parts(const Recipe *recipe, Loop *loop, Blend *blend, AdapterData *data)
{
    WeightedDigest digests[MAX_BLEND_PARTS];

    for (size_t index = 0; index < recipe->count; index++) {
        const BlendPart *part = &recipe->parts[index];

        digests[index].weight = part->weight;
        TRY(status_of_part(
            part, blend_add_loaded(blend, loop, part->name, part->weight, &digests[index].digest)));
        if (part->handle != 0 && part->handle != adapter_handle(&digests[index].digest)) {
            return status_of_part(
                part, failure(STATUS_NOT_FOUND, "the version that was demanded has been replaced"));
        }
    }

    TRY(blend_finish(blend, data));
    return blend_digest(digests, recipe->count, &data->digest);
}

AdapterRead recipe_read(const Recipe *recipe, const Model *model, Loop *loop)
{
    double start = system_seconds();
    Blend *blend = NULL;
    AdapterData data;
    AdapterRead read = {blend_create(&engine_info(model->engine)->model, &blend)};

    if (!failed(read.status)) {
        read.status = add_parts(recipe, loop, blend, &data);
    }
    if (!failed(read.status)) {
        read = engine_pack_adapter(model->engine, &data);
    }
    blend_destroy(blend);

    read.seconds = system_seconds() - start;
    return read;
}
