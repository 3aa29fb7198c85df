#include "worker/forward/plan.h"

#include <stdlib.h>
#include <string.h>

#include "common/sizes.h"
#include "scheduler/tree.h"
#include "worker/weights/adapter_weights.h"

Status plan_storage_create(const PassLimits *limits, PlanStorage *storage)
{
    *storage = (PlanStorage){
        .token_ids = calloc(limits->tokens, sizeof(uint32_t)),
        .positions = calloc(limits->tokens, sizeof(uint32_t)),
        .page_tables = calloc(limits->tokens, sizeof(uint32_t)),
        .pages = calloc(limits->pages, sizeof(uint32_t)),
        .output_tokens = calloc(limits->rows, sizeof(uint32_t)),
        .token_segments = calloc(limits->rows, sizeof(Segment)),
        .output_segments = calloc(limits->rows, sizeof(Segment)),
        .samplers = calloc(limits->rows, sizeof(SamplerSettings)),
    };

    if (storage->token_ids == NULL || storage->positions == NULL || storage->page_tables == NULL ||
        storage->pages == NULL || storage->output_tokens == NULL ||
        storage->token_segments == NULL || storage->output_segments == NULL ||
        storage->samplers == NULL) {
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
    free(storage->output_tokens);
    free(storage->token_segments);
    free(storage->output_segments);
    free(storage->samplers);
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

void plan_sort_rows(PassRow *rows, size_t count)
{
    qsort(rows, count, sizeof *rows, compare_rows);
}

/* Adds `count` rows of activations to a batch whose segments are `segments`. */
static void extend_batch(Batch *batch, Segment *segments, const AdapterVersion *adapter,
                         size_t count)
{
    if (adapter != NULL) {
        Segment segment = adapter_weights_segment(adapter);
        Segment *last = batch->segment_count > 0 ? &segments[batch->segment_count - 1] : NULL;

        if (last != NULL && last->sites == segment.sites &&
            last->first + last->count == batch->count) {
            last->count += (uint32_t)count;
        } else {
            segment.first = (uint32_t)batch->count;
            segment.count = (uint32_t)count;
            segments[batch->segment_count++] = segment;
        }
    }
    batch->count += count;
}

static void add_row(const PlanStorage *storage, const PassRow *row, Plan *plan)
{
    const Sequence *sequence = row->sequence;

    for (size_t index = 0; index < row->token_count; index++) {
        size_t token = plan->tokens.count + index;
        storage->token_ids[token] = sequence->tokens.items[sequence->length + index];
        storage->positions[token] = (uint32_t)(sequence->length + index);
        storage->page_tables[token] = (uint32_t)plan->page_count;
    }
    extend_batch(&plan->tokens, storage->token_segments, sequence->adapter, row->token_count);

    size_t pages = divide_up(sequence->length + row->token_count, PAGE_TOKENS);
    memcpy(storage->pages + plan->page_count, sequence->pages.items, pages * sizeof(uint32_t));
    plan->page_count += pages;

    if (row->wants_output) {
        storage->output_tokens[plan->outputs.count] = (uint32_t)(plan->tokens.count - 1);
        storage->samplers[plan->outputs.count] = row->sampler;
        extend_batch(&plan->outputs, storage->output_segments, sequence->adapter, 1);
    }
}

Plan plan_build(const PlanStorage *storage, const PassRow *rows, size_t count)
{
    Plan plan = {
        .tokens.segments = storage->token_segments,
        .token_ids = storage->token_ids,
        .positions = storage->positions,
        .page_tables = storage->page_tables,
        .pages = storage->pages,
        .outputs.segments = storage->output_segments,
        .output_tokens = storage->output_tokens,
        .samplers = storage->samplers,
    };

    for (size_t index = 0; index < count; index++) {
        add_row(storage, &rows[index], &plan);
    }
    return plan;
}
