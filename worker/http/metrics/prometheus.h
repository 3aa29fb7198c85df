/* Writes metrics in Prometheus's text format. */
#pragma once

#include <stdio.h>

#include "worker/engine/statistics.h"

/* A label of a series. A zeroed Label is left out. The value is escaped, so it may be any text. */
typedef struct {
    const char *name;
    const char *value;
} Label;

/* A metric with one value. It is a counter if its name ends in "_total", and otherwise a gauge. */
typedef struct {
    const char *name;
    const char *help;
    double value;
} Figure;

/* A histogram metric. Its buckets are seconds if its name ends in "_seconds", and else tokens. */
typedef struct {
    const char *name;
    const char *help;
    const Histogram *histogram;
} Distribution;

/* These write each metric's HELP and TYPE lines, and its one series. */
void write_figures(FILE *page, const Figure *figures, size_t count, Label label);
void write_distributions(FILE *page, const Distribution *distributions, size_t count, Label label);

/* A metric with several series is written from these pieces. */
void write_heading(FILE *page, const char *name, const char *type, const char *help);
void write_sample(FILE *page, const char *name, Label first, Label second, double value);
void write_histogram(FILE *page, const char *name, Label label, const Histogram *histogram);
void write_label_text(FILE *page, const char *text);
