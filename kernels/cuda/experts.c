/*
 * A mixture of experts: rows are routed to slots, the slots go through two projections that work
 * like a Linear's, and each row's slots are added up. No launch depends on where the rows go.
 */
#include "kernels/cuda/experts.h"

#include "kernels/cuda/state.h"

enum {
    /* If an expert has more rows than this on average, large tiles are mostly well filled. */
    MOST_ROWS_FOR_SMALL_TILES = 2 * SMALL_TILE_ROWS
};

ExpertScratch expert_scratch(const PassLimits *limits, Scratch *scratch)
{
    size_t slots = most_slots(limits);
    size_t input_size = dtype_size(limits->input_dtype);
    ExpertScratch claimed = {0};

    claimed.lists.choices = scratch_claim(scratch, slots * sizeof(Choice));
    claimed.lists.row_of_slot = scratch_claim(scratch, slots * sizeof(uint32_t));
    claimed.lists.expert_of_slot = scratch_claim(scratch, slots * sizeof(uint16_t));
    claimed.lists.counts = scratch_claim(scratch, sizeof(RoutingCounts));
    claimed.lists.groups = scratch_claim(scratch, slots * sizeof(Tile));
    claimed.lists.tiles = scratch_claim(scratch, slots * sizeof(Tile));
    claimed.inputs = scratch_claim(scratch, slots * limits->hidden_size * input_size);
    claimed.gates_and_ups =
        scratch_claim(scratch, slots * 2 * limits->mixture.width * sizeof(float));
    claimed.gated = scratch_claim(scratch, slots * limits->mixture.width * input_size);
    claimed.outputs = scratch_claim(scratch, slots * limits->hidden_size * sizeof(float));
    return claimed;
}

static uint32_t slot_count(const Routing *routing)
{
    return routing->row_count * (uint32_t)routing->mixture.chosen;
}

/* Returns the most runs of up to `size` slots that the experts can have together. */
static uint32_t most_runs(const Routing *routing, size_t size)
{
    size_t used = smaller(slot_count(routing), routing->mixture.count);

    return (uint32_t)(used + (routing->row_count > size ? (slot_count(routing) - used) / size : 0));
}

static Routing route(Cuda *cuda, const Experts *experts)
{
    const DeviceBatch *batch = cuda_device_batch(cuda, experts->batch);
    Routing routing = cuda->experts.lists;

    routing.mixture = experts->mixture;
    routing.row_count = batch->count;
    routing.tokens = cuda->plan.kind.bucket > 0 ? cuda->plan.token_list : NULL;
    routing.sites = cuda_needs_lora(cuda, batch, experts->kind) ? batch->sites : NULL;
    routing.logits = experts->router_logits;
    routing.expert_scales = experts->expert_scales;
    routing.reported_choices = experts->choices;
    routing.reported_stride = experts->choices_stride;
    routing.group_count = most_runs(&routing, STREAMED_ROWS);
    routing.tile_rows = slot_count(&routing) > MOST_ROWS_FOR_SMALL_TILES * routing.mixture.count
                            ? TILE_TOKENS
                            : SMALL_TILE_ROWS;

    cuda_note_launch(cuda, launch_routing(&routing, cuda_queue(cuda)));
    return routing;
}

/* The grid has a block for each tile if all rows share an adapter. With more, blocks take turns. */
static Tiles tiles_of(const Routing *routing)
{
    uint32_t count = routing->sites != NULL ? slot_count(routing) : 0;

    return (Tiles){routing->tiles, count, routing->tile_rows == SMALL_TILE_ROWS ? count : 0,
                   most_runs(routing, routing->tile_rows)};
}

static Activations slot_inputs(const Cuda *cuda, void *memory, size_t width)
{
    return cuda_is_narrow(cuda)
               ? (Activations){NULL, memory, cuda->limits.input_dtype, (uint32_t)width}
               : (Activations){memory, .width = (uint32_t)width};
}

/* `parts` are the stacked matrices of the projection. */
static void project(Cuda *cuda, const Routing *routing, const Matrix *parts, Projection projection)
{
    const Activations *input = &projection.input;
    Tiles tiles = tiles_of(routing);

    for (size_t next = 0; next < projection.part_count;) {
        size_t first = next;
        GroupedProduct grouped = {
            .product = {take_adjacent_parts(parts, projection.part_count, &next),
                        input->narrow != NULL ? input->narrow : input->values,
                        projection.output + projection.offsets[first], slot_count(routing),
                        input->width, projection.output_width},
            .groups = routing->groups,
            .group_count = routing->group_count,
            .most_rows = routing->row_count,
            .expert_outputs = projection.widest_part,
        };

        grouped.part_count = (uint32_t)(next - first);
        cuda_note_launch(cuda, cuda_is_narrow(cuda)
                                   ? launch_stream_groups(&grouped, cuda_queue(cuda))
                                   : launch_float_groups(&grouped, cuda_queue(cuda)));
    }

    /* Only the product's wait lets LoRA's kernels read the tiles before their own. */
    if (!failed(cuda->issued)) {
        RowsLaunch slots = {projection, slot_count(routing), NULL, routing->expert_of_slot};

        cuda_finish_rows(cuda, &slots, tiles.count > 0 ? &tiles : NULL, true);
    }
}

void cuda_experts(Backend *backend, const Experts *experts)
{
    Cuda *cuda = cuda_of(backend);
    const ExpertScratch *scratch = &cuda->experts;
    uint32_t hidden = (uint32_t)experts->parts[EXPERT_GATE].columns;
    uint32_t width = (uint32_t)experts->mixture.width;
    Routing routing = route(cuda, experts);
    CopyLaunch gather = {slot_count(&routing), routing.row_of_slot,
                         cuda_written_input(cuda, experts->input, hidden),
                         slot_inputs(cuda, scratch->inputs, hidden)};
    Projection gate_and_up = {
        .input = gather.output,
        .output = scratch->gates_and_ups,
        .gated = slot_inputs(cuda, scratch->gated, width),
        .activation = experts->activation,
        .clamp = experts->mixture.clamp,
        .biases = {experts->biases[EXPERT_GATE], experts->biases[EXPERT_UP]},
        .first_site = experts->first_site + EXPERT_GATE,
        .output_width = 2 * width,
        .part_count = 2,
        .widest_part = width,
        .offsets = {0, width},
    };
    Projection down = {
        .input = gate_and_up.gated,
        .output = scratch->outputs,
        .first_site = experts->first_site + EXPERT_DOWN,
        .output_width = hidden,
        .part_count = 1,
        .widest_part = hidden,
    };
    CombineLaunch combine = {routing, down.output, experts->biases[EXPERT_DOWN], experts->output,
                             hidden};

    /* After a failed launch the lists are unwritten, and must not be followed. */
    if (failed(cuda->issued)) {
        return;
    }

    cuda_note_launch(cuda, launch_copy(&gather, cuda_queue(cuda)));
    project(cuda, &routing, &experts->parts[EXPERT_GATE], gate_and_up);
    project(cuda, &routing, &experts->parts[EXPERT_DOWN], down);
    cuda_note_launch(cuda, launch_combine(&combine, cuda_queue(cuda)));
    cuda->narrowed = (Narrowed){0};
}
