/*
 * The gated delta net for one value head of one row. The columns of its matrix are independent, so
 * each strip takes a chunk of steps on its own, with one sweep over its rows for each step.
 */
#include "kernels/cpu/recurrence.h"
#include "kernels/cpu/simd/simd.h"
#include "kernels/cpu/simd/vector.h"

_Static_assert((int)STRIP_COLUMNS == (int)LANES, "a row of a strip is one Vector");

/* A sum over a strip's rows is split into this many, so that additions overlap. */
enum {
    CHAINS = 2
};

typedef struct {
    uint32_t first;
    uint32_t count;
    bool is_last;
} Chunk;

static const float empty_strip[MAX_DELTA_SIZE * LANES];

static uint32_t part_size(const LayerStates *layer, HeadPart part)
{
    return part == HEAD_VALUE ? layer->value_size : layer->key_size;
}

static uint32_t step_count(const StateRow *row)
{
    return row->confirmed + row->token_count;
}

/*
 * Each token's inputs lie in another page of memory, where the processor would not look ahead. So
 * this fetches those of the next chunk, or after the last chunk those of the next head's first.
 */
INLINE void prefetch_inputs(const HeadRecurrence *head, Chunk chunk, HeadPart part)
{
    const LayerStates *layer = head->layer;
    uint32_t next_head = head->index + chunk.is_last;
    uint32_t first = chunk.is_last ? 0 : chunk.first + chunk.count;
    size_t end = smaller(first + CHUNK_STEPS, step_count(head->row)) + layer->history_length;
    uint32_t channel = head_channel(layer, next_head, part);

    for (uint32_t place = first; next_head < layer->value_heads && place < end; place++) {
        const float *input = conv_input(layer, head->row, place, channel);

        for (size_t column = 0; input != NULL && column < part_size(layer, part); column += LANES) {
            prefetch_later(input + column);
        }
    }
}

static void gather_inputs(const HeadRecurrence *head, Chunk chunk, uint32_t channel, uint32_t size)
{
    const LayerStates *layer = head->layer;

    for (uint32_t index = 0; index < layer->history_length + chunk.count; index++) {
        for (uint32_t column = 0; column < size; column += LANES) {
            const float *input =
                conv_input(layer, head->row, chunk.first + index, channel + column);

            vector_store(&head->scratch->inputs[index][column],
                         input != NULL ? vector_load(input) : vector_broadcast(0));
        }
    }
}

static void convolve(const HeadRecurrence *head, Chunk chunk, HeadPart part)
{
    const LayerStates *layer = head->layer;
    uint32_t size = part_size(layer, part);
    uint32_t channel = head_channel(layer, head->index, part);
    const float *weights = head->operands->conv + channel;

    gather_inputs(head, chunk, channel, size);
    prefetch_inputs(head, chunk, part);
    for (size_t step = 0; step < chunk.count; step++) {
        for (size_t column = 0; column < size; column += LANES) {
            Vector sum = vector_broadcast(0);

            for (size_t tap = 0; tap <= layer->history_length; tap++) {
                sum = vector_multiply_add(
                    vector_load(weights + tap * layer->channel_count + column),
                    vector_load(&head->scratch->inputs[step + tap][column]), sum);
            }
            vector_store(&head->scratch->parts[part][step][column], times_sigmoid(sum, sum));
        }
    }
}

INLINE float sum_of_squares(const float *values, size_t size)
{
    Vector squares = vector_broadcast(0);

    for (size_t column = 0; column < size; column += LANES) {
        Vector value = vector_load(values + column);
        squares = vector_multiply_add(value, value, squares);
    }
    return vector_sum(squares);
}

static void set_length(float *values, size_t size, float length)
{
    Vector scale = vector_broadcast(length / sqrtf(sum_of_squares(values, size) + UNIT_EPSILON));

    for (size_t column = 0; column < size; column += LANES) {
        vector_store(values + column, vector_multiply(vector_load(values + column), scale));
    }
}

static void prepare_steps(const HeadRecurrence *head, Chunk chunk)
{
    const LayerStates *layer = head->layer;
    HeadScratch *scratch = head->scratch;
    uint32_t index_of_b = layer->channel_count + head->index;

    /* Doubles hide the libm's quirks. */
    double speed = exp((double)head->operands->a_log[head->index]);

    for (HeadPart part = HEAD_QUERY; part < HEAD_PARTS; part++) {
        convolve(head, chunk, part);
    }
    for (uint32_t index = 0; index < chunk.count; index++) {
        uint32_t step = chunk.first + index;
        double b = *step_input(layer, head->row, step, index_of_b);
        double a = *step_input(layer, head->row, step, index_of_b + layer->value_heads) +
                   head->operands->dt_bias[head->index];

        scratch->rates[index] = (float)(1 / (1 + exp(-b)));
        scratch->decays[index] = (float)exp(-speed * (a > SOFTPLUS_LIMIT ? a : log1p(exp(a))));
        set_length(scratch->parts[HEAD_QUERY][index], layer->key_size,
                   1 / sqrtf((float)layer->key_size));
        set_length(scratch->parts[HEAD_KEY][index], layer->key_size, 1);
    }
}

/* Returns S^T key, with the same bits as `take_step` gives it. */
INLINE Vector recall(const float *strip, const float *key, size_t size)
{
    Vector sums[CHAINS] = {0};

    for (size_t first = 0; first < size; first += CHAINS) {
        UNROLL
        for (size_t chain = 0; chain < CHAINS; chain++) {
            size_t row = first + chain;

            sums[chain] = vector_multiply_add(vector_load(strip + row * LANES),
                                              vector_broadcast(key[row]), sums[chain]);
        }
    }
    return vector_add(sums[0], sums[1]);
}

typedef struct {
    const float *before;
    float *after;
    const float *query;
    const float *key;
    const float *next_key;
    const float *ahead; /* Half a strip from here on is prefetched, unless it is NULL. */
    float *output;
} Step;

/* Makes S = S * decay + key change^T, and writes S^T query. Returns S^T next_key. */
INLINE Vector take_step(Step step, size_t size, Vector decay, Vector change)
{
    Vector outputs[CHAINS] = {0};
    Vector recalled[CHAINS] = {0};

    for (size_t first = 0; first < size; first += CHAINS) {
        if (step.ahead != NULL) {
            prefetch_soon(step.ahead + first / 2 * LANES);
        }

        UNROLL
        for (size_t chain = 0; chain < CHAINS; chain++) {
            size_t row = first + chain;
            Vector kept = vector_multiply(vector_load(step.before + row * LANES), decay);
            Vector state = vector_multiply_add(vector_broadcast(step.key[row]), change, kept);

            outputs[chain] =
                vector_multiply_add(state, vector_broadcast(step.query[row]), outputs[chain]);
            recalled[chain] =
                vector_multiply_add(state, vector_broadcast(step.next_key[row]), recalled[chain]);
            vector_store(step.after + row * LANES, state);
        }
    }
    vector_store(step.output, vector_add(outputs[0], outputs[1]));
    return vector_add(recalled[0], recalled[1]);
}

static void save_strip(const HeadRecurrence *head, uint32_t column, uint32_t steps,
                       const float *strip)
{
    const LayerStates *layer = head->layer;
    const StateRow *row = head->row;

    for (const StateSave *save = row->saves; save < row->saves + row->save_count; save++) {
        if (save->after == steps) {
            memmove(state_strip(layer, save->state, head->index * layer->value_size + column),
                    strip, (size_t)layer->key_size * LANES * sizeof(float));
        }
    }
}

/* `column` may be the head's width, which gives the first strip of the next head. */
static const float *source_strip(const HeadRecurrence *head, uint32_t column)
{
    const LayerStates *layer = head->layer;
    uint32_t among_all = head->index * layer->value_size + column;

    return head->row->source != NO_STATE && among_all < layer->value_heads * layer->value_size
               ? state_strip(layer, head->row->source, among_all)
               : empty_strip;
}

static void run_strip(const HeadRecurrence *head, Chunk chunk, uint32_t column)
{
    HeadScratch *scratch = head->scratch;
    size_t size = head->layer->key_size;
    bool is_first = chunk.first == 0;

    /* The strips of a short row take turns in one buffer, which then stays in the L1 cache. */
    float *buffer = scratch->strips[is_first && chunk.is_last ? 0 : column / LANES];
    const float *strip = is_first ? source_strip(head, column) : buffer;
    const float *next_strip = is_first ? source_strip(head, column + LANES) : NULL;
    Vector recalled = recall(strip, scratch->parts[HEAD_KEY][0], size);

    if (is_first) {
        save_strip(head, column, 0, strip);
    }
    for (uint32_t index = 0; index < chunk.count; index++) {
        Vector decay = vector_broadcast(scratch->decays[index]);
        Vector error = vector_subtract(vector_load(&scratch->parts[HEAD_VALUE][index][column]),
                                       vector_multiply(recalled, decay));
        Step step = {
            .before = index == 0 ? strip : buffer,
            .after = buffer,
            .query = scratch->parts[HEAD_QUERY][index],
            .key = scratch->parts[HEAD_KEY][index],
            .next_key = scratch->parts[HEAD_KEY][smaller(index + 1, chunk.count - 1)],
            .ahead = is_first && index < 2 ? next_strip + index * size / 2 * LANES : NULL,
            .output = &scratch->outputs[index][column],
        };

        recalled = take_step(step, size, decay,
                             vector_multiply(error, vector_broadcast(scratch->rates[index])));
        save_strip(head, column, chunk.first + index + 1, buffer);
    }
}

static void write_output(const HeadRecurrence *head, size_t token, const float *sums)
{
    const Recurrence *operands = head->operands;
    size_t size = head->layer->value_size;
    const float *gates = operands->z.first + token * operands->z.stride + head->index * size;
    float *output = operands->output + (token * head->layer->value_heads + head->index) * size;
    float mean = sum_of_squares(sums, size) / (float)size;
    Vector scale = vector_broadcast(1 / sqrtf(mean + operands->epsilon));

    for (size_t column = 0; column < size; column += LANES) {
        Vector unit = vector_multiply(vector_load(sums + column), scale);
        Vector normed = vector_multiply(unit, vector_load(head->norm + column));
        Vector gate = vector_load(gates + column);

        vector_store(output + column, vector_multiply(normed, times_sigmoid(gate, gate)));
    }
}

void SIMD(recur)(const HeadRecurrence *head)
{
    const StateRow *row = head->row;
    uint32_t steps = step_count(row);

    for (uint32_t first = 0; first < steps; first += CHUNK_STEPS) {
        uint32_t end = (uint32_t)smaller(first + CHUNK_STEPS, steps);
        Chunk chunk = {first, end - first, end == steps};

        prepare_steps(head, chunk);
        for (uint32_t column = 0; column < head->layer->value_size; column += LANES) {
            run_strip(head, chunk, column);
        }
        for (size_t step = larger(first, row->confirmed); step < end; step++) {
            write_output(head, row->first_token + step - row->confirmed,
                         head->scratch->outputs[step - first]);
        }
    }
}
