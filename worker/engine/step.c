#include "worker/engine/step.h"

#include <inttypes.h>
#include <math.h>

#include "common/system.h"

typedef struct {
    Engine *engine;
    Step *step;
    Owner *owner;
} Run;

Status step_check_size(const Engine *engine, size_t row_count, size_t token_count)
{
    if (row_count > engine->limits.rows) {
        return failure(STATUS_RESOURCE_EXHAUSTED, "%zu rows is over the limit of %zu in a step",
                       row_count, engine->limits.rows);
    }
    if (token_count > engine->limits.tokens) {
        return failure(STATUS_RESOURCE_EXHAUSTED,
                       "%zu tokens is over the limit of %zu in a step; send a prompt in chunks",
                       token_count, engine->limits.tokens);
    }
    return success();
}

static Status check_unique(const Step *step, const StepRow *row)
{
    for (const StepRow *other = step->rows; other < step->rows + step->row_count; other++) {
        if (other != row && other->sequence_id == row->sequence_id) {
            return failure(STATUS_INVALID_ARGUMENT,
                           "duplicate sequence id %" PRIu64 ": another row of this step has it",
                           row->sequence_id);
        }
    }
    return success();
}

static Status check_place(const Engine *engine, const StepRow *row, const Sequence *sequence)
{
    size_t context = engine->model.config.max_context;

    if (row->position > sequence->length) {
        return failure(STATUS_OUT_OF_RANGE,
                       "position %zu is past the end of sequence %" PRIu64 ", whose length is %zu",
                       row->position, row->sequence_id, sequence->length);
    }
    if (row->position > 0 && row->adapter_handle != handle_of(sequence->adapter)) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "sequence %" PRIu64 " began with adapter %" PRIu64
                       "; restart it at position 0 to change the adapter",
                       row->sequence_id, handle_of(sequence->adapter));
    }
    if (row->position + row->token_count > context) {
        return failure(STATUS_OUT_OF_RANGE,
                       "%zu tokens at position %zu reach past the model's context of %zu",
                       row->token_count, row->position, context);
    }
    return success();
}

static Status check_row(const Run *run, const StepRow *row, const Sequence *sequence,
                        AdapterVersion **adapter)
{
    const Engine *engine = run->engine;

    TRY(check_unique(run->step, row));
    TRY(engine_check_tokens(engine, row->tokens, row->token_count));
    TRY(sampling_check(&row->sampling));
    TRY(sampling_check_mask(row->allowed_tokens, engine->limits.vocab_size));

    /* A live sequence goes on with its adapter, even one that has been unloaded. */
    *adapter = sequence->adapter;
    if (row->position == 0 || row->adapter_handle != handle_of(*adapter)) {
        TRY(adapter_registry_find_handle(&engine->resources.adapters, row->adapter_handle,
                                         adapter));
    }
    return check_place(engine, row, sequence);
}

static const Sequence *sequence_of(const Run *run, const StepRow *row)
{
    static const Sequence none;
    const OwnedSequence *owned = owner_find(run->owner, row->sequence_id);

    return owned != NULL ? &owned->sequence : &none;
}

/* The memory that restarting this row's sequence will set free. */
static size_t credit_of(const Run *run, const StepRow *row)
{
    const AdapterVersion *adapter = sequence_of(run, row)->adapter;
    const Step *step = run->step;

    if (adapter == NULL || adapter->holds > 1 ||
        (!adapter_is_evictable(adapter) && (adapter->names > 0 || adapter->users > 1))) {
        return 0;
    }
    for (const StepRow *other = step->rows; other < step->rows + step->row_count; other++) {
        if (other->adapter_handle == handle_of(adapter)) {
            return 0;
        }
    }
    return adapter->content.size_bytes;
}

static Status claim_adapter(const Run *run, StepRow *row, size_t *credit)
{
    Resources *resources = &run->engine->resources;
    AdapterVersion *adapter = NULL;

    TRY(engine_check_admission(run->engine));
    TRY(check_row(run, row, sequence_of(run, row), &adapter));
    size_t own_credit = credit_of(run, row);

    sequence_set_adapter(resources, &row->claim, adapter);
    TRY(sequence_hold_adapter(resources, &row->claim, *credit + own_credit));
    *credit += own_credit;
    return success();
}

/* Generate's streams give way, down to their half of the pool. */
static Status take_pages(Engine *engine, Sequence *sequence, const Extension *extension,
                         Placement *placement)
{
    Status status = sequence_extend(&engine->resources, sequence, extension, placement);

    while (placement->lacking_pages > 0 &&
           batcher_yield_pages(&engine->batcher, placement->lacking_pages)) {
        status = sequence_extend(&engine->resources, sequence, extension, placement);
    }
    return status;
}

/* Cuts a row's sequence to `length`, and frees it if that leaves nothing. */
static void settle_row(const Run *run, StepRow *row, size_t length)
{
    Engine *engine = run->engine;
    OwnedSequence *owned = owner_find(run->owner, row->sequence_id);

    row->length = length;
    sequence_truncate(&engine->resources, &owned->sequence, length);
    owners_touch(&engine->owners, owned, system_seconds());
    if (length == 0) {
        owners_release(&engine->owners, owned);
    }
}

static Status copy_page(const Run *run, StepRow *row, const Placement *placement)
{
    Backend *backend = run->engine->model.backend;
    Status status =
        backend->copy_page(backend, &run->engine->kv, placement->source, placement->copy);

    if (failed(status)) {
        settle_row(run, row, row->position - row->position % PAGE_TOKENS);
    }
    return status;
}

/* Readies a row's sequence for its tokens. Nothing changes until only the device can fail. */
static Status admit_row(const Run *run, StepRow *row)
{
    Engine *engine = run->engine;
    OwnedSequence *owned = owner_find(run->owner, row->sequence_id);
    bool is_new = owned == NULL;
    AdapterVersion *adapter = row->claim.adapter;
    Placement placement;

    row->length = sequence_of(run, row)->length;
    TRY(row->position == 0 ? row->status : check_row(run, row, sequence_of(run, row), &adapter));
    if (adapter != NULL && adapter->residence == ADAPTER_EVICTED) {
        return adapter->failure;
    }

    if (is_new) {
        TRY(owners_add(&engine->owners, run->owner, row->sequence_id, &owned));
    }
    Extension extension = {adapter, row->position, row->tokens, row->token_count};
    Status status = take_pages(engine, &owned->sequence, &extension, &placement);
    if (failed(status)) {
        owners_release(&engine->owners, is_new ? owned : NULL);
        return status;
    }

    if (row->position == 0) {
        sequence_set_adapter(&engine->resources, &owned->sequence, adapter);
        sequence_hold_adapter(&engine->resources, &owned->sequence, 0); /* The claim has room. */
    }
    return placement.must_copy ? copy_page(run, row, &placement) : success();
}

static size_t admit_rows(const Run *run, PassRow *admitted)
{
    const Step *step = run->step;
    size_t count = 0;

    for (size_t index = 0; index < step->row_count; index++) {
        StepRow *row = &step->rows[index];

        row->status = admit_row(run, row);
        if (failed(row->status)) {
            continue;
        }

        Sequence *sequence = &owner_find(run->owner, row->sequence_id)->sequence;
        admitted[count++] = (PassRow){
            .sequence = sequence,
            .token_count = sequence->tokens.count - sequence->length,
            .wants_output = true,
            .sampler = sampler_settings(&row->sampling, row->allowed_tokens,
                                        row->position + row->token_count),
            .logits =
                step->logits != NULL ? step->logits + index * run->engine->limits.vocab_size : NULL,
            .tag = index,
        };
    }
    return count;
}

static void finish_row(const Run *run, const PassRow *computed, Status pass)
{
    Engine *engine = run->engine;
    StepRow *row = &run->step->rows[computed->tag];

    /* The pass has overwritten whatever followed `position`, so a failure stops there. */
    row->status = engine_row_status(engine, computed, pass);
    if (failed(row->status)) {
        settle_row(run, row, row->position);
        return;
    }

    row->sampled = computed->sampled;
    row->cached_tokens = row->token_count - computed->token_count;
    engine->statistics.cached_tokens += row->cached_tokens;
    engine->statistics.prompt_tokens += row->token_count > 1 ? row->token_count : 0;

    sequence_advance(&engine->resources, computed->sequence, computed->token_count);
    settle_row(run, row, row->position + row->token_count);
}

static void run_passes(const Run *run, PassRow *rows, size_t count)
{
    plan_sort_rows(rows, count);

    for (size_t first = 0; first < count;) {
        size_t end = run->step->sequential ? first + 1 : count;
        while (end < count && rows[end].sequence->adapter == rows[first].sequence->adapter) {
            end++;
        }

        Status status = engine_run_pass(run->engine, rows + first, end - first);
        run->step->forward_passes++;
        for (; first < end; first++) {
            finish_row(run, &rows[first], status);
        }
    }
}

static void blank_failed_rows(const Step *step, size_t vocab_size)
{
    for (size_t row = 0; step->logits != NULL && row < step->row_count; row++) {
        for (size_t token = 0; failed(step->rows[row].status) && token < vocab_size; token++) {
            step->logits[row * vocab_size + token] = NAN;
        }
    }
}

static Status check_step(Engine *engine, const Step *step, Owner **owner)
{
    size_t token_count = 0;

    for (size_t row = 0; row < step->row_count; row++) {
        token_count += step->rows[row].token_count;
    }
    TRY(step_check_size(engine, step->row_count, token_count));
    TRY(owners_get(&engine->owners, step->owner, owner));

    if (step->number != 0 && step->number < (*owner)->highest_step) {
        return failure(STATUS_ABORTED,
                       "step_number %" PRIu64 " is late: this owner has already sent %" PRIu64,
                       step->number, (*owner)->highest_step);
    }
    return success();
}

Status step_begin(Engine *engine, Step *step)
{
    Run run = {engine, step, NULL};
    size_t credit = 0;

    TRY(check_step(engine, step, &run.owner));

    if (step->number != 0) {
        run.owner->highest_step = step->number;
    }
    if (step->release_all) {
        owners_release_all(&engine->owners, run.owner);
    }
    for (size_t index = 0; index < step->release_count; index++) {
        owners_release(&engine->owners, owner_find(run.owner, step->release[index]));
    }

    for (size_t index = 0; index < step->row_count; index++) {
        StepRow *row = &step->rows[index];

        row->sampled = (Sampled){0};
        row->cached_tokens = 0;
        row->claim = (Sequence){0};
        row->status = row->position == 0 ? claim_adapter(&run, row, &credit) : success();
    }
    return success();
}

bool step_is_ready(const Step *step)
{
    for (size_t index = 0; index < step->row_count; index++) {
        const Sequence *claim = &step->rows[index].claim;

        if (claim->holds_adapter && claim->adapter->residence == ADAPTER_RETURNING) {
            return false;
        }
    }
    return true;
}

Status step_finish(Engine *engine, Step *step)
{
    Run run = {engine, step, NULL};

    /* Again, because a later step may have overtaken this one while it waited. */
    Status status = check_step(engine, step, &run.owner);

    step->forward_passes = 0;
    if (!failed(status)) {
        run_passes(&run, engine->rows, admit_rows(&run, engine->rows));
        blank_failed_rows(step, engine->limits.vocab_size);
    }

    for (size_t index = 0; index < step->row_count; index++) {
        sequence_clear(&engine->resources, &step->rows[index].claim);
    }
    step->free_pages = page_pool_available(&engine->resources.pages);
    return status;
}

Status step_run(Engine *engine, Step *step)
{
    TRY(step_begin(engine, step));
    return step_finish(engine, step);
}
