#include "tests/gpu/script.h"

#include "tests/harness/random.h"
#include "tests/harness/random_model.h"

enum {
    PLAIN_ADAPTERS = 3, /* The last has extras. */
    KINDS = SCRIPT_ADAPTERS + 1,
    LONG_SEQUENCE = 1,
    MOST_OTHER_TOKENS = 64, /* In each sequence. */
    MOST_OTHERS_IN_STEP = 100,
};

/* A bit for each sequence. Sequence s has adapter s % KINDS - 1, or none. */
#define ALL (((uint64_t)1 << SCRIPT_SEQUENCES) - 1)
#define BASE_ONLY 0x42108421U

static const struct {
    uint64_t decoding;
    uint64_t prefilling;
    size_t
        draft; /* If it is set, each prefilling row has this many tokens, which all give output. */
    size_t first_with_values; /* If it is set, the sequences from this one on ask for values. */
} steps[SCRIPT_STEPS] = {
    {0, 0x1F},
    {0x0B, ALL & ~(uint64_t)0x0B},

    /* The first of each pair is captured. The second replays it, with other rows. */
    {0x07},
    {0x1C8},
    {0x13},
    {0x25C},
    {BASE_ONLY & 0xFFF},
    {BASE_ONLY & ~0xFFFU},
    {0x02},
    {0x08},
    {ALL},
    {ALL - 1},

    {0, BASE_ONLY & 0xFF},

    /* A draft with the counts of a captured decode pass; and some that fill tiles of outputs. */
    {0, 0x02, .draft = 4},
    {0x20, 0x1D, .draft = 7},

    /* Every kind of value with every adapter, beside decoding rows. */
    {0x1F, 0xFFFE0, .draft = 2, .first_with_values = 5},
};

static void choose_sampling(StepRow *row)
{
    static const char mask[] = {0x51, 0x00, 0x73, 0x7F};

    row->sampling = (Sampling){.has_seed = true, .seed = random_below(1000)};
    switch (random_below(3)) {
    case 0:
        row->sampling.temperature = 0.8F;
        row->sampling.top_k = 20;
        row->sampling.top_p = 0.9F;
        break;
    case 1:
        row->sampling.temperature = 1.5F;
        row->sampling.min_p = 0.1F;
        row->allowed_tokens = (Text){mask, sizeof mask};
        break;
    default:
        break;
    }
}

static StepRow make_row(const Script *script, size_t sequence, size_t position, size_t count)
{
    size_t kind = sequence % KINDS;
    uint32_t *tokens = test_allocate(count, sizeof *tokens);
    StepRow row = {
        .sequence_id = sequence,
        .adapter_handle = kind > 0 ? adapter_handle(&script->adapters[kind - 1].digest) : 0,
        .position = position,
        .tokens = tokens,
        .token_count = count,
    };

    for (size_t index = 0; index < count; index++) {
        tokens[index] = (uint32_t)random_below(script->model.config.vocab_size);
    }
    choose_sampling(&row);
    return row;
}

static void ask_for_values(StepRow *row, const ModelConfig *config)
{
    static const OutputKind kinds[] = {OUTPUT_HIDDEN, OUTPUT_SCORES, OUTPUT_YES_NO};

    row->readout =
        (Readout){kinds[row->sequence_id % COUNT_OF(kinds)], .yes_token = 7, .no_token = 80};
    row->values =
        test_allocate(row->output_count * readout_max_width(&row->readout, config), sizeof(float));
}

static size_t prompt_size(size_t step, size_t sequence, size_t longest)
{
    if (steps[step].draft > 0) {
        return steps[step].draft;
    }
    if (step > 0) {
        return 1 + random_below(3);
    }
    return sequence == LONG_SEQUENCE ? longest : 7 + 6 * sequence;
}

/* Returns the KV tokens that each sequence's states take, in pages of one layer in 16 bits. */
static size_t state_tokens(const ModelConfig *config)
{
    const DeltaNet *net = &config->delta_net;
    size_t filled = 2 * config->kv_heads * config->head_size * PAGE_TOKENS * sizeof(uint16_t);
    size_t page_size = larger(filled, state_piece_size(net));

    if (net->layer_count == 0) {
        return 0;
    }
    return (3 * state_page_count(net, page_size) + input_page_count(net, page_size)) * PAGE_TOKENS;
}

Script script_make(const ModelConfig *config, DType dtype, size_t longest)
{
    static const size_t ranks[PLAIN_ADAPTERS] = {16, 3, 40};
    Script script = {random_model(config, dtype)};
    size_t lengths[SCRIPT_SEQUENCES] = {0};

    script.kv_tokens = longest + SCRIPT_SEQUENCES * (MOST_OTHER_TOKENS + state_tokens(config));
    script.step_tokens = longest + MOST_OTHERS_IN_STEP;
    for (size_t index = 0; index < SCRIPT_ADAPTERS; index++) {
        script.adapters[index] =
            index < PLAIN_ADAPTERS ? random_lora(config, ranks[index]) : random_adapter(config);
    }
    add_score_head(&script.adapters[PLAIN_ADAPTERS], &script.model, 11);

    for (size_t step = 0; step < SCRIPT_STEPS; step++) {
        script.rows[step] = test_allocate(SCRIPT_SEQUENCES, sizeof(StepRow));

        for (size_t sequence = 0; sequence < SCRIPT_SEQUENCES; sequence++) {
            size_t count = steps[step].prefilling >> sequence & 1
                               ? prompt_size(step, sequence, longest)
                               : steps[step].decoding >> sequence & 1;
            if (count > 0) {
                StepRow *row = &script.rows[step][script.row_counts[step]++];

                *row = make_row(&script, sequence, lengths[sequence], count);
                row->output_count = steps[step].draft > 0 ? count : 1;
                lengths[sequence] += count;
                if (steps[step].first_with_values > 0 &&
                    sequence >= steps[step].first_with_values) {
                    ask_for_values(row, config);
                }
            }
        }
    }
    return script;
}

Status script_open(const Script *script, const char *device, const char *kv_dtype, Engine **engine)
{
    EngineOptions options = {kv_dtype, script->kv_tokens, .step_rows = 48,
                             .step_tokens = script->step_tokens};

    TRY(rig_open(device, 0, &script->model, &options, engine));
    for (size_t index = 0; index < SCRIPT_ADAPTERS; index++) {
        TRY(rig_load_adapter(*engine, &script->adapters[index]));
    }
    return success();
}

/* The rows that ask for values come last, so the outputs that are tokens come first. */
static void gather_values(const Step *request, Answers *answers)
{
    const StepRow *end = request->rows + request->row_count;

    answers->value_count = 0;
    for (const StepRow *row = request->rows; row < end; row++) {
        answers->value_count += row->value_count;
        answers->count -= row->values != NULL ? row->output_count : 0;
    }

    float *next = answers->values = test_allocate(answers->value_count + 1, sizeof(float));
    for (const StepRow *row = request->rows; row < end; row++) {
        for (size_t index = 0; row->values != NULL && index < row->value_count; index++) {
            *next++ = row->values[index];
        }
    }
}

Status script_run_step(const Script *script, size_t step, Engine *engine, Answers *answers)
{
    Step request = {"", .rows = script->rows[step], .row_count = script->row_counts[step]};

    TRY(step_count_outputs(engine, &request, &answers->count));
    request.logits = answers->logits =
        test_allocate(answers->count * script->model.config.vocab_size, sizeof(float));
    request.outputs = answers->outputs = test_allocate(answers->count, sizeof(Sampled));
    answers->scores = test_allocate(answers->count, sizeof(bool));
    TRY(step_run(engine, &request));
    gather_values(&request, answers);

    for (const StepRow *row = request.rows; row < request.rows + request.row_count; row++) {
        TRY(row->status);
        for (size_t index = 0; index + 1 < row->output_count; index++) {
            answers->scores[row->first_output + index] = true;
        }
    }
    return success();
}
