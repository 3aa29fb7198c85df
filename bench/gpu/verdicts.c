#include "bench/gpu/verdicts.h"

#include <stdio.h>

static const char *verdict(Verdicts *verdicts, bool is_judged, bool is_met)
{
    if (!is_judged) {
        return "not judged";
    }

    verdicts->met += is_met;
    verdicts->missed += !is_met;
    return is_met ? "met" : "MISSED";
}

void judge_time(Verdicts *verdicts, const char *name, double seconds, double most)
{
    printf("target: %-46s %7.3f ms, at most %g ms: %s\n", name, seconds * 1e3, most * 1e3,
           verdict(verdicts, verdicts->judges_times, seconds > 0 && seconds <= most));
}

void judge_speedup(Verdicts *verdicts, const char *name, double speedup, double least)
{
    printf("target: %-46s %9.1fx, at least %gx: %s\n", name, speedup, least,
           verdict(verdicts, verdicts->judges_ratios, speedup >= least));
}

void judge_share(Verdicts *verdicts, const char *name, double share, double least)
{
    printf("target: %-46s %9.1f%%, at least %g%%: %s\n", name, share * 100, least * 100,
           verdict(verdicts, verdicts->judges_ratios, share >= least));
}

void judge_loss(Verdicts *verdicts, const char *name, double loss, double limit)
{
    printf("target: %-46s %9.1f%%, under %g%%: %s\n", name, loss * 100, limit * 100,
           verdict(verdicts, verdicts->judges_ratios, loss < limit));
}

void note_failure(Verdicts *verdicts, const char *name, Status status)
{
    if (failed(status)) {
        printf("FAILED to measure %s: %s\n", name, status.message);
        verdicts->failures++;
    }
}

bool all_went_well(const Verdicts *verdicts)
{
    return verdicts->missed == 0 && verdicts->failures == 0;
}
