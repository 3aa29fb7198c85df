/* Sampling, against a distribution worked out by sorting, in double precision. */
#include <math.h>
#include <stdlib.h>

#include "kernels/cuda/backend.h"
#include "tests/harness/device.h"

/* A build without CUDA lacks it, and never calls it. */
#pragma weak cuda_set_tuning

enum {
    DRAWS = 500,
    SLICE = 4096, /* CUDA cuts the vocabulary into slices of this many tokens. */
};

typedef struct {
    size_t token;
    double weight;
} Candidate;

static int heaviest_first(const void *first, const void *second)
{
    double difference = ((const Candidate *)second)->weight - ((const Candidate *)first)->weight;

    return (difference > 0) - (difference < 0);
}

static double total_of(const Candidate *candidates, size_t count)
{
    double total = 0;

    for (size_t index = 0; index < count; index++) {
        total += candidates[index].weight;
    }
    return total;
}

static double *probabilities(const float *logits, size_t vocab_size, const SamplerSettings *sampler)
{
    Candidate *candidates = test_allocate(vocab_size, sizeof *candidates);
    double *result = test_allocate(vocab_size, sizeof *result);
    size_t count = 0;

    for (size_t token = 0; token < vocab_size; token++) {
        if (sampler->allowed == NULL ||
            (token / 8 < sampler->allowed_size && sampler->allowed[token / 8] >> token % 8 & 1)) {
            candidates[count++] =
                (Candidate){token, exp((double)logits[token] / sampler->temperature)};
        }
    }
    qsort(candidates, count, sizeof *candidates, heaviest_first);
    count = sampler->top_k > 0 ? smaller(count, sampler->top_k) : count;

    double wanted = total_of(candidates, count) * (sampler->top_p > 0 ? sampler->top_p : 1);
    size_t kept = 1;
    for (double sum = candidates[0].weight;
         kept < count && sum < wanted &&
         candidates[kept].weight >= sampler->min_p * candidates[0].weight;
         kept++) {
        sum += candidates[kept].weight;
    }

    double total = total_of(candidates, kept);
    for (size_t index = 0; index < kept; index++) {
        result[candidates[index].token] = candidates[index].weight / total;
    }
    return result;
}

static Sampled *sample_rows(Backend *backend, const float *rows, size_t vocab_size,
                            const SamplerSettings *samplers, size_t count)
{
    Sampled *sampled = test_allocate(count, sizeof *sampled);
    Plan plan = {.outputs.count = count, .samplers = samplers};
    Sample sample = {device_upload(backend, rows, count * vocab_size), vocab_size};

    device_run(backend, plan, (Operation){.sample = &sample}, sampled);
    return sampled;
}

/* Makes `count` choices whose draws are spread evenly over [0, 1), ends included. */
static Sampled *choose(Backend *backend, const float *logits, size_t vocab_size,
                       SamplerSettings sampler, size_t count)
{
    float *rows = test_allocate(count * vocab_size, sizeof *rows);
    SamplerSettings *samplers = test_allocate(count, sizeof *samplers);

    for (size_t row = 0; row < count; row++) {
        memcpy(rows + row * vocab_size, logits, vocab_size * sizeof *rows);
        samplers[row] = sampler;
        samplers[row].draw = row + 1 < count ? (double)row / (double)count : 1 - 0x1p-53;
    }
    return sample_rows(backend, rows, vocab_size, samplers, count);
}

static void check_distribution(Backend *backend, size_t vocab_size, SamplerSettings sampler)
{
    const float *logits = random_floats(vocab_size, 5);
    const double *expected = probabilities(logits, vocab_size, &sampler);
    const double *plain = probabilities(logits, vocab_size, &(SamplerSettings){.temperature = 1});
    const Sampled *sampled = choose(backend, logits, vocab_size, sampler, DRAWS);
    double *counts = test_allocate(vocab_size, sizeof *counts);

    for (size_t row = 0; row < DRAWS; row++) {
        ck_assert(sampled[row].token < vocab_size && expected[sampled[row].token] > 0);
        expect_close(sampled[row].logprob, log(plain[sampled[row].token]), 1e-5);
        counts[sampled[row].token]++;
    }
    for (size_t token = 0; token < vocab_size; token++) {
        expect_close(counts[token], expected[token] * DRAWS, 2);
    }
}

START_TEST(draws_follow_the_filtered_distribution)
{
    static const uint8_t mask[] = {0x51, 0x00, 0xF3};
    static const size_t vocab_sizes[] = {1, 15, 16, 17, 203};
    static const SamplerSettings samplers[] = {
        {.temperature = 1},
        {.temperature = 0.3F, .top_p = 1},
        {.temperature = 2, .top_k = 1},
        {.temperature = 2, .top_k = 7},
        {.temperature = 2, .top_k = UINT32_MAX},
        {.temperature = 1, .top_p = 0.6F},
        {.temperature = 1, .top_p = 1e-30F},
        {.temperature = 1, .min_p = 0.2F},
        {.temperature = 1, .min_p = 1},
        {.temperature = 3, .top_k = 12, .top_p = 0.8F, .min_p = 0.3F},
        {.temperature = 4, .top_k = 5, .allowed = mask, .allowed_size = sizeof mask},
    };
    Backend *backend = device_open();

    for (size_t size = 0; size < COUNT_OF(vocab_sizes); size++) {
        for (size_t sampler = 0; sampler < COUNT_OF(samplers); sampler++) {
            check_distribution(backend, vocab_sizes[size], samplers[sampler]);
        }
    }
    device_close(backend);
}
END_TEST

START_TEST(a_vocabulary_of_real_size)
{
    static const SamplerSettings samplers[] = {{.temperature = 1},
                                               {.temperature = 0.7F, .top_k = 50, .top_p = 0.9F}};
    size_t vocab_size = 40001;
    const float *logits = random_floats(vocab_size, 9);
    Backend *backend = device_open();

    for (size_t index = 0; index < COUNT_OF(samplers); index++) {
        const double *expected = probabilities(logits, vocab_size, &samplers[index]);
        const Sampled *sampled = choose(backend, logits, vocab_size, samplers[index], 6);

        /* Each draw falls within its token's share of the running sum. */
        for (size_t row = 0; row < 6; row++) {
            double before = 0;
            ck_assert(sampled[row].token < vocab_size && expected[sampled[row].token] > 0);
            for (size_t token = 0; token < sampled[row].token; token++) {
                before += expected[token];
            }

            double half = expected[sampled[row].token] / 2;
            expect_close(row < 5 ? (double)row / 6 : 1, before + half, half + 1e-5);
        }
    }
    device_close(backend);
}
END_TEST

START_TEST(greedy_takes_the_first_of_a_tie_and_extremes_are_sound)
{
    Backend *backend = device_open();
    float *logits = random_floats(40, 1);

    logits[19] = logits[37] = 2;
    ck_assert_uint_eq(choose(backend, logits, 40, (SamplerSettings){0}, 1)->token, 19);

    logits[37] = 3;
    ck_assert_uint_eq(
        choose(backend, logits, 40, (SamplerSettings){.temperature = 1e-45F}, 2)->token, 37);
    ck_assert_uint_eq(choose(backend, logits, 40, (SamplerSettings){3e38F, .top_k = 1}, 2)->token,
                      37);
    device_close(backend);
}
END_TEST

START_TEST(adjustments_move_the_choice_and_leave_logprobs_alone)
{
    size_t vocab_size = 5003;
    const float *logits = random_floats(vocab_size, 4);
    float *moved = memcpy(random_floats(vocab_size, 1), logits, vocab_size * sizeof *logits);
    LogitAdjustment *adjustments = test_allocate(vocab_size, sizeof *adjustments);
    uint32_t count = 0;
    Backend *backend = device_open();

    for (uint32_t token = 0; token < vocab_size; token += 1 + (uint32_t)random_below(3)) {
        LogitAdjustment adjustment = {token, (float)random_below(9) - 4, 1.25F,
                                      (float)random_below(3)};
        float biased = logits[token] + adjustment.bias;

        moved[token] = (biased > 0 ? biased / adjustment.factor : biased * adjustment.factor) -
                       adjustment.penalty;
        adjustments[count++] = adjustment;
    }

    const double *plain = probabilities(logits, vocab_size, &(SamplerSettings){.temperature = 1});
    for (int temperature = 0; temperature < 2; temperature++) {
        SamplerSettings sampler = {(float)temperature, .top_p = 0.9F};
        const Sampled *expected = choose(backend, moved, vocab_size, sampler, 5);

        sampler.adjustments = adjustments;
        sampler.adjustment_count = count;
        const Sampled *sampled = choose(backend, logits, vocab_size, sampler, 5);
        for (size_t row = 0; row < 5; row++) {
            ck_assert_uint_eq(sampled[row].token, expected[row].token);
            expect_close(sampled[row].logprob, log(plain[sampled[row].token]), 1e-5);
        }
    }

    LogitAdjustment extreme = {7, 100, 1e-45F};
    SamplerSettings sampler = {1, .adjustments = &extreme, .adjustment_count = 1};
    ck_assert_uint_eq(choose(backend, logits, vocab_size, sampler, 1)->token, 7);
    device_close(backend);
}
END_TEST

START_TEST(alternatives_are_the_likeliest_in_order)
{
    static const size_t vocab_sizes[] = {MAX_TOP_LOGPROBS, 4999};
    Backend *backend = device_open();

    for (size_t size = 0; size < COUNT_OF(vocab_sizes); size++) {
        size_t vocab_size = vocab_sizes[size];
        float *logits = random_floats(vocab_size, 4);

        logits[3] = logits[11] = logits[vocab_size - 1] = 9;
        double *left = probabilities(logits, vocab_size, &(SamplerSettings){.temperature = 1});
        SamplerSettings sampler = {2, .top_count = MAX_TOP_LOGPROBS};
        const Sampled *sampled = choose(backend, logits, vocab_size, sampler, 1);

        for (size_t rank = 0; rank < MAX_TOP_LOGPROBS; rank++) {
            size_t best = 0;
            for (size_t token = 0; token < vocab_size; token++) {
                best = left[token] > left[best] ? token : best;
            }
            ck_assert_uint_eq(sampled->top_logprobs[rank].token, best);
            expect_close(sampled->top_logprobs[rank].logprob, log(left[best]), 1e-5);
            left[best] = -1;
        }
    }
    device_close(backend);
}
END_TEST

START_TEST(a_given_token_is_scored_and_ranked_before_masks_and_temperature)
{
    static const size_t vocab_sizes[] = {1, 17, 4999};
    static const uint8_t only_the_first[] = {1};
    Backend *backend = device_open();

    for (size_t size = 0; size < COUNT_OF(vocab_sizes); size++) {
        size_t vocab_size = vocab_sizes[size];
        float *logits = random_floats(vocab_size, 4);
        uint32_t tokens[] = {0, (uint32_t)vocab_size / 2, (uint32_t)vocab_size - 1};

        logits[tokens[1]] = logits[tokens[2]]; /* Tokens that tie share the worse rank. */
        const double *plain =
            probabilities(logits, vocab_size, &(SamplerSettings){.temperature = 1});

        for (size_t index = 0; index < COUNT_OF(tokens); index++) {
            LogitAdjustment adjustment = {tokens[index], 5, 1};
            SamplerSettings sampler = {3,
                                       .allowed = only_the_first,
                                       .allowed_size = 1,
                                       .adjustments = &adjustment,
                                       .adjustment_count = 1,
                                       .scores = true,
                                       .scored_token = tokens[index]};
            const Sampled *sampled = choose(backend, logits, vocab_size, sampler, 1);
            size_t rank = 0;

            for (size_t token = 0; token < vocab_size; token++) {
                rank += plain[token] >= plain[tokens[index]];
            }
            ck_assert(sampled->token == 0 && sampled->scored.token == tokens[index]);
            expect_close(sampled->scored.logprob, log(plain[tokens[index]]), 1e-5);
            ck_assert_uint_eq(sampled->scored_rank, rank);
        }
    }
    device_close(backend);
}
END_TEST

START_TEST(logits_that_are_not_finite_are_reported)
{
    const float faults[] = {NAN, INFINITY, -INFINITY};
    Backend *backend = device_open();

    for (size_t index = 0; index < COUNT_OF(faults); index++) {
        float *logits = random_floats(35, 1);
        logits[index * 17] = faults[index];
        ck_assert(
            isnan(choose(backend, logits, 35, (SamplerSettings){.temperature = 1}, 1)->logprob));

        size_t vocab_size = 2 * SLICE + 1; /* The last slice has nothing but the fault. */
        SamplerSettings sampler = {1, .top_k = 9, .top_p = 0.5F, .top_count = 2};
        logits = random_floats(vocab_size, 1);
        logits[vocab_size - 1] = faults[index];
        ck_assert(isnan(choose(backend, logits, vocab_size, sampler, 1)->logprob));
    }
    device_close(backend);
}
END_TEST

static Backend *open_for_vocabulary(size_t vocab_size)
{
    PassLimits limits = device_limits();

    limits.rows = limits.outputs = 16;
    limits.vocab_size = vocab_size;
    return device_open_with(limits);
}

/* Six draws must fall on the tokens, which are equally likely, in their order. */
static void expect_even_draws(Backend *backend, const float *logits, size_t vocab_size,
                              SamplerSettings sampler, const uint32_t *tokens, size_t count)
{
    const Sampled *sampled = choose(backend, logits, vocab_size, sampler, 6);

    for (size_t row = 0; row < 6; row++) {
        ck_assert_uint_eq(sampled[row].token, tokens[row < 5 ? row * count / 6 : count - 1]);
    }
}

START_TEST(tokens_that_tie_across_slices_stay_together)
{
    static const uint32_t tied[] = {SLICE - 1, SLICE, 2 * SLICE - 1, 2 * SLICE, 3 * SLICE};
    static const SamplerSettings samplers[] = {
        {1, .top_k = 2}, {0.2F, .top_p = 0.1F}, {1, .min_p = 0.9F}, {.temperature = 1e-45F}};
    size_t vocab_size = 3 * SLICE + 1;
    float *logits = random_floats(vocab_size, 1);
    Backend *backend = open_for_vocabulary(vocab_size);

    for (size_t token = 0; token < vocab_size; token++) {
        logits[token] -= 3;
    }
    for (size_t index = 0; index < COUNT_OF(tied); index++) {
        logits[tied[index]] = index % 2 == 0 ? -0.0F : 0.0F;
    }
    for (size_t index = 0; index < COUNT_OF(samplers); index++) {
        expect_even_draws(backend, logits, vocab_size, samplers[index], tied, COUNT_OF(tied));
    }

    SamplerSettings greedy = {.top_count = COUNT_OF(tied), .scores = true, .scored_token = SLICE};
    const Sampled *sampled = choose(backend, logits, vocab_size, greedy, 1);
    ck_assert_uint_eq(sampled->token, tied[0]);
    ck_assert_uint_eq(sampled->scored_rank, COUNT_OF(tied));
    for (size_t index = 0; index < COUNT_OF(tied); index++) {
        ck_assert_uint_eq(sampled->top_logprobs[index].token, tied[index]);
    }
    device_close(backend);
}
END_TEST

/* Every sum is then as large as it can be. */
START_TEST(logits_that_are_all_equal_all_stay_in)
{
    size_t vocab_size = 2 * SLICE + 1;
    const float *logits = test_allocate(vocab_size, sizeof *logits);
    Backend *backend = open_for_vocabulary(vocab_size);
    const Sampled *sampled =
        choose(backend, logits, vocab_size, (SamplerSettings){1, .top_k = 5, .top_p = 0.5F}, 4);

    for (size_t row = 0; row < 4; row++) {
        ck_assert_uint_eq(sampled[row].token, row < 3 ? row * vocab_size / 4 : vocab_size - 1);
        expect_close(sampled[row].logprob, -log((double)vocab_size), 1e-5);
    }
    device_close(backend);
}
END_TEST

START_TEST(masks_and_adjustments_reach_both_sides_of_a_border)
{
    static const uint32_t raised[] = {2 * SLICE - 1, 2 * SLICE};
    static const LogitAdjustment adjustments[] = {
        {2 * SLICE, 50, 1}, {SLICE - 1, 60, 1}, {2 * SLICE - 1, 50, 1}, {3 * SLICE, 70, 1}};
    size_t vocab_size = 3 * SLICE + 1;
    float *logits = test_allocate(vocab_size, sizeof *logits);
    uint8_t *mask = test_allocate(vocab_size, 1);
    Backend *backend = open_for_vocabulary(vocab_size);

    /* It allows nothing of the first slice, and ends before the last. */
    SamplerSettings sampler = {.allowed = mask,
                               .allowed_size = 3 * SLICE / 8,
                               .adjustments = adjustments,
                               .adjustment_count = COUNT_OF(adjustments)};
    memset(mask + SLICE / 8, 0xFF, vocab_size - SLICE / 8);
    ck_assert_uint_eq(choose(backend, logits, vocab_size, sampler, 1)->token, raised[0]);

    sampler.temperature = 0.25F;
    sampler.top_k = 3;
    expect_even_draws(backend, logits, vocab_size, sampler, raised, COUNT_OF(raised));
    device_close(backend);
}
END_TEST

static void swap_logits(float *logits, size_t first, size_t second)
{
    float logit = logits[first];

    logits[first] = logits[second];
    logits[second] = logit;
}

/*
 * Moves the least likely token that stays in, and the likeliest that does not, to the vocabulary's
 * end. The last draw then shows whether the cutoff lies exactly between the two.
 */
static void check_cutoff(Backend *backend, float *logits, size_t vocab_size,
                         SamplerSettings sampler)
{
    const double *expected = probabilities(logits, vocab_size, &sampler);
    size_t last_in = SIZE_MAX;
    size_t first_out = SIZE_MAX;

    for (size_t token = 0; token < vocab_size; token++) {
        if (expected[token] > 0) {
            last_in = last_in == SIZE_MAX || logits[token] < logits[last_in] ? token : last_in;
        } else if (first_out == SIZE_MAX || logits[token] > logits[first_out]) {
            first_out = token;
        }
    }
    swap_logits(logits, last_in, vocab_size - 2);
    swap_logits(logits, first_out == vocab_size - 2 ? last_in : first_out, vocab_size - 1);

    ck_assert_uint_eq(choose(backend, logits, vocab_size, sampler, 1)->token, vocab_size - 2);
}

START_TEST(cutoffs_are_exact_in_flat_and_steep_distributions)
{
    static const size_t vocab_sizes[] = {700, SLICE, 2 * SLICE + 77};
    static const float spreads[] = {0.01F, 6};
    static const SamplerSettings samplers[] = {
        {1, .top_k = 600},
        {1, .top_p = 0.9F},
        {0.8F, .top_k = 500, .top_p = 0.7F},
        {1, .top_k = 400, .top_p = 0.95F, .min_p = 0.995F},
    };
    size_t largest = 33 * SLICE + 5; /* More slices than a warp has lanes. */
    Backend *backend = open_for_vocabulary(largest);

    for (size_t size = 0; size < COUNT_OF(vocab_sizes); size++) {
        for (size_t spread = 0; spread < COUNT_OF(spreads); spread++) {
            for (size_t sampler = 0; sampler < COUNT_OF(samplers); sampler++) {
                check_cutoff(backend, random_floats(vocab_sizes[size], spreads[spread]),
                             vocab_sizes[size], samplers[sampler]);
            }
        }
    }
    check_cutoff(backend, random_floats(largest, 6), largest, samplers[2]);
    device_close(backend);
}
END_TEST

/* Only what `sampler` asks for is defined. */
static void expect_same_bits(const Sampled *actual, const Sampled *expected,
                             const SamplerSettings *sampler)
{
    ck_assert_uint_eq(actual->token, expected->token);
    ck_assert_mem_eq(&actual->logprob, &expected->logprob, sizeof actual->logprob);
    ck_assert_mem_eq(actual->top_logprobs, expected->top_logprobs,
                     sampler->top_count * sizeof(TokenLogprob));
    if (sampler->scores) {
        ck_assert_mem_eq(&actual->scored, &expected->scored, sizeof actual->scored);
        ck_assert_uint_eq(actual->scored_rank, expected->scored_rank);
    }
}

START_TEST(a_row_has_the_same_bits_in_any_batch_and_any_number_of_blocks)
{
    static const uint8_t mask[] = {0x51, 0x00, 0xF3};
    static const LogitAdjustment adjustments[] = {{3, 1, 1.5F}, {SLICE, 9, 1}};
    static const SamplerSettings samplers[] = {
        {.top_count = 3},
        {1, .top_p = 0.9F, .draw = 0.7},
        {0.5F, .min_p = 0.01F, .draw = 0.4, .scores = true, .scored_token = 2 * SLICE},
        {.allowed = mask, .allowed_size = sizeof mask},
        {2, .top_k = 40, .top_p = 0.8F, .draw = 0.5, .adjustments = adjustments,
         .adjustment_count = COUNT_OF(adjustments)},
    };
    size_t count = COUNT_OF(samplers);
    size_t vocab_size = 2 * SLICE + 77;
    const float *rows = random_floats(count * vocab_size, 3);
    Backend *backend = open_for_vocabulary(vocab_size);
    const Sampled *together = sample_rows(backend, rows, vocab_size, samplers, count);

    for (size_t row = 0; row < count; row++) {
        const Sampled *alone =
            sample_rows(backend, rows + row * vocab_size, vocab_size, &samplers[row], 1);
        expect_same_bits(alone, &together[row], &samplers[row]);
    }

    if (strncmp(backend->name, "cuda", strlen("cuda")) == 0) {
        CudaTuning tuning = CUDA_EVERY_IDEA;

        tuning.splits_vocabulary = false;
        cuda_set_tuning(backend, tuning);
        const Sampled *unsplit = sample_rows(backend, rows, vocab_size, samplers, count);
        for (size_t row = 0; row < count; row++) {
            expect_same_bits(&unsplit[row], &together[row], &samplers[row]);
        }
    }
    device_close(backend);
}
END_TEST

void add_tests(TCase *tests)
{
    skip_without_device();
    tcase_add_test(tests, adjustments_move_the_choice_and_leave_logprobs_alone);
    tcase_add_test(tests, alternatives_are_the_likeliest_in_order);
    tcase_add_test(tests, a_given_token_is_scored_and_ranked_before_masks_and_temperature);
    tcase_add_test(tests, a_row_has_the_same_bits_in_any_batch_and_any_number_of_blocks);
    tcase_add_test(tests, a_vocabulary_of_real_size);
    tcase_add_test(tests, cutoffs_are_exact_in_flat_and_steep_distributions);
    tcase_add_test(tests, draws_follow_the_filtered_distribution);
    tcase_add_test(tests, greedy_takes_the_first_of_a_tie_and_extremes_are_sound);
    tcase_add_test(tests, logits_that_are_all_equal_all_stay_in);
    tcase_add_test(tests, logits_that_are_not_finite_are_reported);
    tcase_add_test(tests, masks_and_adjustments_reach_both_sides_of_a_border);
    tcase_add_test(tests, tokens_that_tie_across_slices_stay_together);
}
