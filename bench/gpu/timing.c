#include "bench/gpu/timing.h"

#include <stdlib.h>

#include "common/system.h"
#include "tests/harness/random.h"

static int compare_values(const void *first, const void *second)
{
    double difference = *(const double *)first - *(const double *)second;

    return (difference > 0) - (difference < 0);
}

double median_of(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare_values);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

Status time_in_turns(const Contender *contenders, size_t count, Rounds rounds, double *medians)
{
    size_t total = rounds.uncounted + rounds.counted;
    double *times = test_allocate(count * total, sizeof *times);

    for (size_t round = 0; round < total; round++) {
        for (size_t index = 0; index < count; index++) {
            double start = system_seconds();

            TRY(contenders[index].run(contenders[index].context));
            times[index * total + round] = system_seconds() - start;
        }
    }

    for (size_t index = 0; index < count; index++) {
        medians[index] = median_of(times + index * total + rounds.uncounted, rounds.counted);
    }
    return success();
}
