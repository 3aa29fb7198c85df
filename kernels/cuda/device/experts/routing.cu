/* Sends rows to their experts' slots, and adds up what comes back: see launches.h. */
#include "kernels/cuda/device/experts/launches.h"
#include "kernels/cuda/device/packs.cuh"

namespace
{

constexpr uint32_t WARPS = 8;
constexpr uint32_t THREADS = WARPS * WARP;

static_assert(MAX_CHOSEN_EXPERTS <= WARP, "a lane keeps each choice");
static_assert(STREAMED_ROWS == WARP, "a lane takes each slot of a group");

struct Ranked {
    float logit;
    uint32_t expert;
};

/* Returns the best expert of those that rank behind `last`. The whole warp must call it. */
DEVICE Ranked next_best(const float *logits, uint32_t count, Ranked last)
{
    Ranked best = {-INFINITY, NO_EXPERT};

    for (uint32_t expert = this_lane(); expert < count; expert += WARP) {
        float logit = logits[expert];
        bool is_behind = logit < last.logit || (logit == last.logit && expert > last.expert);

        best = is_behind && logit > best.logit ? Ranked{logit, expert} : best;
    }

    float logit = across_lanes(best.logit, Larger{});
    return {logit, across_lanes(best.logit == logit ? best.expert : NO_EXPERT, Smaller{})};
}

/* Returns the choice whose place is this lane's number. The whole warp must call it. */
DEVICE Choice choose(const Mixture &mixture, const float *logits)
{
    auto count = (uint32_t)mixture.count;
    Ranked last = {INFINITY};
    Ranked own = {-INFINITY};
    bool is_finite = true;

    for (uint32_t expert = this_lane(); expert < count; expert += WARP) {
        is_finite &= fabsf(logits[expert]) < INFINITY;
    }
    if (!__all_sync(ALL_LANES, is_finite)) {
        return {this_lane(), NAN};
    }

    for (uint32_t place = 0; place < mixture.chosen; place++) {
        last = next_best(logits, count, last);
        own = place == this_lane() ? last : own;
    }

    float largest = across_lanes(own.logit, Larger{});
    float share = expf(own.logit - largest);
    float total = mixture.renormalizes ? share : 0;

    for (uint32_t expert = this_lane(); expert < count && !mixture.renormalizes; expert += WARP) {
        total += expf(logits[expert] - largest);
    }
    return {own.expert, share / across_lanes(total, Add{})};
}

/* A block of one warp for each row. It also empties the row's share of the lists. */
__global__ void __launch_bounds__(WARP) choose_experts(ARGUMENTS(Routing) routing)
{
    admit_and_await();

    uint32_t row = blockIdx.x;
    uint32_t index = row * (uint32_t)routing.mixture.chosen + this_lane();
    bool only_pads = routing.tokens != nullptr && routing.tokens[row].page_table == NO_PAGES;
    Choice choice = only_pads
                        ? Choice{NO_EXPERT}
                        : choose(routing.mixture, routing.logits + row * routing.mixture.count);

    if (this_lane() >= routing.mixture.chosen) {
        return;
    }
    if (routing.reported_choices != nullptr && !only_pads) {
        routing.reported_choices[row * routing.reported_stride + this_lane()] =
            choice.weight >= 0 ? (uint16_t)choice.expert : uint16_t{NO_CHOICE};
    }
    if (routing.expert_scales != nullptr && !only_pads) {
        choice.weight *= routing.expert_scales[choice.expert];
    }

    routing.choices[index] = choice;
    routing.row_of_slot[index] = 0;
    routing.expert_of_slot[index] = 0;
    routing.tiles[index] = {};
    if (index < routing.group_count) {
        routing.groups[index] = {};
    }
    if (index == 0) {
        *routing.counts = {};
    }
}

DEVICE uint32_t lanes_below()
{
    return (1U << this_lane()) - 1;
}

/*
 * Counts the choices of this block's expert in the warp's share of all choices. With a `first_slot`
 * other than NO_EXPERT, it also gives them their slots. The whole warp must call it.
 */
DEVICE uint32_t visit_choices(const Routing &routing, uint32_t first_slot)
{
    auto chosen = (uint32_t)routing.mixture.chosen;
    uint32_t all = routing.row_count * chosen;
    uint32_t share = pieces(all, WARPS);
    uint32_t end = min(all, (this_warp() + 1) * share);
    uint32_t found = 0;

    for (uint32_t first = this_warp() * share; first < end; first += WARP) {
        uint32_t index = first + this_lane();
        bool is_own = index < end && routing.choices[index].expert == blockIdx.x;
        uint32_t own_lanes = __ballot_sync(ALL_LANES, is_own);

        if (is_own && first_slot != NO_EXPERT) {
            uint32_t slot = first_slot + found + __popc(own_lanes & lanes_below());

            routing.choices[index].slot = slot;
            routing.row_of_slot[slot] = index / chosen;
            routing.expert_of_slot[slot] = (uint16_t)blockIdx.x;
        }
        found += __popc(own_lanes);
    }
    return found;
}

/* Cuts a group into tiles of one adapter each. The whole warp must call it. */
DEVICE void write_tiles(const Routing &routing, const Tile &group)
{
    uint32_t lane = this_lane();
    bool exists = lane < group.count;
    const AdapterSite *sites =
        exists ? routing.sites[routing.row_of_slot[group.first + lane]] : nullptr;

    uintptr_t previous = __shfl_up_sync(ALL_LANES, (uintptr_t)sites, 1);
    uint32_t run_starts = __ballot_sync(ALL_LANES, lane == 0 || previous != (uintptr_t)sites);
    uint32_t own_run = WARP - 1 - __clz(run_starts & (lanes_below() | 1U << lane));
    bool starts_tile = exists && (lane - own_run) % routing.tile_rows == 0;
    uint32_t tile_starts = __ballot_sync(ALL_LANES, starts_tile);

    uint32_t first = lane == 0 ? atomicAdd(&routing.counts->tiles, __popc(tile_starts)) : 0;
    first = __shfl_sync(ALL_LANES, first, 0);

    if (starts_tile) {
        uint32_t later = tile_starts >> lane >> 1;
        uint32_t count = later != 0 ? __ffs(later) : group.count - lane;

        routing.tiles[first + __popc(tile_starts & lanes_below())] = {
            sites, group.first + lane, (uint16_t)count, group.expert};
    }
}

/* A block for each expert. */
__global__ void __launch_bounds__(THREADS) assign_slots(ARGUMENTS(Routing) routing)
{
    __shared__ uint32_t of_warp[WARPS];
    __shared__ RoutingCounts firsts;

    admit_and_await();

    uint32_t found = visit_choices(routing, NO_EXPERT);
    if (this_lane() == 0) {
        of_warp[this_warp()] = found;
    }
    __syncthreads();

    uint32_t before = 0;
    uint32_t count = 0;
    for (uint32_t warp = 0; warp < WARPS; warp++) {
        before += warp < this_warp() ? of_warp[warp] : 0;
        count += of_warp[warp];
    }
    if (count == 0) {
        return;
    }

    uint32_t group_count = pieces(count, STREAMED_ROWS);
    if (threadIdx.x == 0) {
        firsts.slots = atomicAdd(&routing.counts->slots, count);
        firsts.groups = atomicAdd(&routing.counts->groups, group_count);
    }
    __syncthreads();
    visit_choices(routing, firsts.slots + before);
    __syncthreads();

    for (uint32_t index = this_warp(); index < group_count; index += WARPS) {
        uint32_t done = index * STREAMED_ROWS;
        Tile group = {nullptr, firsts.slots + done, (uint16_t)min(count - done, WARP),
                      (uint16_t)blockIdx.x};

        if (this_lane() == 0) {
            routing.groups[firsts.groups + index] = group;
        }
        if (routing.sites != nullptr) {
            write_tiles(routing, group);
        }
    }
}

/* A block for each [row, share of the columns]. */
__global__ void __launch_bounds__(THREADS) combine_slots(ARGUMENTS(CombineLaunch) combine)
{
    admit_and_await();

    size_t chosen = combine.routing.mixture.chosen;
    const Choice *choices = combine.routing.choices + blockIdx.x * chosen;
    uint32_t column = (blockIdx.y * THREADS + threadIdx.x) * PACK;
    size_t width = combine.width;
    Floats sums = {};

    for (size_t place = 0; place < chosen && choices->expert != NO_EXPERT; place++) {
        Choice choice = choices[place];
        Floats values = load_floats(combine.slots + choice.slot * width, column, combine.width);

        if (combine.biases != nullptr) {
            Floats biases =
                load_floats(combine.biases + choice.expert * width, column, combine.width);

            UNROLL
            for (uint32_t index = 0; index < PACK; index++) {
                values.at[index] += biases.at[index];
            }
        }

        UNROLL
        for (uint32_t index = 0; index < PACK; index++) {
            sums.at[index] = fmaf(choice.weight, values.at[index], sums.at[index]);
        }
    }
    store_floats(combine.output + blockIdx.x * width, column, combine.width, sums);
}

} // namespace

cudaError_t launch_routing(const Routing *routing, Queue queue)
{
    cudaError_t error = launch(choose_experts, routing->row_count, WARP, routing, queue);

    return error != cudaSuccess
               ? error
               : launch(assign_slots, (uint32_t)routing->mixture.count, THREADS, routing, queue);
}

cudaError_t launch_combine(const CombineLaunch *combine, Queue queue)
{
    dim3 grid(combine->routing.row_count, pieces(combine->width, THREADS * PACK));

    return launch(combine_slots, grid, THREADS, combine, queue);
}
