/* Speed on a GPU. docs/gpu.md gives the method. With --tiny it only shows that it runs. */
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
    {"prefill", report_prefill},
    {"attention", report_attention},
    {"sampling", report_sampling},
    {"an adapter's swap-in", report_swap_ins},
    {"the ideas", report_ideas},
    {"the timeline", report_layer},
};

static void run_workload(const Workload *workload, Verdicts *verdicts)
{
    size_t part_count = workload->has_targets ? COUNT_OF(parts) : 1;
    Bench bench;

    printf("\n== %s in bf16, with rank-%d adapters on all seven projections\n\n", workload->name,
           RANK);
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

static void run_real(Verdicts *verdicts)
{
    verdicts->judges_ratios = true;
    verdicts->judges_times = is_h100();
    if (!verdicts->judges_times) {
        puts("This is no H100, for which the targets in ms are set. Only the ratios are judged.");
    }

    run_workload(&llama_1b, verdicts);
    run_workload(&llama_8b, verdicts);
}

int main(int count, char **arguments)
{
    bool is_tiny = count == 2 && strcmp(arguments[1], "--tiny") == 0;
    double start = system_seconds();
    Verdicts verdicts = {0};

    if (count > 1 && !is_tiny) {
        fputs("usage: gpu-decode [--tiny]\n", stderr);
        return EXIT_USAGE;
    }

    /* Also into a pipe, so that a crash loses nothing that was measured. */
    setvbuf(stdout, NULL, _IOLBF, 0);
    log_enable(LOG_EVERYTHING);

    if (is_tiny) {
        puts("This only shows that every part runs: its figures mean nothing, and none is judged.");
        run_workload(&tiny_workload, &verdicts);
    } else {
        run_real(&verdicts);
    }

    printf("\nTargets met: %zu. Missed: %zu. Measures that failed: %zu. It took %.0f s.\n",
           verdicts.met, verdicts.missed, verdicts.failures, system_seconds() - start);
    return all_went_well(&verdicts) ? EXIT_SUCCESS : EXIT_FAILURE;
}
