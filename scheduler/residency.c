#include "scheduler/residency.h"

#include "common/sizes.h"

/* A held version has this `last_use`, which is later than any that the clock will give. */
#define HELD_NOW (SIZE_MAX / 2)

void residency_init(Residency *memory)
{
    *memory = (Residency){.budget = SIZE_MAX};
    TAILQ_INIT(&memory->idle);
}

size_t residency_room(const Residency *memory)
{
    return memory->budget - smaller(memory->budget, memory->used - memory->idle_size);
}

static double in_mebibytes(size_t size)
{
    return (double)size / MEBIBYTE;
}

Status residency_check_size(const Residency *memory, size_t size, size_t unpinned)
{
    if (size + memory->pinned - unpinned > memory->budget) {
        return failure(STATUS_RESOURCE_EXHAUSTED,
                       "the adapter needs %.2f MiB, and pinned adapters take %.2f of the budget of "
                       "%.2f; unload one or raise --adapter-memory",
                       in_mebibytes(size), in_mebibytes(memory->pinned - unpinned),
                       in_mebibytes(memory->budget));
    }
    return success();
}

Status residency_check_room(const Residency *memory, size_t size, size_t credit)
{
    size_t taken = memory->used - memory->idle_size;

    if (size + taken - smaller(credit, taken) > memory->budget) {
        return failure(STATUS_RESOURCE_EXHAUSTED,
                       "adapter memory is full: %.2f MiB are needed, and pinned adapters and live "
                       "sequences leave %.2f; release sequences or raise --adapter-memory",
                       in_mebibytes(size), in_mebibytes(residency_room(memory)));
    }
    return success();
}

bool adapter_is_evictable(const AdapterVersion *version)
{
    return version->pins == 0 && version->names > 0 && version->origins != NULL;
}

static void set_idle(Residency *memory, AdapterVersion *version, bool is_idle)
{
    if (is_idle && !version->is_idle) {
        TAILQ_INSERT_TAIL(&memory->idle, version, idle_link);
        memory->idle_size += version->content.size_bytes;
    } else if (!is_idle && version->is_idle) {
        TAILQ_REMOVE(&memory->idle, version, idle_link);
        memory->idle_size -= version->content.size_bytes;
    }
    version->is_idle = is_idle;
}

static void set_residence(Residency *memory, AdapterVersion *version, Residence residence)
{
    size_t size = version->content.size_bytes;

    memory->used -= version->residence != ADAPTER_EVICTED ? size : 0;
    memory->resident_count -= version->residence == ADAPTER_RESIDENT;
    memory->changes++;
    version->residence = residence;
    memory->used += version->residence != ADAPTER_EVICTED ? size : 0;
    memory->resident_count += version->residence == ADAPTER_RESIDENT;
}

void residency_remove(Residency *memory, AdapterVersion *version)
{
    set_idle(memory, version, false);
    set_residence(memory, version, ADAPTER_EVICTED);
    adapter_content_drop_weights(&version->content);
}

void residency_update(Residency *memory, AdapterVersion *version)
{
    set_idle(memory, version,
             version->residence == ADAPTER_RESIDENT && version->holds == 0 &&
                 adapter_is_evictable(version));

    while (memory->used > memory->budget && !TAILQ_EMPTY(&memory->idle)) {
        residency_remove(memory, TAILQ_FIRST(&memory->idle));
        memory->evictions++;
    }
}

void residency_note_use(Residency *memory, AdapterVersion *version)
{
    atomic_store(&version->last_use, version->holds > 0 ? HELD_NOW : ++memory->uses);
}

void residency_admit(Residency *memory, AdapterVersion *version, AdapterContent *content)
{
    if (version->content.weights == NULL) {
        set_residence(memory, version,
                      content->weights->is_empty ? ADAPTER_SWAPPING_IN : ADAPTER_RESIDENT);
        version->content.weights = content->weights;
        content->weights = NULL;
    }
    set_idle(memory, version, false); /* Being admitted counts as a use. */
}

Status adapter_hold(Residency *memory, AdapterVersion *version, size_t credit)
{
    if (version->residence == ADAPTER_EVICTED) {
        TRY(residency_check_room(memory, version->content.size_bytes, credit));
        set_residence(memory, version, ADAPTER_SWAPPING_IN);
    }
    version->holds++;
    residency_note_use(memory, version);
    residency_update(memory, version);

    if (version->residence == ADAPTER_SWAPPING_IN && !version->is_being_read &&
        !version->is_being_copied) {
        version->is_being_read = true;
        version->origins_to_read = version->origins;
        memory->start_reading(memory->context, version);
    }
    return success();
}

void adapter_drop_hold(Residency *memory, AdapterVersion *version)
{
    version->holds--;
    residency_note_use(memory, version);
    residency_update(memory, version);
}

void adapter_finish_reading(Residency *memory, AdapterVersion *version, Status status,
                            AdapterContent *content)
{
    version->is_being_read = false;

    /* The read is not needed if a load has brought the same content meanwhile. */
    if (version->residence == ADAPTER_SWAPPING_IN && !version->is_being_copied) {
        version->failure = status;
        if (failed(status)) {
            set_residence(memory, version, ADAPTER_EVICTED);
        } else {
            residency_admit(memory, version, content);
        }
        residency_update(memory, version);
    }
    adapter_content_drop_weights(content);
}

AdapterWeights *adapter_begin_copy(AdapterVersion *version)
{
    if (version->residence != ADAPTER_SWAPPING_IN || version->is_being_copied) {
        return NULL;
    }

    version->is_being_copied = version->content.weights != NULL;
    return version->content.weights;
}

void adapter_finish_copy(Residency *memory, AdapterVersion *version, Status status)
{
    version->is_being_copied = false;
    version->failure = status;

    if (failed(status)) {
        residency_remove(memory, version);
    } else {
        set_residence(memory, version, ADAPTER_RESIDENT);
    }
    residency_update(memory, version);
}
