/* Prints each figure beside its target, and counts what went wrong. NaN misses every target. */
#pragma once

#include <stddef.h>

#include "common/status.h"

typedef struct {
    bool judges_times;
    bool judges_ratios;

    size_t met;
    size_t missed;
    size_t failures;
} Verdicts;

void judge_time(Verdicts *verdicts, const char *name, double seconds, double most);
void judge_speedup(Verdicts *verdicts, const char *name, double speedup, double least);

/* These two compare a fraction with its target. */
void judge_share(Verdicts *verdicts, const char *name, double share, double least);
void judge_loss(Verdicts *verdicts, const char *name, double loss, double limit);

/* Prints and counts a failure to measure. Success passes in silence. */
void note_failure(Verdicts *verdicts, const char *name, Status status);

bool all_went_well(const Verdicts *verdicts);
