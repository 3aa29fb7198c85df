/*
 * A device that computes nothing and, like a GPU, takes a fixed time for a pass. What is left to
 * measure is the host's work. It is linked in CUDA's place, so `--device cuda` picks it.
 *
 * STAND_IN_SECONDS sets a pass's time. Every hundred passes it logs the engine thread's totals.
 */
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/system.h"
#include "kernels/cpu/backend.h"
#include "kernels/cuda/backend.h"

#define DEFAULT_PASS_SECONDS 0.006

enum {
    PASSES_PER_REPORT = 100,

    /* In the tests' tokenizer, these are the small letters. */
    FIRST_LETTER = 67,
    LETTERS = 26,
};

static struct {
    double pass_seconds;
    const Plan *plan;
    double launch_time;

    size_t passes;
    size_t outputs;
    double collected_at;    /* By the engine thread's processor time, as is the next. */
    double between_seconds; /* From one pass's end to the next one's start. */
} device;

static void launch(Backend *backend, const Computation *computation)
{
    (void)backend;

    if (device.passes > 0) {
        device.between_seconds += system_thread_seconds() - device.collected_at;
    }
    device.plan = computation->plan;
    device.launch_time = system_seconds();
}

static Status collect(Backend *backend, Sampled *sampled)
{
    const Plan *plan = device.plan;
    (void)backend;

    for (size_t output = 0; output < plan->outputs.count; output++) {
        uint32_t position = plan->positions[plan->output_tokens[output]];

        sampled[output] = (Sampled){.token = FIRST_LETTER + position % LETTERS};
    }

    double left = device.launch_time + device.pass_seconds - system_seconds();
    if (left > 0) {
        system_sleep(left);
    }

    device.outputs += plan->outputs.count;
    if (++device.passes % PASSES_PER_REPORT == 0) {
        log_info("stand-in: %zu passes, %zu outputs, %f s between passes, %f s in all, at %f",
                 device.passes, device.outputs, device.between_seconds, system_thread_seconds(),
                 system_seconds());
    }
    device.collected_at = system_thread_seconds();
    return success();
}

Status cuda_backend_create(int ordinal, Backend **backend)
{
    const char *seconds = getenv("STAND_IN_SECONDS");
    (void)ordinal;

    device.pass_seconds = seconds != NULL ? strtod(seconds, NULL) : DEFAULT_PASS_SECONDS;
    TRY(cpu_backend_create(NULL, 1, backend));

    snprintf((*backend)->name, sizeof(*backend)->name, "stand-in");
    (*backend)->numerics[0] = '\0';
    (*backend)->prefill_tokens = 0;
    (*backend)->launch = launch;
    (*backend)->collect = collect;
    return success();
}
