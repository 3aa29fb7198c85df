#include "worker/engine/adapters/blending.h"

#include "common/cancellation.h"
#include "common/system.h"
#include "worker/engine/state.h"

#define POLL_SECONDS 0.002

typedef struct {
    const char *name;
    Sequence holder; /* This sequence has no tokens. It only keeps the adapter in memory. */
    bool is_resident;
    AdapterContent content;
} Claim;

static Status hold_job(Engine *engine, void *argument)
{
    Claim *claim = argument;
    AdapterVersion *version = NULL;

    TRY(adapter_name_check(claim->name));
    TRY(adapter_registry_find_name(&engine->resources.adapters, claim->name, &version));
    sequence_set_adapter(&engine->resources, &claim->holder, version);
    return sequence_hold_adapter(&engine->resources, &claim->holder, 0);
}

static Status look(const Engine *engine, void *argument)
{
    Claim *claim = argument;
    const AdapterVersion *version = claim->holder.adapter;
    (void)engine;

    claim->is_resident = version->residence == ADAPTER_RESIDENT;
    claim->content = version->content;
    return version->residence == ADAPTER_EVICTED ? version->failure : success();
}

static Status let_go_job(Engine *engine, void *argument)
{
    sequence_clear(&engine->resources, &((Claim *)argument)->holder);
    return success();
}

static Status bring_into_memory(Loop *loop, Claim *claim)
{
    TRY(loop_interject(loop, hold_job, claim));

    for (;;) {
        TRY(loop_observe(loop, look, claim));
        if (claim->is_resident) {
            return success();
        }
        TRY(cancellation_check());
        system_sleep(POLL_SECONDS);
    }
}

Status blend_add_loaded(Blend *blend, Loop *loop, const char *name, float weight, Digest *digest)
{
    Claim claim = {name};
    Status status = bring_into_memory(loop, &claim);

    if (!failed(status)) {
        *digest = claim.content.digest;
        status = blend_add(blend, &claim.content, weight);
    }
    loop_interject(loop, let_go_job, &claim);
    return status;
}
