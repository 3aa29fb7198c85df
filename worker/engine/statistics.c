#include "worker/engine/statistics.h"

static void add_within(Histogram *histogram, const double *bounds, double value)
{
    size_t index = 0;

    while (index < HISTOGRAM_BOUNDS && value > bounds[index]) {
        index++;
    }
    histogram->counts[index]++;
    histogram->count++;
    histogram->sum += value;
}

void histogram_add(Histogram *histogram, double seconds)
{
    add_within(histogram, histogram_bounds, seconds);
}

void statistics_count_first_token(Statistics *statistics, const AnswerUsage *usage)
{
    statistics->prompt_tokens += usage->prompt_tokens;
    statistics->cached_tokens += usage->cached_tokens;
    histogram_add(&statistics->first_token, usage->first_token_seconds);
}

void statistics_count_ending(Statistics *statistics, const AnswerUsage *usage)
{
    double decode_seconds = usage->last_token_seconds - usage->first_token_seconds;
    double gaps = (double)usage->generated_tokens - 1;

    statistics->endings[usage->finish]++;
    if (!is_whole_answer(usage)) {
        return;
    }

    histogram_add(&statistics->whole_answer, usage->last_token_seconds);
    histogram_add(&statistics->queue, usage->queue_seconds);
    histogram_add(&statistics->prefill, usage->first_token_seconds - usage->queue_seconds);
    histogram_add(&statistics->decode, decode_seconds);
    histogram_add(&statistics->mean_next_token, gaps > 0 ? decode_seconds / gaps : 0);
    add_within(&statistics->prompt_length, histogram_token_bounds, (double)usage->prompt_tokens);
    add_within(&statistics->answer_length, histogram_token_bounds, (double)usage->generated_tokens);
}
