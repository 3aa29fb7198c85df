/* The gated delta net, against plain loops in double precision, and against its own bits. */
#include <math.h>

#include "tests/harness/device.h"

enum {
    LAYERS = 2,
    SLOTS = 7, /* Each has the pages for a state, or for waiting inputs. */
    MOST_TOKENS = 600,
};

typedef struct {
    DeltaNet net;
    size_t page_size;
    size_t tokens;
} Case;

/* No page size is a whole number of strips. */
static const Case shapes[] = {
    {{LAYERS, 1, 2, 16, 32, 4}, 2064, 40},
    {{LAYERS, 2, 2, 48, 16, 2}, 3088, 20},
    {{LAYERS, 1, 1, 16, 16, 1}, 1040, 20},
    {{LAYERS, 1, 1, 128, 128, 4}, 20000, 18},
};

typedef struct {
    const float *conv;
    float a_log[MAX_DELTA_HEADS];
    const float *dt_bias;
    const float *norm;
} Weights;

typedef struct {
    Backend *backend;
    DeltaNet net;
    size_t tokens;
    size_t width;  /* The floats of a token's output. */
    size_t stride; /* Those of its inputs: its channels, z, b and a, and one more. */
    KvPool pool;
    size_t slot_pages;
    const uint32_t *pages;
    Weights weights[LAYERS];
    Recurrence layers[LAYERS];
} Net;

/* The inputs of a sequence's tokens, and their outputs when they are all in one row. */
typedef struct {
    float *inputs[LAYERS];
    const float *outputs[LAYERS];
} Sequence;

/* Here the states and the inputs are slots, and `first_token` is a position in the text. */
typedef struct {
    const Sequence *text;
    StateRow states;
} Row;

/* In a trained model, some heads forget all at every token, and others almost nothing. */
static void make_layer(Net *net, size_t layer)
{
    const DeltaNet *shape = &net->net;
    Backend *backend = net->backend;
    Weights *weights = &net->weights[layer];
    size_t conv_count = shape->conv_width * conv_channels(shape);

    weights->conv = random_floats(conv_count, 0.6F);
    weights->dt_bias = random_floats(shape->value_heads, 4);
    weights->norm = random_floats(shape->value_size, 2);
    for (size_t head = 0; head < shape->value_heads; head++) {
        weights->a_log[head] = ((head + layer) % 2 == 0 ? -6.0F : 2.0F) + random_signed();
    }

    net->layers[layer] = (Recurrence){
        .pool = &net->pool,
        .net = *shape,
        .layer = layer,
        .conv = device_upload(backend, weights->conv, conv_count),
        .a_log = device_upload(backend, weights->a_log, shape->value_heads),
        .dt_bias = device_upload(backend, weights->dt_bias, shape->value_heads),
        .norm.base = device_upload(backend, weights->norm, shape->value_size),
        .epsilon = 1e-5F,
    };
}

/* The pages are in no order, and full of NaN. */
static Net *net_open(Case shape)
{
    Net *net = test_allocate(1, sizeof *net);
    PassLimits limits = device_limits();
    size_t width = shape.net.value_heads * shape.net.value_size;
    size_t slot_pages = larger(state_page_count(&shape.net, shape.page_size),
                               input_page_count(&shape.net, shape.page_size));

    limits.delta_net = shape.net;
    limits.pages = SLOTS * slot_pages;
    *net = (Net){
        .backend = device_open_with(limits),
        .net = shape.net,
        .tokens = shape.tokens,
        .width = width,
        .stride = conv_channels(&shape.net) + width + 2 * shape.net.value_heads + 1,
        .pool = {.page_size = shape.page_size, .page_count = limits.pages},
        .slot_pages = slot_pages,
        .pages = random_order(limits.pages),
    };
    net->pool.memory = device_allocate(net->backend, limits.pages * shape.page_size);
    for (size_t layer = 0; layer < LAYERS; layer++) {
        make_layer(net, layer);
    }
    return net;
}

static Plan plan_of(const Net *net, const Row *rows, size_t count)
{
    StateRow *listed = test_allocate(count, sizeof *listed);
    uint32_t size = (uint32_t)net->slot_pages;
    Plan plan = {.pages = net->pages,
                 .page_count = net->pool.page_count,
                 .state_rows = listed,
                 .state_row_count = count};

    for (size_t index = 0; index < count; index++) {
        StateRow *row = &listed[index];

        *row = rows[index].states;
        row->first_token = (uint32_t)plan.tokens.count;
        row->source = row->source != NO_STATE ? row->source * size : NO_STATE;
        row->inputs *= size;
        for (size_t save = 0; save < row->save_count; save++) {
            row->saves[save].state *= size;
        }
        plan.tokens.count += row->token_count;
    }
    return plan;
}

static const float *run_layer(const Net *net, size_t layer, const Row *rows, size_t count,
                              Plan plan)
{
    size_t stride = net->stride;
    float *inputs = test_allocate(plan.tokens.count * stride, sizeof(float));
    Recurrence recurrence = net->layers[layer];

    for (size_t index = 0; index < count; index++) {
        memcpy(inputs + plan.state_rows[index].first_token * stride,
               rows[index].text->inputs[layer] + rows[index].states.first_token * stride,
               rows[index].states.token_count * stride * sizeof(float));
    }
    recurrence.channels =
        (Columns){device_upload(net->backend, inputs, plan.tokens.count * stride), stride};
    recurrence.z = (Columns){recurrence.channels.first + conv_channels(&net->net), stride};
    recurrence.b = (Columns){recurrence.z.first + net->width, stride};
    recurrence.a = (Columns){recurrence.b.first + net->net.value_heads, stride};
    recurrence.output = device_blank(net->backend, plan.tokens.count * net->width);

    device_run(net->backend, plan, (Operation){.recurrence = &recurrence}, NULL);
    return device_download(net->backend, recurrence.output, plan.tokens.count * net->width);
}

/* Runs a pass, in which every row of a text with `outputs` must give exactly those. */
static void check_pass(const Net *net, const Row *rows, size_t count)
{
    Plan plan = plan_of(net, rows, count);

    for (size_t layer = 0; layer < LAYERS; layer++) {
        const float *actual = run_layer(net, layer, rows, count, plan);

        for (const Row *row = rows; row < rows + count; row++) {
            const float *expected = row->text->outputs[layer];
            size_t size = row->states.token_count * net->width;

            for (size_t index = 0; expected != NULL && index < size; index++) {
                expect_close(actual[index], expected[row->states.first_token * net->width + index],
                             0);
            }
            actual += size;
        }
    }
}

#define CHECK_PASS(net, ...) check_pass(net, (Row[]){__VA_ARGS__}, COUNT_OF(((Row[]){__VA_ARGS__})))

static Sequence random_text(const Net *net)
{
    Sequence text = {0};

    for (size_t layer = 0; layer < LAYERS; layer++) {
        text.inputs[layer] = random_floats(net->tokens * net->stride, 6);
    }
    return text;
}

static Sequence known_text(const Net *net)
{
    Sequence text = random_text(net);
    Row whole = {&text, {.token_count = (uint32_t)net->tokens, .source = NO_STATE}};

    for (size_t layer = 0; layer < LAYERS; layer++) {
        text.outputs[layer] = run_layer(net, layer, &whole, 1, plan_of(net, &whole, 1));
    }
    return text;
}

/* Writes `size` channels from `first` on, and returns their length. */
static double convolve(const Net *net, const Weights *weights, const float *inputs, size_t token,
                       size_t first, size_t size, double *output)
{
    size_t taps = net->net.conv_width;
    double squares = 0;

    for (size_t channel = first; channel < first + size; channel++) {
        double sum = 0;

        for (size_t age = 0; age < taps && age <= token; age++) {
            sum += (double)weights->conv[(taps - 1 - age) * conv_channels(&net->net) + channel] *
                   inputs[(token - age) * net->stride + channel];
        }
        output[channel - first] = activate(ACTIVATION_SILU, sum);
        squares += pow(output[channel - first], 2);
    }
    return sqrt(squares + 1e-6);
}

/* Takes one token into a head's `state`, which is [value, key], and writes S^T q. */
static void reference_step(const Net *net, const Weights *weights, const float *inputs,
                           size_t token, size_t head, double *state, double *output)
{
    const DeltaNet *shape = &net->net;
    size_t size = shape->key_size;
    size_t keys = shape->key_heads * size;
    size_t first = head / (shape->value_heads / shape->key_heads) * size;
    const float *b = inputs + token * net->stride + conv_channels(shape) + net->width + head;
    double a = (double)b[shape->value_heads] + weights->dt_bias[head];
    double decay = exp(-exp((double)weights->a_log[head]) * log1p(exp(a)));
    double query[MAX_DELTA_SIZE] = {0};
    double key[MAX_DELTA_SIZE] = {0};
    double value[MAX_DELTA_SIZE] = {0};
    double query_length = convolve(net, weights, inputs, token, first, size, query);
    double key_length = convolve(net, weights, inputs, token, keys + first, size, key);

    convolve(net, weights, inputs, token, 2 * keys + head * shape->value_size, shape->value_size,
             value);
    for (size_t column = 0; column < shape->value_size; column++, state += size) {
        double error = value[column];

        for (size_t row = 0; row < size; row++) {
            state[row] *= decay;
            error -= state[row] * key[row] / key_length;
        }
        output[column] = 0;
        for (size_t row = 0; row < size; row++) {
            state[row] += key[row] / key_length * error / (1 + exp(-(double)*b));
            output[column] += state[row] * query[row] / query_length / sqrt((double)size);
        }
    }
}

static void check_head(const Net *net, const Sequence *text, size_t layer, size_t head)
{
    const Weights *weights = &net->weights[layer];
    size_t size = net->net.value_size;
    double *state = test_allocate(net->net.key_size * size, sizeof(double));

    for (size_t token = 0; token < net->tokens; token++) {
        const float *z =
            text->inputs[layer] + token * net->stride + conv_channels(&net->net) + head * size;
        double sums[MAX_DELTA_SIZE];
        double squares = 0;

        reference_step(net, weights, text->inputs[layer], token, head, state, sums);
        for (size_t column = 0; column < size; column++) {
            squares += pow(sums[column], 2);
        }

        double scale = 1 / sqrt(squares / (double)size + net->layers[layer].epsilon);
        for (size_t column = 0; column < size; column++) {
            double gain = weights->norm[column] * activate(ACTIVATION_SILU, z[column]);

            expect_close(text->outputs[layer][token * net->width + head * size + column],
                         sums[column] * scale * gain, 3e-5 * fabs(gain));
        }
    }
}

static void check_against_reference(Case shape)
{
    const Net *net = net_open(shape);
    Sequence text = known_text(net);

    for (size_t layer = 0; layer < LAYERS; layer++) {
        for (size_t head = 0; head < shape.net.value_heads; head++) {
            check_head(net, &text, layer, head);
        }
    }
    device_close(net->backend);
}

START_TEST(outputs_match_the_reference)
{
    check_against_reference(shapes[_i]);
}
END_TEST

START_TEST(errors_do_not_grow_over_a_long_text)
{
    check_against_reference((Case){{LAYERS, 2, 6, 128, 128, 4}, 196672, MOST_TOKENS});
}
END_TEST

START_TEST(chunks_and_saves_keep_the_bits)
{
    const Net *net = net_open(shapes[_i]);
    Sequence text = known_text(net);
    uint32_t rest = (uint32_t)net->tokens - 17;

    /* The saves are in no order, and one is of the zeros at the start. */
    CHECK_PASS(net,
               {&text, {0, 17, NO_STATE, .save_count = 4, {{17, 0}, {1, 1}, {16, 2}, {0, 3}}}});
    CHECK_PASS(net, {&text, {17, rest, 0}}, {&text, {16, 2, 2}}, {&text, {16, 1, 2}},
               {&text, {0, 2, 3}});

    /* The save that overwrites the source is listed before others that need its history. */
    CHECK_PASS(net, {&text, {1, 2, 1, .save_count = 4, {{2, 1}, {0, 0}, {1, 2}, {2, 3}}}});
    CHECK_PASS(net, {&text, {3, 2, 1}}, {&text, {1, 2, 0}}, {&text, {2, 2, 2}}, {&text, {3, 1, 3}});
    device_close(net->backend);
}
END_TEST

START_TEST(confirmed_inputs_keep_the_bits)
{
    const Net *net = net_open(shapes[_i]);
    Sequence text = known_text(net);
    uint32_t rest = (uint32_t)net->tokens - 17;

    /* Of five tokens, two are confirmed. That row is retried, and then all of it is confirmed. */
    CHECK_PASS(net, {&text, {0, 5, NO_STATE, 0, 6, true}});
    CHECK_PASS(net, {&text, {2, 3, NO_STATE, 2, 6, true, 1, {{2, 0}}}});
    CHECK_PASS(net, {&text, {2, 1, 0, 0, 6, true}});
    CHECK_PASS(net, {&text, {3, 14, 0, 1, 6, true, 2, {{1, 0}, {3, 1}}}});

    /* A long row confirms them all, and leaves them for its own retry. */
    CHECK_PASS(net, {&text, {17, rest, 0, 14, 6, false, 1, {{13, 2}}}}, {&text, {5, 1, 1}});
    CHECK_PASS(net, {&text, {4, 1, 0, 1, 6}}, {&text, {16, 1, 2}});

    /* As many tokens wait as may. */
    CHECK_PASS(net, {&text, {0, MAX_DECODE_TOKENS, NO_STATE, 0, 5, true}});
    CHECK_PASS(net, {&text, {16, 2, NO_STATE, MAX_DECODE_TOKENS, 5, true, 1, {{16, 3}}}});
    CHECK_PASS(net, {&text, {17, 1, 3, 1, 5}});
    device_close(net->backend);
}
END_TEST

START_TEST(a_row_of_nan_disturbs_no_other)
{
    const Net *net = net_open(shapes[0]);
    Sequence text = known_text(net);
    Sequence broken = random_text(net);

    for (size_t layer = 0; layer < LAYERS; layer++) {
        memset(broken.inputs[layer], 0xFF, net->tokens * net->stride * sizeof(float));
    }
    CHECK_PASS(net, {&broken, {0, 18, NO_STATE, .save_count = 1, {{18, 0}}}},
               {&text, {0, 3, NO_STATE, 0, 5, true}}, {&broken, {0, 2, NO_STATE, 0, 6, true}});
    CHECK_PASS(net, {&broken, {2, 1, 0, 2, 6, true, 1, {{2, 0}}}},
               {&text, {3, 2, NO_STATE, 3, 5, true, 1, {{3, 1}}}});

    /* The broken row's pages serve another. */
    CHECK_PASS(net, {&text, {3, 2, 1, 0, 6, true, 1, {{0, 0}}}});
    CHECK_PASS(net, {&text, {5, 1, 0, 2, 6}});
    device_close(net->backend);
}
END_TEST

START_TEST(an_adapter_may_replace_the_norm)
{
    const Net *net = net_open(shapes[0]);
    Sequence text = known_text(net);
    size_t size = net->net.value_size;
    float *doubled = test_allocate(size, sizeof(float));

    for (size_t column = 0; column < size; column++) {
        doubled[column] = 2 * net->weights[0].norm[column];
    }
    AdapterSite site = {.vector = device_upload(net->backend, doubled, size)};
    Segment segment = {device_copy(net->backend, &site, sizeof site), 2, 3, .has_extras = true};
    Row rows[] = {{&text, {0, 2, NO_STATE}}, {&text, {0, 3, NO_STATE}}};
    Plan plan = plan_of(net, rows, COUNT_OF(rows));

    plan.tokens = (Batch){plan.tokens.count, &segment, 1};
    const float *actual = run_layer(net, 0, rows, COUNT_OF(rows), plan);
    for (size_t index = 0, split = 2 * net->width; index < 5 * net->width; index++) {
        expect_close(actual[index],
                     index < split ? text.outputs[0][index] : 2 * text.outputs[0][index - split],
                     0);
    }
    device_close(net->backend);
}
END_TEST

void add_tests(TCase *tests)
{
    skip_without_device();
    tcase_add_loop_test(tests, outputs_match_the_reference, 0, COUNT_OF(shapes));
    tcase_add_loop_test(tests, chunks_and_saves_keep_the_bits, 0, COUNT_OF(shapes));
    tcase_add_loop_test(tests, confirmed_inputs_keep_the_bits, 0, COUNT_OF(shapes));
    tcase_add_test(tests, a_row_of_nan_disturbs_no_other);
    tcase_add_test(tests, an_adapter_may_replace_the_norm);
    if (!device_is_cuda()) {
        tcase_add_test(tests, errors_do_not_grow_over_a_long_text); /* It is slow to emulate. */
    }
}
