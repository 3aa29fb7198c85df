#include "worker/serving/drain.h"

#include "common/log.h"
#include "common/system.h"
#include "worker/engine/generation/generation.h"

static Status switch_job(Engine *engine, void *drain)
{
    engine_set_draining(engine, ((const Drain *)drain)->is_on);
    return success();
}

bool drain_switch(Drain *drain, bool is_on)
{
    if (drain->is_on == is_on) {
        return false;
    }

    *drain =
        (Drain){drain->loop, drain->timeout, is_on, .deadline = system_seconds() + drain->timeout};
    loop_call(drain->loop, switch_job, drain);
    if (is_on) {
        log_info("draining: live sequences have %g s to end", drain->timeout);
    } else {
        log_info("resumed");
    }
    return true;
}

static Status count_live(const Engine *engine, void *count)
{
    EngineLoad load = engine_load(engine);

    *(size_t *)count = load.step_sequences + load.running_prompts + load.waiting_prompts;
    return success();
}

static Status end_all_job(Engine *engine, void *argument)
{
    (void)argument;
    step_release_all(engine);
    generation_fail_all(engine, failure(STATUS_UNAVAILABLE, "the worker's drain has timed out"));
    return success();
}

void drain_check(Drain *drain)
{
    size_t live = 0;

    loop_observe(drain->loop, count_live, &live);
    if (live > 0 && system_seconds() < drain->deadline) {
        return;
    }

    if (live > 0) {
        loop_call(drain->loop, end_all_job, NULL);
        log_warning("the drain timed out, and ended %zu sequences", live);
    }
    drain->is_complete = true;
    log_info("drained");
}
