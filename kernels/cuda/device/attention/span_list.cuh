/*
 * Decode's work is a list with an entry for each [row, tile of heads, span in view]. A tile is up
 * to 16 query heads of one KV head. Each block takes an equal stretch of the list, so one long row
 * fills the card as well as many short ones do.
 *
 * The list is never stored, because it differs between layers with and without a window. A block
 * finds its place in it from the rows' positions, before it waits for earlier kernels.
 */
#pragma once

#include "kernels/cuda/device/attention/attention.cuh"

/* One block finishes this many spans sooner than a second kernel could fold them. */
constexpr uint32_t MOST_UNSPLIT_SPANS = 2;

template <typename Value> struct Scan {
    Value before; /* The combined values of the threads before this one. */
    Value total;
};

/* Every thread of the block must call it. The order of combining must not matter. */
template <typename Value, typename Combine>
DEVICE Scan<Value> scan_block(Value value, Value nothing, Combine combine)
{
    __shared__ Value of_warp[MAX_BLOCK / WARP];
    Scan<Value> scan = {nothing, nothing};

    UNROLL
    for (uint32_t distance = 1; distance < WARP; distance *= 2) {
        Value other = __shfl_xor_sync(ALL_LANES, value, (int)distance);

        scan.before = (this_lane() & distance) != 0 ? combine(scan.before, other) : scan.before;
        value = combine(value, other);
    }
    if (this_lane() == 0) {
        of_warp[this_warp()] = value;
    }
    __syncthreads();

    for (uint32_t warp = 0; warp < blockDim.x / WARP; warp++) {
        scan.before = warp < this_warp() ? combine(scan.before, of_warp[warp]) : scan.before;
        scan.total = combine(scan.total, of_warp[warp]);
    }
    __syncthreads(); /* The next call overwrites `of_warp`. */
    return scan;
}

DEVICE uint32_t tiles_per_kv_head(const Attending &attend)
{
    return pieces(attend.group, TILE_TOKENS);
}

DEVICE uint32_t tiles_per_row(const Attending &attend)
{
    return attend.kv.head_count * tiles_per_kv_head(attend);
}

struct HeadTile {
    uint32_t kv_head;
    uint32_t first_head;
};

DEVICE HeadTile head_tile(const Attending &attend, uint32_t tile)
{
    uint32_t kv_head = tile / tiles_per_kv_head(attend);

    return {kv_head, kv_head * attend.group + tile % tiles_per_kv_head(attend) * TILE_TOKENS};
}

DEVICE uint32_t head_count(const Attending &attend, HeadTile tile)
{
    return min((tile.kv_head + 1) * attend.group - tile.first_head, (uint32_t)TILE_TOKENS);
}

DEVICE uint32_t spans_in_view(const Attending &attend, uint32_t position)
{
    return position / SPAN_KEYS + 1 - keys_in_view(attend, position).first / SPAN_KEYS;
}

struct Entry {
    uint32_t index; /* The entry's index in the list. */
    uint32_t row_index;
    DecodeRow row;
    uint32_t spans_before; /* The spans of all earlier rows. */
    uint32_t span_count;   /* The spans that this row has in view. */
    HeadTile tile;
    uint32_t offset; /* The index of the span among those. */
};

/* Returns the next entry. Past the end of the list, only its `index` is valid. */
DEVICE Entry entry_after(const DecodeLaunch &decode, Entry entry)
{
    entry.index++;
    if (++entry.offset < entry.span_count) {
        return entry;
    }

    entry.offset = 0;
    entry.tile.first_head += head_count(decode.attend, entry.tile);
    if (entry.tile.first_head == (entry.tile.kv_head + 1) * decode.attend.group) {
        entry.tile.kv_head++;
    }
    if (entry.tile.kv_head < decode.attend.kv.head_count) {
        return entry;
    }

    entry.tile = {};
    entry.spans_before += entry.span_count;
    entry.row_index = min(entry.row_index + 1, decode.count - 1);
    entry.row = decode.rows[entry.row_index];
    entry.span_count = spans_in_view(decode.attend, entry.row.position);
    return entry;
}

/* Whether blocks may share the spans of one of the row's tiles. Otherwise one folds them all. */
DEVICE bool may_split(const DecodeLaunch &decode, const Entry &entry)
{
    return entry.span_count > MOST_UNSPLIT_SPANS &&
           entry.spans_before + entry.span_count <= decode.partials.spans;
}

DEVICE size_t partial_index(const Attending &attend, const Entry &entry, uint32_t offset,
                            uint32_t head)
{
    return (size_t)(entry.spans_before + offset) * attend.query_heads + head;
}

/* The list for a grid with a block in x for each stretch. All threads must make the same calls. */
class SpanList
{
  public:
    uint32_t length;
    uint32_t stretch;

    /* Each thread counts the spans of a few rows. */
    DEVICE explicit SpanList(const DecodeLaunch &launch) : decode(launch)
    {
        uint32_t rows_each = pieces(decode.count, blockDim.x);
        uint32_t spans = 0;

        first_row = min(threadIdx.x * rows_each, decode.count);
        end_row = min(first_row + rows_each, decode.count);
        for (uint32_t row = first_row; row < end_row; row++) {
            spans += spans_in_view(decode.attend, decode.rows[row].position);
        }

        auto scan =
            scan_block(spans, 0U, [](uint32_t left, uint32_t right) { return left + right; });
        spans_before = scan.before;
        length = scan.total * tiles_per_row(decode.attend);
        stretch = pieces(length, gridDim.x);
    }

    /* `index` must be less than `length`. */
    DEVICE Entry at(uint32_t index) const
    {
        __shared__ Entry found;
        uint32_t tiles = tiles_per_row(decode.attend);
        uint32_t before = spans_before;

        for (uint32_t row = first_row; row < end_row && before * tiles <= index; row++) {
            uint32_t count = spans_in_view(decode.attend, decode.rows[row].position);
            uint32_t in_row = index - before * tiles;

            if (in_row < count * tiles) {
                HeadTile tile = head_tile(decode.attend, in_row / count);
                found = {index, row, decode.rows[row], before, count, tile, in_row % count};
            }
            before += count;
        }
        __syncthreads();

        Entry entry = found;
        __syncthreads(); /* The next call overwrites `found`. */
        return entry;
    }

    /* A stretch that would start among spans that may not be split starts after them. */
    DEVICE Entry start_of_stretch(uint32_t number) const
    {
        if (number * stretch >= length) {
            return {length};
        }

        Entry entry = at(number * stretch);
        if (entry.offset == 0 || may_split(decode, entry)) {
            return entry;
        }

        entry.index += entry.span_count - 1 - entry.offset;
        entry.offset = entry.span_count - 1;
        return entry_after(decode, entry);
    }

  private:
    const DecodeLaunch &decode;
    uint32_t first_row;
    uint32_t end_row;
    uint32_t spans_before;
};
