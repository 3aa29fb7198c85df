#include "scheduler/prefill.h"

#include "common/sizes.h"

void prefill_begin(Prefill *prefill, const PagePool *pool, size_t budget, size_t spare_outputs)
{
    *prefill = (Prefill){pool, budget, spare_outputs};
    STAILQ_INIT(&prefill->prompts);
}

/* A share's part should be at least a page: a few tokens do not repay reading its adapter. */
bool prefill_has_room(const Prefill *prefill, const Stream *stream)
{
    size_t most_shares = larger(prefill->budget / prefill->pool->shape.page_tokens, 2);
    size_t wanted = stream->share->wanted_tokens;

    return wanted > 0 ? wanted < prefill->budget : prefill->share_count < most_shares;
}

static size_t tokens_without_output(const Stream *stream)
{
    return stream->next_output - stream->sequence.length;
}

/* How long the stream's chunk can grow without taking another spare output. */
static size_t length_within_outputs(const Stream *stream)
{
    return stream->pools_outputs ? tokens_count(&stream->sequence.tokens)
                                 : larger(stream->chunk, tokens_without_output(stream) + 1);
}

static size_t room_to_grow(const Prefill *prefill, const Stream *stream)
{
    if (!stream_is_running(stream)) {
        return 0; /* The stream was preempted after it was added. */
    }

    size_t left = tokens_count(&stream->sequence.tokens) - stream->sequence.length;

    return smaller(left, length_within_outputs(stream) + prefill->spare_outputs) - stream->chunk;
}

void prefill_add(Prefill *prefill, Stream *stream)
{
    stream->chunk = 0;
    stream->has_next_key = sequence_next_key(prefill->pool, &stream->sequence, &stream->next_key);
    STAILQ_INSERT_TAIL(&prefill->prompts, stream, prompt_link);

    size_t wanted = room_to_grow(prefill, stream);
    prefill->share_count += stream->share->wanted_tokens == 0;
    prefill->wanted_tokens += wanted;
    stream->share->wanted_tokens += wanted;
}

bool prefill_computes_page(const Prefill *prefill, const Digest *key)
{
    const Stream *stream = NULL;

    STAILQ_FOREACH (stream, &prefill->prompts, prompt_link) {
        if (stream->has_next_key && digests_equal(&stream->next_key, key)) {
            return true;
        }
    }
    return false;
}

static void grow_chunk(Prefill *prefill, Stream *stream)
{
    size_t most = smaller(stream->share->allowed_tokens, prefill->budget);
    size_t count = smaller(room_to_grow(prefill, stream), most);
    size_t covered = length_within_outputs(stream);

    stream->chunk += count;
    stream->share->allowed_tokens -= count;
    prefill->budget -= count;
    prefill->spare_outputs -= length_within_outputs(stream) - covered;
}

/* Lets each share have up to `part` more tokens. */
static void distribute_round(Prefill *prefill, size_t part)
{
    /* The lowest priority value of the earlier prompts that still want tokens. */
    int32_t most_urgent = INT32_MAX;
    Stream *stream = NULL;

    STAILQ_FOREACH (stream, &prefill->prompts, prompt_link) {
        stream->share->allowed_tokens = part;
    }
    STAILQ_FOREACH (stream, &prefill->prompts, prompt_link) {
        if (stream->priority <= most_urgent) {
            grow_chunk(prefill, stream);
            most_urgent = room_to_grow(prefill, stream) > 0 ? stream->priority : most_urgent;
        }
    }
}

size_t prefill_divide(Prefill *prefill, Work *work)
{
    size_t part = larger(prefill->budget / larger(prefill->share_count, 1), 1);
    Stream *stream = NULL;
    size_t count = 0;

    for (size_t before = SIZE_MAX; prefill->budget > 0 && prefill->budget < before;) {
        before = prefill->budget;
        distribute_round(prefill, part);
    }

    STAILQ_FOREACH (stream, &prefill->prompts, prompt_link) {
        size_t outputs = stream->chunk - smaller(stream->chunk, tokens_without_output(stream));

        if (stream->chunk > 0) {
            work[count++] = (Work){stream, stream->chunk, outputs};
        }
        stream->share->wanted_tokens = 0;
    }
    return count;
}
