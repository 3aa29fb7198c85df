#include "kernels/cuda/test_passes.h"

#include <stdlib.h>

enum {
    RANK = 16
};

/* The adapter has runs of `run` rows, with as many base rows between them. */
static Batch batch_of(const TestPasses *passes, Adaptation adaptation, size_t count, size_t run,
                      Segment *segments)
{
    Batch batch = {count, segments};

    for (size_t first = 0; first < count && adaptation != ADAPTATION_NONE; first += 2 * run) {
        segments[batch.segment_count++] =
            (Segment){passes->sites.data, (uint32_t)first, (uint32_t)smaller(run, count - first),
                      adaptation == ADAPTATION_EXTRAS, passes->head_kind};
    }
    return batch;
}

/*
 * A long row saves the state two tokens before the prompt's end. Those two then come as decode rows
 * do: the first waits, and the second confirms it and overwrites the state.
 */
static StateRow state_row_of(const TestPasses *passes, uint32_t first, uint32_t count)
{
    StateRow row = {0, count, NO_STATE, .inputs = (uint32_t)passes->state_pages};

    /* The survey has yet to find out how many pages a state takes. */
    if (passes->state_pages == 0) {
        return row;
    }
    if (count > 1) {
        row.saves[row.save_count++].after = count - 2;
        return row;
    }

    row.stores_inputs = true;
    row.source = first > 0 ? 0 : NO_STATE;
    if (first > 0 && first + 1 == passes->length) {
        row.confirmed = row.saves[row.save_count++].after = 1;
    }
    return row;
}

/*
 * All tokens share the first pages that no state takes, which are dealt among the tables. The
 * caller sets their positions.
 */
static void write_plan(TestPasses *passes, Adaptation adaptation, size_t tokens, size_t outputs,
                       size_t run)
{
    size_t table_count = passes->cuda->limits.table_count;
    size_t pages_each = divide_up(passes->length, PAGE_TOKENS);
    size_t first_page = passes->state_pages + passes->input_pages;

    for (size_t index = 0; index < table_count * tokens; index++) {
        passes->page_tables[index] = (uint32_t)(first_page + index / tokens * pages_each);
    }
    passes->state_row = state_row_of(passes, passes->positions[0], (uint32_t)tokens);
    passes->last_token = (uint32_t)tokens - 1;
    *passes->pass->plan = (Plan){
        .tokens = batch_of(passes, adaptation, tokens, run, passes->token_segments),
        .token_ids = passes->token_ids,
        .positions = passes->positions,
        .page_tables = passes->page_tables,
        .table_count = table_count,
        .pages = passes->counting,
        .page_count = first_page + table_count * pages_each,
        .state_rows = &passes->state_row,
        .state_row_count = passes->cuda->limits.delta_net.layer_count > 0,
        .outputs = batch_of(passes, adaptation, outputs, run, passes->output_segments),
        .output_tokens = outputs == tokens ? passes->counting : &passes->last_token,
        .samplers = passes->greedy,
        .is_decode = outputs == tokens,
    };
}

/* Makes the plan read its last token's hidden state, in place of that token's logits. */
static void read_last_token(TestPasses *passes)
{
    Plan *plan = passes->pass->plan;

    passes->read = (Read){READ_HIDDEN, passes->last_token, .value_count = (uint32_t)passes->width};
    plan->outputs = (Batch){0};
    plan->is_decode = false;
    plan->reads = &passes->read;
    plan->read_count = 1;
}

/* The result stays in the back end's memory. */
static Status run_pass(TestPasses *passes, Adaptation adaptation, size_t first, size_t count)
{
    Backend *backend = &passes->cuda->table;
    Computation computation = passes->pass->computation;
    Sampled sampled;

    for (size_t index = 0; index < count; index++) {
        size_t token = (first + index + 1) * (ADAPTATION_COUNT + adaptation);

        passes->token_ids[index] = (uint32_t)(token % passes->cuda->limits.vocab_size);
        passes->positions[index] = (uint32_t)(first + index);
    }
    write_plan(passes, adaptation, count, 1, count);

    if (passes->pass->lacks_lm_head) {
        read_last_token(passes);
        computation.value_count = passes->width;
    } else {
        computation.logit_count = passes->width;
    }
    cuda_launch(backend, &computation);
    return cuda_collect(backend, &sampled);
}

Status test_passes_run(TestPasses *passes, Adaptation adaptation, size_t count, float *result)
{
    const Backend *backend = &passes->cuda->table;

    if (passes->state_pages > 0 && count == 1 && passes->length > 1) {
        TRY(run_pass(passes, adaptation, passes->length - 2, 1));
    }
    TRY(run_pass(passes, adaptation, passes->length - count, count));
    memcpy(result,
           passes->pass->lacks_lm_head ? backend->returned_values : backend->returned_logits,
           passes->width * sizeof(float));
    return success();
}

/* Makes enough noise for either LoRA factor of any projection. */
static Status make_noise(TestPasses *passes)
{
    Cuda *cuda = passes->cuda;
    DType dtype = cuda->limits.input_dtype;
    size_t widest = larger(cuda->limits.vocab_size, MAX_LINEAR_PARTS * cuda->limits.input_width);
    size_t count = RANK * padded(widest);
    size_t size = count * dtype_size(dtype);

    TRY(cuda_allocate(&cuda->table, size, &passes->noise));
    void *values = malloc(size);
    if (values == NULL) {
        return out_of_memory("the warm-up");
    }

    for (size_t index = 0; index < count; index++) {
        dtype_store(dtype, values, index, ((float)(index * 37 % 101) - 50) / 1000);
    }
    Status status = cuda_upload(&cuda->table, passes->noise.data, values, size);
    free(values);
    return status;
}

/* Any finite numbers will do as factors, so they are the first of the projection's own weights. */
static AdapterSite made_up_site(const Cuda *cuda, const Matrix *weights)
{
    size_t lines_of_b = weights->rows * padded(weights->columns) / padded(weights->rows);
    size_t rank = smaller(RANK, smaller(weights->rows, lines_of_b));
    bool is_coded = is_quantized(weights->format);
    void *numbers = is_coded ? cuda->surveyed->noise.data : weights->data;
    DType dtype = is_coded ? cuda->limits.input_dtype : weights->dtype;

    return (AdapterSite){
        .lora_a = {numbers, dtype, MATRIX_SHRINK, rank, weights->columns},
        .lora_b = {numbers, dtype, MATRIX_EXPAND, weights->rows, rank},
        .scale = 1.0F / RANK,
    };
}

static void survey_linear(Backend *backend, const Linear *linear)
{
    Cuda *cuda = cuda_of(backend);

    for (size_t part = 0; part < linear->part_count; part++) {
        cuda->surveyed->host_sites[linear->first_site + part] =
            made_up_site(cuda, &linear->parts[part]);
    }
    if (cuda_is_for_outputs(cuda, linear->batch)) {
        cuda->surveyed->head_kind = linear->kind;
    }
    cuda_note_products(cuda, linear);
    cuda_linear(backend, linear);
}

/* All experts share the made-up factors. */
static void survey_experts(Backend *backend, const Experts *experts)
{
    Cuda *cuda = cuda_of(backend);

    for (size_t part = 0; part < EXPERT_PARTS; part++) {
        Matrix of_one = experts->parts[part];

        of_one.rows /= experts->mixture.count;
        cuda->surveyed->host_sites[experts->first_site + part] = made_up_site(cuda, &of_one);
    }
    cuda_experts(backend, experts);
}

static void survey_recurrence(Backend *backend, const Recurrence *recurrence)
{
    TestPasses *passes = cuda_of(backend)->surveyed;

    passes->state_pages = state_page_count(&recurrence->net, recurrence->pool->page_size);
    passes->input_pages = input_page_count(&recurrence->net, recurrence->pool->page_size);
    cuda_recurrence(backend, recurrence);
}

static Status survey(TestPasses *passes)
{
    Cuda *cuda = passes->cuda;

    cuda->surveyed = passes;
    cuda->table.linear = survey_linear;
    cuda->table.experts = survey_experts;
    cuda->table.recurrence = survey_recurrence;
    Status status = run_pass(passes, ADAPTATION_NONE, 0, 1);
    cuda->table.linear = cuda_linear;
    cuda->table.experts = cuda_experts;
    cuda->table.recurrence = cuda_recurrence;
    cuda->surveyed = NULL;
    return status;
}

static size_t prompt_length(const TestPasses *passes)
{
    const PassLimits *limits = &passes->cuda->limits;
    size_t pages = smaller(passes->pass->page_count, limits->pages) - passes->state_pages -
                   passes->input_pages;
    size_t room = pages / limits->table_count * PAGE_TOKENS;

    return smaller(smaller(TEST_PROMPT_TOKENS, room), smaller(limits->tokens, limits->context));
}

Status test_passes_create(Cuda *cuda, const WarmUpPass *pass, TestPasses *passes)
{
    const PassLimits *limits = &cuda->limits;
    size_t sites_size = pass->site_count * sizeof(AdapterSite);
    size_t numbers = larger(MAX_BUCKET, limits->pages);

    *passes = (TestPasses){
        .cuda = cuda,
        .pass = pass,
        .length = 1, /* The survey needs no more. */
        .width = pass->lacks_lm_head ? pass->hidden_size : limits->vocab_size,
        .host_sites = calloc(1, sites_size),
        .counting = calloc(numbers, sizeof(uint32_t)),
    };
    if (passes->host_sites == NULL || passes->counting == NULL) {
        return out_of_memory("the warm-up");
    }
    for (uint32_t index = 0; index < numbers; index++) {
        passes->counting[index] = index;
    }

    TRY(limits->quantized_weights > 0 ? make_noise(passes) : success());
    TRY(survey(passes));
    passes->length = prompt_length(passes);
    TRY(cuda_allocate(&cuda->table, sites_size, &passes->sites));
    return cuda_upload(&cuda->table, passes->sites.data, passes->host_sites, sites_size);
}

void test_passes_destroy(TestPasses *passes)
{
    *passes->pass->plan = (Plan){0};
    cuda_release(&passes->cuda->table, &passes->sites);
    cuda_release(&passes->cuda->table, &passes->noise);
    free(passes->host_sites);
    free(passes->counting);
}

static void capture_graph(TestPasses *passes, Adaptation adaptation, size_t rows, size_t run)
{
    write_plan(passes, adaptation, rows, rows, run);
    cuda_capture_ahead(passes->cuda, &passes->pass->computation);
}

void test_passes_capture_graphs(TestPasses *passes)
{
    const PassLimits *limits = &passes->cuda->limits;
    size_t most_rows = smaller(MAX_BUCKET, smaller(limits->outputs, limits->tokens));

    /* Only decode passes have graphs, and a model without an lm_head never decodes. */
    if (passes->pass->lacks_lm_head) {
        return;
    }

    /* Runs of one row make small tiles, and one long run makes large tiles. */
    memset(passes->positions, 0, sizeof passes->positions);
    for (size_t rows = 1; rows <= most_rows; rows++) {
        capture_graph(passes, ADAPTATION_NONE, rows, rows);
        capture_graph(passes, ADAPTATION_LORA, rows, 1);
        capture_graph(passes, ADAPTATION_LORA, rows, rows);
    }
}
