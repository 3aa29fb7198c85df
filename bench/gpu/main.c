/* Speed on a GPU. docs/gpu.md gives the method. A tiny model only shows that it runs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bench/gpu/measures.h"
#include "common/log.h"
#include "common/system.h"

enum {
    EXIT_USAGE = 2
};

static const struct {
    const char *name;
    Status (*report)(Bench *bench);
} parts[] = {
    {"decode", report_decode},
    {"shared adapters", report_sharing},
    {"prefill", report_prefill},
    {"a long context", report_long_context},
    {"attention", report_attention},
    {"sampling", report_sampling},
    {"an adapter's swap-in", report_swap_ins},
    {"the ideas", report_ideas},
    {"the timeline", report_layer},
};

static void run_workload(const Workload *workload, Verdicts *verdicts)
{
    size_t part_count = workload->has_all_measures ? COUNT_OF(parts) : 1;
    Bench bench;

    printf("\n== %s, with rank-%d adapters on all seven projections\n\n", workload->name, RANK);
    Status opened = bench_open(&bench, workload, verdicts);
    note_failure(verdicts, workload->name, opened);

    for (size_t index = 0; index < part_count && !failed(opened); index++) {
        note_failure(verdicts, parts[index].name, parts[index].report(&bench));
    }
    bench_close(&bench);
}

/* Without a card, it is the engine that says what is wrong. */
static bool is_h100(void)
{
    struct cudaDeviceProp card;

    return cudaGetDeviceProperties(&card, 0) == cudaSuccess && strstr(card.name, "H100") != NULL;
}

static Verdicts verdicts_for(const Workload *workload)
{
    if (strncmp(workload->argument, "tiny", strlen("tiny")) == 0) {
        puts("This only shows that every part runs: its figures mean nothing, and none is judged.");
        return (Verdicts){0};
    }

    Verdicts verdicts = {.judges_times = is_h100(), .judges_ratios = true};
    if (!verdicts.judges_times) {
        puts("This is no H100, for which the targets in ms are set. Only the ratios are judged.");
    }
    return verdicts;
}

int main(int count, char **arguments)
{
    const Workload *workload = workloads;
    double start = system_seconds();

    while (workload->name != NULL &&
           (count != 2 || strcmp(workload->argument, arguments[1]) != 0)) {
        workload++;
    }
    if (workload->name == NULL) {
        fputs("usage: gpu-decode MODEL, which is one of:", stderr);
        for (workload = workloads; workload->name != NULL; workload++) {
            fprintf(stderr, " %s", workload->argument);
        }
        fputc('\n', stderr);
        return EXIT_USAGE;
    }

    /* Also into a pipe, so that a crash loses nothing that was measured. */
    setvbuf(stdout, NULL, _IOLBF, 0);
    log_enable(LOG_EVERYTHING);

    Verdicts verdicts = verdicts_for(workload);
    run_workload(workload, &verdicts);

    printf("\nTargets met: %zu. Missed: %zu. Measures that failed: %zu. It took %.0f s.\n",
           verdicts.met, verdicts.missed, verdicts.failures, system_seconds() - start);
    return all_went_well(&verdicts) ? EXIT_SUCCESS : EXIT_FAILURE;
}
