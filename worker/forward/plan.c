#include "worker/forward/plan.h"

#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"
#include "scheduler/tree.h"
#include "worker/weights/adapter_weights.h"

typedef struct {
    const PlanStorage *storage;
    const ModelConfig *config;
    Plan plan;
    size_t adjustment_count;
    size_t value_count;
} Builder;

Status plan_storage_create(const PassLimits *limits, PlanStorage *storage)
{
    size_t mask_size = divide_up(limits->vocab_size, 8);

    *storage = (PlanStorage){
        .token_ids = calloc(limits->tokens, sizeof(uint32_t)),
        .positions = calloc(limits->tokens, sizeof(uint32_t)),
        .page_tables = calloc(limits->table_count * limits->tokens, sizeof(uint32_t)),
        .pages = calloc(limits->pages, sizeof(uint32_t)),
        .state_rows = calloc(limits->rows, sizeof(StateRow)),
        .token_segments = calloc(limits->rows, sizeof(Segment)),
        .output_tokens = calloc(limits->outputs, sizeof(uint32_t)),
        .output_segments = calloc(limits->rows, sizeof(Segment)),
        .samplers = calloc(limits->outputs, sizeof(SamplerSettings)),
        .adjustments = calloc(limits->adjustments, sizeof(LogitAdjustment)),
        .masks = calloc(limits->outputs, mask_size),
        .mask_size = mask_size,
        .reads = calloc(limits->tokens, sizeof(Read)),
    };

    if (storage->token_ids == NULL || storage->positions == NULL || storage->page_tables == NULL ||
        storage->pages == NULL || storage->token_segments == NULL ||
        storage->output_tokens == NULL || storage->output_segments == NULL ||
        storage->samplers == NULL || storage->adjustments == NULL || storage->masks == NULL ||
        storage->reads == NULL || storage->state_rows == NULL) {
        return out_of_memory("the step plan");
    }
    return success();
}

void plan_storage_destroy(PlanStorage *storage)
{
    free(storage->token_ids);
    free(storage->positions);
    free(storage->page_tables);
    free(storage->pages);
    free(storage->state_rows);
    free(storage->output_tokens);
    free(storage->token_segments);
    free(storage->output_segments);
    free(storage->samplers);
    free(storage->adjustments);
    free(storage->masks);
    free(storage->reads);
    *storage = (PlanStorage){0};
}

static int compare_rows(const void *left, const void *right)
{
    const PassRow *first = left;
    const PassRow *second = right;
    int order =
        compare_ids(handle_of(first->sequence->adapter), handle_of(second->sequence->adapter));

    return order != 0 ? order : compare_ids(first->tag, second->tag);
}

static bool are_in_order(const PassRow *rows, size_t count)
{
    for (size_t index = 1; index < count; index++) {
        if (compare_rows(&rows[index - 1], &rows[index]) > 0) {
            return false;
        }
    }
    return true;
}

/*
 * Adds the activations of a row's last `count` tokens to a batch whose segments are `segments`.
 * Those before the sequence's activation are base rows.
 */
static void extend_batch(Batch *batch, Segment *segments, const PassRow *row, size_t count)
{
    const AdapterVersion *adapter = row->sequence->adapter;
    size_t end = row->sequence->length + row->token_count;
    size_t adapted = smaller(count, end - smaller(end, row->sequence->scope.activation));

    batch->count += count - adapted;
    if (adapter != NULL && adapted > 0) {
        Segment segment = adapter_weights_segment(adapter);
        size_t used = batch->segment_count;

        if (used > 0 && segments[used - 1].sites == segment.sites &&
            segments[used - 1].first + segments[used - 1].count == batch->count) {
            segments[used - 1].count += (uint32_t)adapted;
        } else {
            segment.first = (uint32_t)batch->count;
            segment.count = (uint32_t)adapted;
            segments[batch->segment_count++] = segment;
        }
    }
    batch->count += adapted;
}

static void add_tokens(Builder *builder, const PassRow *row)
{
    const PlanStorage *storage = builder->storage;
    const Sequence *sequence = row->sequence;
    Plan *plan = &builder->plan;
    size_t known = row->token_count - row->draft_count;

    for (size_t index = 0; index < row->token_count; index++) {
        size_t token = plan->tokens.count + index;

        storage->token_ids[token] = index < known
                                        ? tokens_at(&sequence->tokens, sequence->length + index)
                                        : row->draft[index - known].token;
        storage->positions[token] = (uint32_t)(sequence->length + index);
    }
    extend_batch(&plan->tokens, storage->token_segments, row, row->token_count);
}

/* Lists a row's pages of one table, and returns the index that its page 0 has or would have. */
static size_t add_pages(Builder *builder, const PagePool *pool, const PassRow *row, size_t table)
{
    const Sequence *sequence = row->sequence;
    size_t first = table > 0 ? window_start(pool, sequence->length) : 0;
    size_t end = page_pool_pages_for(pool, sequence->length + row->token_count);
    size_t start = builder->plan.page_count - first;
    uint32_t *pages = builder->storage->pages + start;

    if (table == 0) {
        memcpy(pages, sequence->pages.items, end * sizeof *pages);
    } else {
        for (size_t index = first; index < end; index++) {
            pages[index] = window_pages_at(pool, &sequence->window, index)[table - 1];
        }
    }
    builder->plan.page_count = start + end;
    return start;
}

/* The main table comes first, so that no sliding table would start before the list does. */
static void add_page_tables(Builder *builder, const PagePool *pool, const PassRow *rows,
                            size_t count)
{
    uint32_t *starts = builder->storage->page_tables;

    builder->plan.table_count = page_pool_tables(pool);
    for (size_t table = 0; table < builder->plan.table_count; table++) {
        for (const PassRow *row = rows; row < rows + count; row++) {
            size_t start = add_pages(builder, pool, row, table);

            for (size_t index = 0; index < row->token_count; index++) {
                *starts++ = (uint32_t)start;
            }
        }
    }
}

static uint32_t list_pages(Builder *builder, const uint32_t *pages, size_t count)
{
    size_t start = builder->plan.page_count;

    memcpy(builder->storage->pages + start, pages, count * sizeof *pages);
    builder->plan.page_count += count;
    return (uint32_t)start;
}

static StateRow list_states(Builder *builder, const CacheShape *shape, const RowStates *states)
{
    StateRow row = {
        .source = NO_STATE,
        .confirmed = (uint32_t)states->confirmed,
        .inputs = list_pages(builder, states->inputs, shape->input_pages),
        .stores_inputs = states->stores_inputs,
        .save_count = (uint32_t)states->save_count,
    };

    if (states->source != NULL) {
        row.source = list_pages(builder, states->source, shape->state_pages);
    }
    for (size_t index = 0; index < states->save_count; index++) {
        const uint32_t *pages = states->saves[index].pages;

        row.saves[index] = (StateSave){
            (uint32_t)states->saves[index].after,
            pages == states->source ? row.source : list_pages(builder, pages, shape->state_pages)};
    }
    return row;
}

static void add_state_rows(Builder *builder, Resources *resources, const PassRow *rows,
                           size_t count)
{
    uint32_t first_token = 0;

    for (const PassRow *row = rows; row < rows + count; row++) {
        RowStates states =
            sequence_begin_row(resources, row->sequence, row->token_count, row->draft_count);
        StateRow *added = &builder->storage->state_rows[builder->plan.state_row_count++];

        *added = list_states(builder, &resources->pages.shape, &states);
        added->first_token = first_token;
        added->token_count = (uint32_t)row->token_count;
        first_token += added->token_count;
    }
}

/* Masks and adjustments are copied, because a request that is cancelled in flight frees them. */
static void copy_mask(const Builder *builder, size_t output, Text mask, SamplerSettings *sampler)
{
    const PlanStorage *storage = builder->storage;
    uint8_t *copy = storage->masks + output * storage->mask_size;

    sampler->allowed_size = smaller(mask.size, storage->mask_size);
    sampler->allowed = mask.size > 0 ? memcpy(copy, mask.data, sampler->allowed_size) : NULL;
}

/* `draft` has the `drafted` guesses that come before this output. */
static void copy_adjustments(Builder *builder, const OutputSettings *settings,
                             const DraftToken *draft, size_t drafted, SamplerSettings *sampler)
{
    LogitAdjustment *adjustments = builder->storage->adjustments + builder->adjustment_count;
    size_t count = merge_adjustments(settings, adjustments);

    for (size_t index = 0; index < drafted && draft[index].is_penalized; index++) {
        count = replace_adjustment(adjustments, count, draft[index].adjustment);
    }
    sampler->adjustments = count > 0 ? adjustments : NULL;
    sampler->adjustment_count = (uint32_t)count;
    builder->adjustment_count += count;
}

/* `row` is the one whose tokens were added last. */
static void add_outputs(Builder *builder, const PassRow *row)
{
    const PlanStorage *storage = builder->storage;
    const Sequence *sequence = row->sequence;
    Plan *plan = &builder->plan;
    size_t first_token = plan->tokens.count - row->output_count;
    size_t first_position = sequence->length + row->token_count - row->output_count;

    for (size_t index = 0; index < row->output_count; index++) {
        size_t output = plan->outputs.count + index;
        size_t next = first_position + index + 1;
        bool scores = next < tokens_count(&sequence->tokens);
        size_t drafted = scores ? 0 : next - tokens_count(&sequence->tokens);
        const OutputSettings *settings = scores ? &row->scoring : &row->newest;
        SamplerSettings *sampler = &storage->samplers[output];

        *sampler = sampler_settings(settings, next);
        sampler->scores = scores;
        sampler->scored_token = scores ? tokens_at(&sequence->tokens, next) : 0;
        copy_mask(builder, output, drafted > 0 ? row->draft[drafted - 1].mask : settings->mask,
                  sampler);
        copy_adjustments(builder, settings, row->draft, drafted, sampler);

        storage->output_tokens[output] = (uint32_t)(first_token + index);
    }
    extend_batch(&plan->outputs, storage->output_segments, row, row->output_count);
}

static ReadKind read_kind(OutputKind kind)
{
    return kind == OUTPUT_HIDDEN ? READ_HIDDEN : kind == OUTPUT_SCORES ? READ_SCORES : READ_YES_NO;
}

/* An activated LoRA does not change the logits before its activation, but a score head is its own.
 */
static const AdapterSite *sites_of_read(const Sequence *sequence, ReadKind kind, size_t position)
{
    bool applies = kind == READ_SCORES || position >= sequence->scope.activation;

    return sequence->adapter != NULL && applies ? adapter_weights_segment(sequence->adapter).sites
                                                : NULL;
}

/* `row` is the one whose tokens were added last. */
static void add_reads(Builder *builder, PassRow *row)
{
    const Sequence *sequence = row->sequence;
    Plan *plan = &builder->plan;

    row->first_value = builder->value_count;
    for (size_t from_end = row->read_count; from_end > 0; from_end--) {
        ReadKind kind = read_kind(row->readout->kind);
        size_t width = readout_width(row->readout, builder->config, sequence->adapter);

        builder->storage->reads[plan->read_count++] = (Read){
            .kind = kind,
            .token = (uint32_t)(plan->tokens.count - from_end),
            .sites = sites_of_read(sequence, kind, sequence->length + row->token_count - from_end),
            .first_value = builder->value_count,
            .value_count = (uint32_t)width,
            .yes_token = row->readout->yes_token,
            .no_token = row->readout->no_token,
        };
        builder->value_count += width;
    }
    row->value_count = builder->value_count - row->first_value;
}

Plan plan_build(const PlanStorage *storage, const ModelConfig *config, Resources *resources,
                PassRow *rows, size_t count)
{
    Builder builder = {
        .storage = storage,
        .config = config,
        .plan.tokens.segments = storage->token_segments,
        .plan.token_ids = storage->token_ids,
        .plan.positions = storage->positions,
        .plan.page_tables = storage->page_tables,
        .plan.pages = storage->pages,
        .plan.state_rows = storage->state_rows,
        .plan.outputs.segments = storage->output_segments,
        .plan.output_tokens = storage->output_tokens,
        .plan.samplers = storage->samplers,
        .plan.reads = storage->reads,
        .plan.is_decode = true,
    };

    if (!are_in_order(rows, count)) {
        qsort(rows, count, sizeof *rows, compare_rows);
    }
    for (PassRow *row = rows; row < rows + count; row++) {
        add_tokens(&builder, row);
        add_outputs(&builder, row);
        add_reads(&builder, row);
        builder.plan.is_decode &=
            row->token_count <= MAX_DECODE_TOKENS && row->output_count == row->token_count;
    }
    add_page_tables(&builder, &resources->pages, rows, count);
    if (has_states(&resources->pages)) {
        add_state_rows(&builder, resources, rows, count);
    }
    return builder.plan;
}
