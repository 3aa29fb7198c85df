/*
 * A device that computes nothing and, like a GPU, takes a fixed time for a pass. What is left to
 * measure is the host's work. It is linked in CUDA's place, so `--device cuda` picks it.
 *
 * STAND_IN_SECONDS sets a pass's time. Every hundred passes it logs the engine thread's totals.
 *
 * Its answers are letters that depend on the position alone, so it can speculate, at CUDA's costs.
 * They look random, which makes most searches for a draft fail. With STAND_IN_PERIOD they repeat
 * after so many tokens, and the drafts are right.
 *
 * Its logits are random numbers that wait in host memory, where a GPU would have copied its own.
 */
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/random.h"
#include "common/sizes.h"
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
    uint32_t period;
    Status (*prepare_cpu)(Backend *backend, const PassLimits *limits);
    const Plan *plan;
    double launch_time;
    float *logits;
    size_t logit_count; /* The most logits that a pass has returned so far. */
    size_t wanted_logits;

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
    device.wanted_logits = computation->logit_count;
    device.launch_time = system_seconds();
}

static uint32_t letter_at(uint32_t position)
{
    uint32_t hash = (position % device.period + 1) * 0x9E3779B1U;

    hash = (hash ^ hash >> 15) * 0x85EBCA6BU;
    return FIRST_LETTER + (hash ^ hash >> 13) % LETTERS;
}

static Status return_logits(Backend *backend)
{
    if (device.wanted_logits <= device.logit_count) {
        return success();
    }

    float *logits = realloc(device.logits, device.wanted_logits * sizeof *logits);
    if (logits == NULL) {
        return out_of_memory("the logits");
    }
    for (; device.logit_count < device.wanted_logits; device.logit_count++) {
        logits[device.logit_count] = (float)random_fraction(random_at(0, device.logit_count));
    }
    backend->returned_logits = device.logits = logits;
    return success();
}

static Status collect(Backend *backend, Sampled *sampled)
{
    const Plan *plan = device.plan;

    TRY(return_logits(backend));
    for (size_t output = 0; output < plan->outputs.count; output++) {
        uint32_t position = plan->positions[plan->output_tokens[output]];

        sampled[output] = (Sampled){.token = letter_at(position)};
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

static Status prepare(Backend *backend, const PassLimits *limits)
{
    TRY(device.prepare_cpu(backend, limits));
    backend->draft_costs = (DraftCosts){.ridge = 32, .least_chance = 0.15F};
    return success();
}

Status cuda_backend_create(int ordinal, Backend **backend)
{
    const char *seconds = getenv("STAND_IN_SECONDS");
    const char *period = getenv("STAND_IN_PERIOD");
    (void)ordinal;

    device.pass_seconds = seconds != NULL ? strtod(seconds, NULL) : DEFAULT_PASS_SECONDS;
    device.period = period != NULL ? (uint32_t)larger(strtoul(period, NULL, 10), 1) : UINT32_MAX;
    TRY(cpu_backend_create(NULL, 1, backend));
    device.prepare_cpu = (*backend)->prepare;

    snprintf((*backend)->name, sizeof(*backend)->name, "stand-in");
    snprintf((*backend)->numerics, sizeof(*backend)->numerics, "stand-in");
    (*backend)->prepare = prepare;
    (*backend)->prefill_tokens = 0;
    (*backend)->launch = launch;
    (*backend)->collect = collect;
    return success();
}
