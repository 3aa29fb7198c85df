/*
 * A mixture of experts.
 *
 * Each row is copied into a slot for each expert that it takes, and an expert's slots are
 * neighbours. An expert that has any is then a dense MLP with a batch of its own: two Linears on
 * its rows of the stacked matrices and factors. All experts' gates and ups run together, and then
 * all their downs. At last each row adds up its slots.
 */
#include "kernels/cpu/experts.h"

#include <math.h>
#include <string.h>

#include "kernels/cpu/linear.h"
#include "kernels/cpu/routing.h"

/* Routing costs about as much as this many cheap elements for each expert. */
enum {
    ROUTING_COST = 16
};

typedef struct {
    Route route;
    uint32_t slots[MAX_CHOSEN_EXPERTS]; /* The slot for each of the route's experts. */
} RoutedRow;

typedef struct {
    size_t first_slot;
    Batch batch; /* Its rows are the expert's slots, and its segments start at `first_slot` too. */
    const Segment *last_source; /* The segment of the pass that the batch's last one comes from. */
    Matrix parts[EXPERT_PARTS];
    const float *biases[EXPERT_PARTS];
} Expert;

struct ExpertsScratch {
    RoutedRow *rows;
    Expert *experts;
    JoinedLinear *linears; /* One for each expert that is in use. */

    /* These have an entry for each slot. */
    Segment *segments;
    AdapterSite (*sites)[EXPERT_PARTS]; /* What the segment with the same index points to. */
    float *hidden;                      /* The expert's input, and later its output. */
    float *gated;
};

Status experts_scratch_create(const PassLimits *limits, ExpertsScratch **created)
{
    const Mixture *mixture = &limits->mixture;
    size_t slots = limits->tokens * mixture->chosen;
    ExpertsScratch *scratch = *created = calloc(1, sizeof *scratch);

    if (scratch == NULL) {
        return out_of_memory("the experts' scratch space");
    }

    scratch->rows = calloc(limits->tokens, sizeof *scratch->rows);
    scratch->experts = calloc(mixture->count, sizeof *scratch->experts);
    scratch->linears = calloc(mixture->count, sizeof *scratch->linears);
    scratch->segments = calloc(slots, sizeof *scratch->segments);
    scratch->sites = calloc(slots, sizeof *scratch->sites);
    scratch->hidden = allocate_lines(slots * limits->hidden_size);
    scratch->gated = allocate_lines(slots * mixture->width);

    if (scratch->rows == NULL || scratch->experts == NULL || scratch->linears == NULL ||
        scratch->segments == NULL || scratch->sites == NULL || scratch->hidden == NULL ||
        scratch->gated == NULL) {
        return out_of_memory("the experts' scratch space");
    }
    return success();
}

void experts_scratch_destroy(ExpertsScratch *scratch)
{
    if (scratch == NULL) {
        return;
    }

    free(scratch->rows);
    free(scratch->experts);
    free(scratch->linears);
    free(scratch->segments);
    free(scratch->sites);
    free(scratch->hidden);
    free(scratch->gated);
    free(scratch);
}

static size_t hidden_size(const Experts *experts)
{
    return experts->parts[EXPERT_GATE].columns;
}

static size_t outputs_of(const Experts *experts, size_t part)
{
    return part == EXPERT_DOWN ? hidden_size(experts) : experts->mixture.width;
}

/* Returns one expert's `rows` of a stack, or the whole of a matrix that all experts share. */
static Matrix unstacked(const Matrix *stack, size_t expert, size_t rows)
{
    return stack->rows == rows ? *stack : matrix_rows(*stack, expert * rows, rows);
}

static void route_row(const Cpu *cpu, const void *operands, size_t row, size_t thread)
{
    (void)thread;
    const Experts *experts = operands;
    const Mixture *mixture = &experts->mixture;
    Route *route = &cpu->experts->rows[row].route;

    route_choose(route, mixture, experts->router_logits + row * mixture->count);

    for (size_t choice = 0; experts->expert_scales != NULL && choice < route->count; choice++) {
        route->weights[choice] *= experts->expert_scales[route->experts[choice]];
    }
    for (size_t choice = 0; experts->choices != NULL && choice < mixture->chosen; choice++) {
        experts->choices[row * experts->choices_stride + choice] =
            (uint16_t)(choice < route->count ? route->experts[choice] : NO_CHOICE);
    }
}

/* Gives each expert room for the rows that take it, and an empty batch. */
static void reserve_slots(ExpertsScratch *scratch, const Experts *experts)
{
    uint32_t counts[MAX_EXPERTS] = {0};

    for (size_t row = 0; row < experts->batch->count; row++) {
        const Route *route = &scratch->rows[row].route;

        for (size_t choice = 0; choice < route->count; choice++) {
            counts[route->experts[choice]]++;
        }
    }

    for (size_t number = 0, slot = 0; number < experts->mixture.count; slot += counts[number++]) {
        Expert *expert = &scratch->experts[number];

        *expert = (Expert){slot, {.segments = scratch->segments + slot}};
        for (size_t part = 0; counts[number] > 0 && part < EXPERT_PARTS; part++) {
            size_t outputs = outputs_of(experts, part);
            const float *biases = experts->biases[part];

            expert->parts[part] = unstacked(&experts->parts[part], number, outputs);
            expert->biases[part] = biases != NULL ? biases + number * outputs : NULL;
        }
    }
}

static AdapterSite site_of_expert(const AdapterSite *stacked, size_t expert, size_t outputs)
{
    if (stacked->lora_a.data == NULL) {
        return (AdapterSite){0};
    }
    return (AdapterSite){
        .lora_a = unstacked(&stacked->lora_a, expert, stacked->lora_b.columns),
        .lora_b = unstacked(&stacked->lora_b, expert, outputs),
        .scale = stacked->scale,
    };
}

/* Adds a row to an expert's batch, and returns its slot. `source` is its segment, or NULL. */
static uint32_t take_slot(ExpertsScratch *scratch, const Experts *experts, size_t number,
                          const Segment *source)
{
    Expert *expert = &scratch->experts[number];
    Batch *batch = &expert->batch;

    if (source != NULL && source != expert->last_source) {
        size_t index = expert->first_slot + batch->segment_count++;

        for (size_t part = 0; part < EXPERT_PARTS; part++) {
            scratch->sites[index][part] = site_of_expert(&source->sites[experts->first_site + part],
                                                         number, outputs_of(experts, part));
        }
        scratch->segments[index] = (Segment){scratch->sites[index], (uint32_t)batch->count};
        expert->last_source = source;
    }
    if (source != NULL) {
        scratch->segments[expert->first_slot + batch->segment_count - 1].count++;
    }
    return (uint32_t)(expert->first_slot + batch->count++);
}

static void fill_slots(ExpertsScratch *scratch, const Experts *experts)
{
    for (size_t row = 0; row < experts->batch->count; row++) {
        const Segment *source = batch_segment(experts->batch, row);
        RoutedRow *routed = &scratch->rows[row];

        for (size_t choice = 0; choice < routed->route.count; choice++) {
            routed->slots[choice] =
                take_slot(scratch, experts, routed->route.experts[choice], source);
        }
    }
}

static void copy_row_to_slots(const Cpu *cpu, const void *operands, size_t row, size_t thread)
{
    (void)thread;
    const Experts *experts = operands;
    const RoutedRow *routed = &cpu->experts->rows[row];
    size_t width = hidden_size(experts);

    for (size_t choice = 0; choice < routed->route.count; choice++) {
        memcpy(cpu->experts->hidden + routed->slots[choice] * width, experts->input + row * width,
               width * sizeof(float));
    }
}

/* Runs the used experts' gates and ups if `first_part` is the gate, and otherwise their downs. */
static void project(const Cpu *cpu, const Experts *experts, size_t first_part)
{
    const ExpertsScratch *scratch = cpu->experts;
    bool is_gated = first_part == EXPERT_GATE;
    size_t count = 0;

    for (size_t number = 0; number < experts->mixture.count; number++) {
        const Expert *expert = &scratch->experts[number];
        float *hidden = scratch->hidden + expert->first_slot * hidden_size(experts);
        float *gated = scratch->gated + expert->first_slot * experts->mixture.width;

        if (expert->batch.count > 0) {
            scratch->linears[count++].linear = (Linear){
                .batch = &expert->batch,
                .parts = &expert->parts[first_part],
                .biases = &expert->biases[first_part],
                .part_count = is_gated ? 2 : 1,
                .first_site = first_part,
                .input = is_gated ? hidden : gated,
                .output = is_gated ? NULL : hidden,
                .gated = is_gated ? gated : NULL,
                .activation = experts->activation,
                .clamp = experts->mixture.clamp,
            };
        }
    }
    cpu_linears(cpu, scratch->linears, count);
}

static void add_up_slots(const Cpu *cpu, const void *operands, size_t row, size_t thread)
{
    (void)thread;
    const Experts *experts = operands;
    const RoutedRow *routed = &cpu->experts->rows[row];
    size_t width = hidden_size(experts);
    float *restrict output = experts->output + row * width;

    for (size_t column = 0; column < width; column++) {
        output[column] = routed->route.count > 0 ? 0 : NAN;
    }
    for (size_t choice = 0; choice < routed->route.count; choice++) {
        const float *values = cpu->experts->hidden + routed->slots[choice] * width;
        float weight = routed->route.weights[choice];

        for (size_t column = 0; column < width; column++) {
            output[column] += weight * values[column];
        }
    }
}

void cpu_experts(Backend *backend, const Experts *experts)
{
    const Cpu *cpu = cpu_of(backend);
    const Batch *batch = experts->batch;
    size_t slots_width = experts->mixture.chosen * hidden_size(experts);

    cpu_for_each_row(cpu, batch, ROUTING_COST * experts->mixture.count, route_row, experts);
    reserve_slots(cpu->experts, experts);
    fill_slots(cpu->experts, experts);
    cpu_for_each_row(cpu, batch, slots_width, copy_row_to_slots, experts);

    project(cpu, experts, EXPERT_GATE);
    project(cpu, experts, EXPERT_DOWN);
    cpu_for_each_row(cpu, batch, slots_width, add_up_slots, experts);
}
