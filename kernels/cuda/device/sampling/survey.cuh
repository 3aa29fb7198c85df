/* The first step of sampling, which finds all that one slice can tell without the others. */
#pragma once

#include "kernels/cuda/device/sampling/slice.cuh"

namespace sampling
{

/* Returns the likeliest token that `counts` accepts, or a key with minus infinity if none is. */
template <typename Counts> DEVICE SortKey find_likeliest(const Slice &slice, Counts counts)
{
    float largest = -INFINITY;
    uint32_t likeliest = slice.own_first;

    slice.visit([&](uint32_t token, float logit) {
        bool is_likelier = logit > largest && counts(token, logit);

        largest = is_likelier ? logit : largest;
        likeliest = is_likelier ? token : likeliest;
    });
    return across_block(key_of(likeliest, largest), Smaller{});
}

DEVICE SortKey find_likeliest(const Slice &slice)
{
    return find_likeliest(slice, [](uint32_t, float) { return true; });
}

DEVICE SortKey find_next_likeliest(const Slice &slice, SortKey last)
{
    float ceiling = logit_of(last);

    return find_likeliest(slice, [&](uint32_t token, float logit) {
        return logit < ceiling || (logit == ceiling && token > token_of(last));
    });
}

DEVICE float total_weight(const Row &row, const Slice &slice, float largest)
{
    float total = 0;

    slice.visit([&](uint32_t token, float logit) {
        bool is_faulty = token < row.vocab_size && !(fabsf(logit) <= FLT_MAX);
        total += is_faulty ? NAN : expf(logit - largest);
    });
    return across_block(total, Add{});
}

DEVICE uint32_t count_at_least(const Slice &slice, float lowest)
{
    uint32_t count = 0;

    slice.visit([&](uint32_t, float logit) { count += logit >= lowest ? 1 : 0; });
    return across_block(count, AddIntegers{});
}

DEVICE float smallest_candidate(const Slice &slice)
{
    float smallest = INFINITY;

    slice.visit([&](uint32_t, float logit) {
        smallest = logit >= -FLT_MAX ? fminf(smallest, logit) : smallest;
    });
    return across_block(smallest, Smaller{});
}

DEVICE void survey_slice(const Row &row, uint32_t number)
{
    Slice slice = load_slice(row, number, Deal::IN_TURN);
    SliceSummary &summary = row.summaries[number];
    SortKey likeliest = find_likeliest(slice);

    write_once(summary.likeliest[0], likeliest);
    write_once(summary.total, total_weight(row, slice, logit_of(likeliest)));

    SortKey listed = likeliest;
    for (uint32_t place = 1; place < row.sampler.top_count; place++) {
        listed = find_next_likeliest(slice, listed);
        write_once(summary.likeliest[place], listed);
    }
    if (row.sampler.scores) {
        write_once(summary.rank, count_at_least(slice, row.logits[row.sampler.scored_token]));
    }

    bool has_changed = make_candidates(row.sampler, slice);
    write_once(summary.best, has_changed ? find_likeliest(slice) : likeliest);
    if (row.has_cutoff()) {
        write_once(summary.smallest, smallest_candidate(slice));
    }
}

} // namespace sampling
