#include "worker/http/metrics/prometheus.h"

#include "common/buffer.h"

void write_heading(FILE *page, const char *name, const char *type, const char *help)
{
    fprintf(page, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

void write_label_text(FILE *page, const char *text)
{
    for (; *text != '\0'; text++) {
        if (*text == '\\' || *text == '"' || *text == '\n') {
            fputc('\\', page);
        }
        fputc(*text == '\n' ? 'n' : *text, page);
    }
}

static void write_label(FILE *page, char before, Label label)
{
    fprintf(page, "%c%s=\"", before, label.name);
    write_label_text(page, label.value);
    fputc('"', page);
}

/* All of a sample that follows its name. */
static void write_labelled(FILE *page, Label first, Label second, double value)
{
    if (first.name != NULL) {
        write_label(page, '{', first);
    }
    if (second.name != NULL) {
        write_label(page, first.name != NULL ? ',' : '{', second);
    }
    fprintf(page, "%s %.15g\n", first.name != NULL || second.name != NULL ? "}" : "", value);
}

void write_sample(FILE *page, const char *name, Label first, Label second, double value)
{
    fputs(name, page);
    write_labelled(page, first, second, value);
}

void write_histogram(FILE *page, const char *name, Label label, const Histogram *histogram)
{
    const double *bounds = ends_with(name, "_seconds") ? histogram_bounds : histogram_token_bounds;

    for (size_t index = 0, at_most = 0; index <= HISTOGRAM_BOUNDS; index++) {
        char bound[16] = "+Inf";

        if (index < HISTOGRAM_BOUNDS) {
            snprintf(bound, sizeof bound, "%g", bounds[index]);
        }
        at_most += histogram->counts[index];
        fprintf(page, "%s_bucket", name);
        write_labelled(page, label, (Label){"le", bound}, (double)at_most);
    }

    fprintf(page, "%s_sum", name);
    write_labelled(page, label, (Label){0}, histogram->sum);
    fprintf(page, "%s_count", name);
    write_labelled(page, label, (Label){0}, (double)histogram->count);
}

void write_figures(FILE *page, const Figure *figures, size_t count, Label label)
{
    for (const Figure *figure = figures; figure < figures + count; figure++) {
        write_heading(page, figure->name, ends_with(figure->name, "_total") ? "counter" : "gauge",
                      figure->help);
        write_sample(page, figure->name, label, (Label){0}, figure->value);
    }
}

void write_distributions(FILE *page, const Distribution *distributions, size_t count, Label label)
{
    for (const Distribution *each = distributions; each < distributions + count; each++) {
        write_heading(page, each->name, "histogram", each->help);
        write_histogram(page, each->name, label, each->histogram);
    }
}
