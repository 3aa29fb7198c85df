#include "kernels/cpu/routing.h"

#include <math.h>

/* Keeps the best `most` experts in order. An expert passes only those with a smaller logit. */
static void offer(Route *route, size_t most, const float *logits, uint32_t expert)
{
    size_t place = route->count;

    for (; place > 0 && logits[route->experts[place - 1]] < logits[expert]; place--) {
        if (place < most) {
            route->experts[place] = route->experts[place - 1];
        }
    }
    if (place < most) {
        route->experts[place] = expert;
    }
    route->count += route->count < most;
}

/* Doubles hide the differences between one libm and another. */
static void weigh(Route *route, const Mixture *mixture, const float *logits)
{
    double largest = logits[route->experts[0]];
    size_t terms = mixture->renormalizes ? route->count : mixture->count;
    double total = 0;

    for (size_t term = 0; term < terms; term++) {
        total += exp(logits[mixture->renormalizes ? route->experts[term] : term] - largest);
    }
    for (size_t choice = 0; choice < route->count; choice++) {
        route->weights[choice] = (float)(exp(logits[route->experts[choice]] - largest) / total);
    }
}

void route_choose(Route *route, const Mixture *mixture, const float *logits)
{
    route->count = 0;

    for (uint32_t expert = 0; expert < mixture->count; expert++) {
        if (!isfinite(logits[expert])) {
            route->count = 0;
            return;
        }
        offer(route, mixture->chosen, logits, expert);
    }
    weigh(route, mixture, logits);
}
