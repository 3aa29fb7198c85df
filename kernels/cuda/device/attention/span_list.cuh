/*
 * Decode's work is a list with an entry for each [row, KV head, tile of queries, span in view]. A
 * tile is up to 16 queries: with 4 query heads for a KV head, 4 tokens share a reading of the keys.
 * Each block takes an equal stretch of the list, so one long row fills the card as well as many
 * short ones do.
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

/* The keys that any of a row's tokens sees. */
DEVICE KeyRange keys_of_row(const Attending &attend, const Run &row)
{
    return {keys_in_view(attend, row.position).first, row.position + row.count};
}

DEVICE uint32_t spans_in_view(const Attending &attend, const Run &row)
{
    KeyRange keys = keys_of_row(attend, row);

    return pieces(keys.end, SPAN_KEYS) - keys.first / SPAN_KEYS;
}

DEVICE uint32_t tiles_per_kv_head(const Attending &attend, const Run &row)
{
    return pieces(row.count * attend.group, TILE_TOKENS);
}

/* What some rows take of the list, and of the room for partials. */
struct Extent {
    uint32_t entries;
    uint32_t partials;

    DEVICE void add(const Attending &attend, const Run &row)
    {
        uint32_t spans = spans_in_view(attend, row);

        entries += spans * tiles_per_kv_head(attend, row) * attend.kv.head_count;
        partials += spans * row.count;
    }
};

struct Entry {
    uint32_t index; /* The entry's index in the list. */
    uint32_t row_index;
    Bundle tile;
    uint32_t partials_before; /* The room that all earlier rows take. */
    uint32_t span_count;      /* The spans that this row has in view. */
    uint32_t offset;          /* The index of the span among those. */
};

/* Returns the next entry. Past the end of the list, only its `index` is valid. */
DEVICE Entry entry_after(const DecodeLaunch &decode, Entry entry)
{
    Bundle &tile = entry.tile;

    entry.index++;
    if (++entry.offset < entry.span_count) {
        return entry;
    }

    entry.offset = 0;
    tile.first_query += TILE_TOKENS;
    if (tile.first_query >= tile.end_query(decode.attend)) {
        tile.first_query = 0;
        tile.kv_head++;
    }
    if (tile.kv_head < decode.attend.kv.head_count) {
        return entry;
    }

    entry.partials_before += entry.span_count * tile.run.count;
    entry.row_index = min(entry.row_index + 1, decode.count - 1);
    tile = {decode.rows[entry.row_index]};
    entry.span_count = spans_in_view(decode.attend, tile.run);
    return entry;
}

/* Whether blocks may share the spans of one of the row's tiles. Otherwise one folds them all. */
DEVICE bool may_split(const DecodeLaunch &decode, const Entry &entry)
{
    return entry.span_count > MOST_UNSPLIT_SPANS &&
           entry.partials_before + entry.span_count * entry.tile.run.count <= decode.partials.room;
}

DEVICE size_t partial_index(const Attending &attend, const Entry &entry, uint32_t offset,
                            uint32_t query)
{
    size_t pair = entry.partials_before + offset * entry.tile.run.count + query / attend.group;

    return pair * attend.query_heads + entry.tile.head_of(attend, query);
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
        auto add = [](uint32_t left, uint32_t right) { return left + right; };
        Extent own = {};

        first_row = min(threadIdx.x * rows_each, decode.count);
        end_row = min(first_row + rows_each, decode.count);
        for (uint32_t row = first_row; row < end_row; row++) {
            own.add(decode.attend, decode.rows[row]);
        }

        Scan<uint32_t> entries = scan_block(own.entries, 0U, add);
        earlier_rows = {entries.before, scan_block(own.partials, 0U, add).before};
        length = entries.total;
        stretch = pieces(length, gridDim.x);
    }

    /* `index` must be less than `length`. */
    DEVICE Entry at(uint32_t index) const
    {
        __shared__ Entry found;
        Extent after = earlier_rows;

        for (uint32_t number = first_row; number < end_row && after.entries <= index; number++) {
            Run row = decode.rows[number];
            Extent before = after;

            after.add(decode.attend, row);
            if (index < after.entries) {
                uint32_t spans = spans_in_view(decode.attend, row);
                uint32_t tiles = tiles_per_kv_head(decode.attend, row);
                uint32_t in_row = index - before.entries;
                Bundle tile = {row, in_row / spans / tiles, in_row / spans % tiles * TILE_TOKENS};

                found = {index, number, tile, before.partials, spans, in_row % spans};
            }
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
    Extent earlier_rows; /* The rows before `first_row`. */
};
