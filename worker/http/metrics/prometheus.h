/* Prometheus's text format. */
#pragma once

#include <stdio.h>

#include "worker/engine/statistics.h"

/* Zeroed, it is none. Any text may be its value. */
typedef struct {
    const char *name;
    const char *value;
} Label;

/* It is a counter if its name ends in "_total", and else a gauge. */
typedef struct {
    const char *name;
    const char *help;
    double value;
} Figure;

/* Its buckets are of seconds if its name ends in "_seconds", and else of tokens. */
typedef struct {
    const char *name;
    const char *help;
    const Histogram *histogram;
} Distribution;

/* These write whole families of one series each. */
void write_figures(FILE *page, const Figure *figures, size_t count, Label label);
void write_distributions(FILE *page, const Distribution *distributions, size_t count, Label label);

/* The rest writes a family's parts. */
void write_heading(FILE *page, const char *name, const char *type, const char *help);
void write_sample(FILE *page, const char *name, Label first, Label second, double value);
void write_histogram(FILE *page, const char *name, Label label, const Histogram *histogram);
void write_label_text(FILE *page, const char *text);
