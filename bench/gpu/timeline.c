#include "bench/gpu/timeline.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"

enum {
    BAR_WIDTH = 64,
    NORMS_IN_LAYER = 2,
};

/* A layer begins with this kernel, and one more follows the last layer. */
static const char NORM[] = "add_and_normalize";

/* A mangled name is "_Z3foo...", or "_ZN5space3foo..." in a namespace: each part has its length. */
void set_kernel_name(KernelRun *run, const char *symbol)
{
    bool is_nested = strncmp(symbol, "_ZN", 3) == 0;
    const char *name = symbol;
    size_t length = strlen(symbol);

    if (strncmp(symbol, "_Z", 2) == 0) {
        const char *next = symbol + (is_nested ? 3 : 2);

        while (isdigit((unsigned char)*next) && (is_nested || name == symbol)) {
            char *part = NULL;
            size_t stated = strtoul(next, &part, 10);

            name = part;
            length = strnlen(part, stated);
            next = name + length;
        }
    }
    snprintf(run->name, sizeof run->name, "%.*s", (int)length, name);
}

static int compare_runs(const void *left, const void *right)
{
    const KernelRun *first = left;
    const KernelRun *second = right;

    if (first->start != second->start) {
        return first->start < second->start ? -1 : 1;
    }
    return (first->end > second->end) - (first->end < second->end);
}

static size_t count_norms(const KernelRun *runs, size_t count)
{
    size_t norms = 0;

    for (size_t index = 0; index < count; index++) {
        norms += strcmp(runs[index].name, NORM) == 0;
    }
    return norms;
}

/* There must be more than `number` norms. */
static size_t find_norm(const KernelRun *runs, size_t number)
{
    for (size_t index = 0;; index++) {
        if (strcmp(runs[index].name, NORM) == 0 && number-- == 0) {
            return index;
        }
    }
}

static uint64_t later(uint64_t first, uint64_t second)
{
    return first > second ? first : second;
}

static uint64_t last_end(const KernelRun *runs, size_t count)
{
    uint64_t end = 0;

    for (size_t index = 0; index < count; index++) {
        end = later(end, runs[index].end);
    }
    return end;
}

static double microseconds(uint64_t from, uint64_t to)
{
    return (double)(to - from) / 1e3;
}

/* However short a kernel is, it gets one mark. */
static void draw_bar(FILE *stream, const KernelRun *run, uint64_t origin, uint64_t length)
{
    uint64_t first = smaller((run->start - origin) * BAR_WIDTH / length, BAR_WIDTH - 1);
    uint64_t end = later(divide_up((run->end - origin) * BAR_WIDTH, length), first + 1);

    fputc('|', stream);
    for (uint64_t place = 0; place < BAR_WIDTH; place++) {
        fputc(place >= first && place < end ? '#' : ' ', stream);
    }
    fputs("|\n", stream);
}

static void draw_runs(FILE *stream, const KernelRun *runs, size_t first, size_t end)
{
    uint64_t origin = runs[first].start;
    uint64_t length = later(last_end(runs + first, end - first) - origin, 1);

    fprintf(stream, "%-*s %6s %7s %7s %6s\n", KERNEL_NAME_SIZE - 1, "kernel", "blocks", "start",
            "end", "adds");

    for (size_t index = first; index < end; index++) {
        const KernelRun *run = &runs[index];
        uint64_t before = index > 0 ? last_end(runs, index) : origin;

        fprintf(stream, "%-*s %6u %7.1f %7.1f %6.1f ", KERNEL_NAME_SIZE - 1, run->name, run->blocks,
                microseconds(origin, run->start), microseconds(origin, run->end),
                microseconds(before, later(before, run->end)));
        draw_bar(stream, run, origin, length);
    }
}

Status draw_middle_layer(FILE *stream, KernelRun *runs, size_t count)
{
    size_t norms = count_norms(runs, count);
    if (norms <= NORMS_IN_LAYER) {
        return failure(STATUS_INTERNAL, "%zu of %zu kernels are named %s: too few for a layer",
                       norms, count, NORM);
    }

    qsort(runs, count, sizeof *runs, compare_runs);
    size_t layers = (norms - 1) / NORMS_IN_LAYER;
    size_t layer = layers / 2;
    size_t first = find_norm(runs, layer * NORMS_IN_LAYER);
    size_t end = find_norm(runs, (layer + 1) * NORMS_IN_LAYER);

    fprintf(stream,
            "The pass has %zu kernels in %.1f us. Layer %zu of %zu has %zu, and the next starts "
            "after %.1f us.\n"
            "A bar includes the kernel's wait for earlier ones; \"adds\" is how long it outlasts "
            "them.\n\n",
            count, microseconds(runs[0].start, last_end(runs, count)), layer + 1, layers,
            end - first, microseconds(runs[first].start, runs[end].start));
    draw_runs(stream, runs, first, end);
    return success();
}
