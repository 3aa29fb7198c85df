/*
 * Sampling, with the CPU's rules: adjustments, mask, temperature, top-k, top-p, min-p, and then the
 * token at which the running sum of weights passes the draw.
 *
 * The vocabulary is cut into slices of 4,096 tokens, so 128,256 tokens make 32. Two kernels have a
 * block for each slice, and the third joins their results. A greedy row's logits are read once, and
 * any other's twice. The slices and the threads depend on the vocabulary's size alone, and so does
 * the order of every sum of floats.
 */
#include "kernels/cuda/device/sampling/draw.cuh"
#include "kernels/cuda/device/sampling/survey.cuh"
#include "kernels/cuda/device/sampling/weigh.cuh"

namespace
{

using namespace sampling;

/* What turns the model's logits into logprobs. */
struct Softmax {
    float largest;
    float log_total; /* NaN if any logit is not finite. */

    DEVICE float logprob(float logit) const
    {
        return logit - largest - log_total;
    }
};

DEVICE Softmax softmax_of(const Row &row)
{
    float largest = logit_of(row.across_slices(
        NO_KEY, Smaller{}, [](const SliceSummary &summary) { return summary.likeliest[0]; }));
    float total = row.across_slices(0.0F, Add{}, [&](const SliceSummary &summary) {
        return summary.total * expf(logit_of(summary.likeliest[0]) - largest);
    });

    return {largest, logf(total)};
}

/* Merges the slices' lists. */
DEVICE void list_likeliest(const Row &row, Softmax softmax, TokenLogprob *list)
{
    SortKey least = 0;

    for (uint32_t place = 0; place < row.sampler.top_count; place++) {
        SortKey key = row.across_slices(NO_KEY, Smaller{}, [&](const SliceSummary &summary) {
            const SortKey *next = summary.likeliest;

            /* Only `place` keys have been listed, so this stays within the slice's list. */
            while (*next < least) {
                next++;
            }
            return *next;
        });

        write_once(list[place], {token_of(key), softmax.logprob(logit_of(key))});
        least = key + 1;
    }
}

/* As on the CPU, no part of a result is left over from another pass. */
DEVICE void clear_unwanted(const Row &row, Sampled &sampled)
{
    if (threadIdx.x >= row.sampler.top_count && threadIdx.x < MAX_TOP_LOGPROBS) {
        sampled.top_logprobs[threadIdx.x] = {};
    }
    if (!row.sampler.scores) {
        write_once(sampled.scored, {});
        write_once(sampled.scored_rank, 0U);
    }
}

DEVICE void score(const Row &row, Softmax softmax, Sampled &sampled)
{
    uint32_t token = row.sampler.scored_token;
    uint32_t rank = row.across_slices(0U, AddIntegers{},
                                      [](const SliceSummary &summary) { return summary.rank; });

    write_once(sampled.scored, {token, softmax.logprob(row.logits[token])});
    write_once(sampled.scored_rank, rank);
}

__global__ void __launch_bounds__(MAX_THREADS_OF_SLICE, 4)
    survey_slices(ARGUMENTS(SampleLaunch) sample)
{
    admit_next_kernel();
    Row row = row_of_block(sample);
    await_earlier_kernels();

    for (uint32_t slice = blockIdx.y; slice < row.slice_count; slice += gridDim.y) {
        survey_slice(row, slice);
    }
}

__global__ void __launch_bounds__(MAX_THREADS_OF_SLICE, 3)
    weigh_slices(ARGUMENTS(SampleLaunch) sample)
{
    admit_next_kernel();
    Row row = row_of_block(sample);

    /* A greedy row's blocks leave at once, but one block of every kernel must wait. */
    if (row.draws() || is_first_block()) {
        await_earlier_kernels();
    }
    if (!row.draws()) {
        return;
    }

    for (uint32_t slice = blockIdx.y; slice < row.slice_count; slice += gridDim.y) {
        weigh_slice(row, slice);
    }
}

__global__ void __launch_bounds__(MAX_THREADS_OF_SLICE, 2)
    choose_tokens(ARGUMENTS(SampleLaunch) sample)
{
    admit_next_kernel();
    Row row = row_of_block(sample);
    Sampled &sampled = sample.scratch.sampled[blockIdx.x];
    await_earlier_kernels();

    /* Only a draw needs more than one warp. */
    if (!row.draws() && this_warp() > 0) {
        return;
    }

    Softmax softmax = softmax_of(row);
    if (isnan(softmax.log_total)) {
        write_once(sampled.token, 0U);
        write_once(sampled.logprob, NAN);
        return;
    }

    uint32_t token = row.draws() ? draw(row) : token_of(row.best_candidate());
    if (this_warp() > 0) {
        return;
    }

    write_once(sampled.token, token);
    write_once(sampled.logprob, softmax.logprob(row.logits[token]));
    list_likeliest(row, softmax, sampled.top_logprobs);
    if (row.sampler.scores) {
        score(row, softmax, sampled);
    }
    clear_unwanted(row, sampled);
}

} // namespace

cudaError_t launch_sample(const SampleLaunch *sample, Queue queue)
{
    uint32_t slices = pieces(sample->vocab_size, VOCABULARY_SLICE);
    uint32_t threads =
        slices > 1 ? MAX_THREADS_OF_SLICE : pieces(sample->vocab_size, WARP * OWN_TOKENS) * WARP;
    dim3 grid(sample->count, sample->splits_vocabulary ? slices : 1);

    cudaError_t error = launch(survey_slices, grid, threads, sample, queue);
    if (error == cudaSuccess) {
        error = launch(weigh_slices, grid, threads, sample, queue);
    }
    return error != cudaSuccess ? error
                                : launch(choose_tokens, sample->count, threads, sample, queue);
}
