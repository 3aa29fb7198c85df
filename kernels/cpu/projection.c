/*
 * The tasks of one Linear: its base projections and every row's LoRA.
 *
 * First the rows are shrunk: multiplied by their adapter's A. Each task then computes one block of
 * the base product, and expands, adding B times the shrunk rows, while the block is still in cache.
 * LoRA is bound by memory, so its B, and the next projection's A, are fetched under the base.
 * A gate and its up are computed by one task, and multiplied while they too are in cache.
 */
#include "kernels/cpu/projection.h"

enum {
    MOST_TASK_ROWS = 16
};

static float *shrunk_row(const Projection *projection, size_t part, size_t row)
{
    return projection->shrunk + (part * projection->linear->batch->count + row) * SHRUNK_STRIDE;
}

/* What one segment does to some rows of a part. */
typedef struct {
    const AdapterSite *site;
    Range rows;
} Update;

/* Steps `cursor`, from zero, through the segments that reach into `rows`. */
static bool next_segment(const Projection *projection, size_t part, Range rows, size_t *cursor,
                         Update *update)
{
    const Batch *batch = projection->linear->batch;

    while (*cursor < batch->segment_count) {
        const Segment *segment = &batch->segments[(*cursor)++];

        update->site = &segment->sites[projection->linear->first_site + part];
        update->rows = overlap(rows, (Range){segment->first, segment->first + segment->count});

        if (update->rows.first < update->rows.end) {
            return true;
        }
    }
    return false;
}

/* Works like next_segment, but skips the segments that have no LoRA factors for `part`. */
static bool next_update(const Projection *projection, size_t part, Range rows, size_t *cursor,
                        Update *update)
{
    while (projection->has_lora && next_segment(projection, part, rows, cursor, update)) {
        if (update->site->lora_a.data != NULL) {
            return true;
        }
    }
    return false;
}

/* Each shrink waits until the next is known, so that it can fetch that one's weights. */
static void shrink(const Projection *projection, Range rows)
{
    const Linear *linear = projection->linear;
    Shrink waiting = {0};
    Update update;

    for (size_t part = 0; part < linear->part_count; part++) {
        for (size_t cursor = 0; next_update(projection, part, rows, &cursor, &update);) {
            if (waiting.lora_a != NULL) {
                waiting.next = update.site->lora_a.data;
                projection->cpu->routines->shrink(&waiting);
            }
            waiting = (Shrink){
                .lora_a = &update.site->lora_a,
                .scale = update.site->scale,
                .row_count = update.rows.end - update.rows.first,
                .input = linear->input + update.rows.first * projection->input_width,
                .output = shrunk_row(projection, part, update.rows.first),
                .output_stride = SHRUNK_STRIDE,
            };
        }
    }
    if (waiting.lora_a != NULL) {
        projection->cpu->routines->shrink(&waiting);
    }
}

void projection_prepare_rows(const Projection *projection, size_t task)
{
    Range rows = {task * projection->task_rows,
                  smaller((task + 1) * projection->task_rows, projection->linear->batch->count)};

    if (projection->prepares_inputs) {
        inputs_prepare(&projection->inputs, projection->cpu->routines, rows);
    }
    shrink(projection, rows);
}

/* Returns the part of a block's product that covers the rows `inner`, with another matrix. */
static Product narrowed(Product block, Range rows, Range inner, const Matrix *matrix)
{
    block.matrix = matrix;
    block.row_count = inner.end - inner.first;
    block.input += (inner.first - rows.first) * block.input_stride;
    block.output += (inner.first - rows.first) * block.output_stride;
    return block;
}

/* Every block fetches a share of the A's that the next Linear starts with, in the order of rows. */
static void add_next_shrinks(const Projection *projection, size_t task, size_t part,
                             Prefetcher *prefetcher)
{
    const Linear *linear = projection->linear;
    size_t count = linear->batch->segment_count * linear->next_count;
    size_t blocks =
        projection->pairs_parts ? 2 * projection->blocks.count : projection->blocks.count;
    size_t block = projection->pairs_parts ? 2 * task + part : task;

    /* This range is in units of which a matrix has `blocks`, and a block has `count`. */
    Range share = {block * count, (block + 1) * count};

    for (size_t index = share.first / blocks; index * blocks < share.end; index++) {
        const Segment *segment = &linear->batch->segments[index / linear->next_count];
        const Matrix *lora_a =
            &segment->sites[linear->next_site + index % linear->next_count].lora_a;
        Range units = overlap(share, (Range){index * blocks, (index + 1) * blocks});
        size_t unit = divide_up(lora_a->rows * shrink_row_size(lora_a), blocks);

        if (lora_a->data != NULL) {
            prefetcher_add(prefetcher, (const char *)lora_a->data + units.first % blocks * unit,
                           (units.end - units.first) * unit);
        }
    }
}

/* Adapters multiply the input as it came, but the base may need it reordered or rounded. */
static Product base_share(const Projection *projection, size_t part, const Product *block,
                          Range rows, Range inner)
{
    Product product = narrowed(*block, rows, inner, block->matrix);

    inputs_point(&projection->inputs, part, inner.first, &product);
    return product;
}

static void multiply(const Projection *projection, size_t task, size_t part, Range rows,
                     const Product *block)
{
    Range base_rows = rows;
    Prefetcher prefetcher;
    Update update;

    for (size_t cursor = 0;
         projection->has_own_weights && next_segment(projection, part, rows, &cursor, &update);) {
        if (update.site->weight.data == NULL) {
            continue;
        }

        Range before = {base_rows.first, update.rows.first};
        Product base = base_share(projection, part, block, rows, before);
        Product own = narrowed(*block, rows, update.rows, &update.site->weight);
        cpu_multiply(projection->cpu, &base);
        cpu_multiply(projection->cpu, &own);
        base_rows.first = update.rows.end;
    }

    prefetcher_clear(&prefetcher);
    for (size_t cursor = 0; next_update(projection, part, rows, &cursor, &update);) {
        size_t size = panel_size(&update.site->lora_b);
        prefetcher_add(&prefetcher,
                       (const char *)update.site->lora_b.data + block->first_panel * size,
                       block->panel_count * size);
    }

    add_next_shrinks(projection, task, part, &prefetcher);

    if (base_rows.first < base_rows.end) {
        Product rest = base_share(projection, part, block, rows, base_rows);
        cpu_multiply_and_fetch(projection->cpu, &rest, &prefetcher);
    }
}

static void expand(const Projection *projection, size_t part, Range rows, const Product *block)
{
    Update update;

    for (size_t cursor = 0; next_update(projection, part, rows, &cursor, &update);) {
        Product product = narrowed(*block, rows, update.rows, &update.site->lora_b);
        product.input = shrunk_row(projection, part, update.rows.first);
        product.input_stride = SHRUNK_STRIDE;
        product.accumulate = true;
        product.next = (Panels){0};
        cpu_multiply(projection->cpu, &product);
    }
}

static void apply_gain_and_bias(const Projection *projection, size_t part, Range rows,
                                const Product *block)
{
    const Linear *linear = projection->linear;
    SiteVector biases = {linear->biases[part], linear->first_site + part};
    size_t first = block->first_panel * LANES;
    size_t width = product_width(block);

    for (size_t row = rows.first; row < rows.end; row++) {
        const AdapterSite *site = batch_site(linear->batch, row, biases.site);
        const float *gain = site != NULL ? site->gain : NULL;
        const float *bias = vector_for_row(biases, linear->batch, row);
        float *output = block->output + (row - rows.first) * block->output_stride;

        for (size_t column = 0; gain != NULL && column < width; column++) {
            output[column] *= gain[first + column];
        }
        for (size_t column = 0; bias != NULL && column < width; column++) {
            output[column] += bias[first + column];
        }
    }
}

/* Fills in all of a block's product but its output. */
static Product product_of(const Projection *projection, const Block *block, size_t thread,
                          Panels next)
{
    return (Product){
        .matrix = block->panels.matrix,
        .first_panel = block->panels.first,
        .panel_count = block->panels.count,
        .row_count = block->rows.end - block->rows.first,
        .input = projection->linear->input + block->rows.first * projection->input_width,
        .input_stride = projection->input_width,
        .scratch = cpu_scratch(projection->cpu, thread),
        .next = next,
    };
}

static void project(const Projection *projection, size_t task, size_t part, Range rows,
                    const Product *block)
{
    multiply(projection, task, part, rows, block);
    expand(projection, part, rows, block);
    if (projection->has_gain_or_bias) {
        apply_gain_and_bias(projection, part, rows, block);
    }
}

static void block_task(const Projection *projection, size_t task, size_t thread, Panels next)
{
    Block block = block_at(&projection->blocks, task);
    Product product = product_of(projection, &block, thread, next);

    product.output_stride = projection->blocks.output_width;
    product.output = projection->linear->output + block.rows.first * product.output_stride +
                     block.part_offset + block.panels.first * LANES;
    project(projection, task, block.part, block.rows, &product);
}

static void gated_task(const Projection *projection, size_t task, size_t thread, Panels next)
{
    const Linear *linear = projection->linear;
    Block block = block_at(&projection->blocks, task);
    Product gates = product_of(projection, &block, thread, next);

    gates.output = gates.scratch + PRODUCT_SCRATCH;
    gates.output_stride = GATED_STRIDE;

    Product ups = gates;
    ups.matrix = &linear->parts[1];
    ups.output += GATED_STRIDE / 2;
    gates.next = (Panels){ups.matrix, ups.first_panel, ups.panel_count};

    project(projection, task, 0, block.rows, &gates);
    project(projection, task, 1, block.rows, &ups);

    for (size_t row = 0; row < gates.row_count; row++) {
        const Routines *routines = projection->cpu->routines;
        const float *gate = gates.output + row * GATED_STRIDE;
        const float *up = ups.output + row * GATED_STRIDE;
        float *output = linear->gated + (block.rows.first + row) * gated_width(linear) +
                        gates.first_panel * LANES;

        if (linear->clamp.limit > 0) {
            routines->clamped_gate(linear->clamp, gate, up, product_width(&gates), output);
        } else {
            routines->gate(linear->activation, gate, up, product_width(&gates), output);
        }
    }
}

void projection_compute_block(const Projection *projection, size_t task, size_t thread, Panels next)
{
    (projection->pairs_parts ? gated_task : block_task)(projection, task, thread, next);
}

/* Only a head has token rows, and it is one part. */
void projection_replace_token_rows(const Projection *projection, size_t row, size_t thread)
{
    const Linear *linear = projection->linear;
    const AdapterSite *site = batch_site(linear->batch, row, linear->first_site);
    float *logits = cpu_scratch(projection->cpu, thread);

    if (site == NULL || site->token_rows.data == NULL) {
        return;
    }
    projection->cpu->routines->shrink(
        &(Shrink){&site->token_rows, 1, 1, linear->input + row * projection->input_width, logits});
    for (size_t index = 0; index < site->token_rows.rows; index++) {
        linear->output[row * projection->blocks.output_width + site->token_ids[index]] =
            logits[index];
    }
}

static void survey_part(Projection *projection, size_t part)
{
    const Linear *linear = projection->linear;

    projection->has_gain_or_bias |= linear->biases[part] != NULL;

    for (size_t index = 0; index < linear->batch->segment_count; index++) {
        const AdapterSite *site = &linear->batch->segments[index].sites[linear->first_site + part];

        projection->has_lora |= site->lora_a.data != NULL;
        projection->has_own_weights |= site->weight.data != NULL;
        projection->has_gain_or_bias |= site->gain != NULL || site->vector != NULL;
        projection->has_token_rows |= site->token_rows.data != NULL;
    }
}

void projection_start(Projection *projection, const Cpu *cpu, const Linear *linear, size_t threads,
                      size_t rows_before)
{
    size_t row_count = linear->batch->count;
    bool pairs_parts = linear->gated != NULL && linear->part_count == 2;

    *projection = (Projection){
        .cpu = cpu,
        .linear = linear,
        .input_width = linear->parts[0].columns,
        .inputs = inputs_of(cpu, linear, rows_before),
        .shrunk = cpu->shrunk + linear->part_count * rows_before * SHRUNK_STRIDE,
        .task_rows = smaller(divide_up(row_count, threads), MOST_TASK_ROWS),
        .pairs_parts = pairs_parts,
        .blocks =
            blocks_cut(linear->parts, pairs_parts ? 1 : linear->part_count, row_count, threads),
        .prepares_inputs = inputs_need_preparing(linear),
    };

    for (size_t part = 0; part < linear->part_count; part++) {
        survey_part(projection, part);
    }
    if (projection->has_lora || projection->prepares_inputs) {
        projection->rows_task_count = divide_up(row_count, projection->task_rows);
    }
}
