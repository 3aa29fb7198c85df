#include "worker/serving/sizing.h"

#include "common/sizes.h"

#define MOST_REQUEST_BYTES (1024 * MEBIBYTE)

/*
 * These cover buffers and the used part of a stack. Without TLS, 92, 21 and 69 KiB were measured.
 */
#define HTTP_CONNECTION_BYTES (128 * KIBIBYTE)
#define GRPC_CONNECTION_BYTES (48 * KIBIBYTE)
#define GRPC_CALL_BYTES (96 * KIBIBYTE)

enum {
    MOST_CONNECTIONS = 4096,
    MOST_CALLS = 2048,
    LEAST_COUNT = 16,

    /* A gRPC connection has no thread, so there may be this many for each call's stack. */
    CONNECTIONS_PER_STACK = 4,

    /* Listeners, libraries, adapters' files and the probes' spare connections use these. */
    RESERVED_DESCRIPTORS = 160,
};

typedef struct {
    size_t http_connections;
    size_t grpc_connections;
    size_t grpc_calls;
} Counts;

static size_t within(size_t least, size_t value, size_t most)
{
    return larger(least, smaller(value, most));
}

static size_t minus(size_t value, size_t taken)
{
    return value - smaller(value, taken);
}

static MemoryRoom memory_of(Counts counts)
{
    size_t buffers = counts.grpc_connections * GRPC_CONNECTION_BYTES;

    return (MemoryRoom){
        .resident = buffers + counts.http_connections * HTTP_CONNECTION_BYTES +
                    counts.grpc_calls * GRPC_CALL_BYTES,
        .mapped = buffers + (counts.http_connections + counts.grpc_calls) * REQUEST_STACK_SIZE,
    };
}

/*
 * Allows as many connections and calls as fit in an eighth of the resident memory, and in a fifth
 * of the mapped memory, where whole stacks count.
 */
static Counts counts_for_memory(bool has_http, MemoryRoom memory)
{
    MemoryRoom for_most =
        memory_of((Counts){has_http ? MOST_CONNECTIONS : 0, MOST_CONNECTIONS, MOST_CALLS});
    size_t count = memory.resident / 8 / (for_most.resident / MOST_CONNECTIONS);
    size_t with_stacks =
        memory.mapped / 5 / memory_of((Counts){has_http, CONNECTIONS_PER_STACK, 1}).mapped;

    return (Counts){
        .http_connections = within(LEAST_COUNT, smaller(count, with_stacks), MOST_CONNECTIONS),
        .grpc_connections = within(LEAST_COUNT, smaller(count, CONNECTIONS_PER_STACK * with_stacks),
                                   MOST_CONNECTIONS),
        .grpc_calls = within(LEAST_COUNT, smaller(count / 2, with_stacks), MOST_CALLS),
    };
}

/* If descriptors are short, HTTP gets two thirds, since each of its streams takes a connection. */
static Status fit_to_descriptors(const SizingOptions *options, size_t descriptors, Counts *counts)
{
    const size_t each = GRPC_CONNECTION_DESCRIPTORS;
    size_t free_count = descriptors - smaller(descriptors / 4 * 3, RESERVED_DESCRIPTORS);
    size_t http = options->has_http ? options->http_connections : 0;
    size_t grpc = options->grpc_connections;

    if (options->has_http && http == 0) {
        size_t for_grpc = grpc > 0 ? smaller(grpc, free_count) * each
                                   : smaller(free_count / 3, counts->grpc_connections * each);

        http = within(1, minus(free_count, for_grpc), counts->http_connections);
    }
    if (grpc == 0) {
        grpc = within(1, minus(free_count, http) / each, counts->grpc_connections);
    }
    if (http > free_count || grpc > (free_count - http) / each) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "the limit of %zu open files leaves %zu for connections, and each takes 1 "
                       "for HTTP or %zu for gRPC; raise it, or lower --max-http-connections or "
                       "--max-grpc-connections",
                       descriptors, free_count, each);
    }

    counts->http_connections = http;
    counts->grpc_connections = grpc;
    return success();
}

Status sizing_limit_connections(const SizingOptions *options, MemoryRoom memory, size_t descriptors,
                                Budgets *budgets)
{
    Counts counts = counts_for_memory(options->has_http, memory);

    TRY(fit_to_descriptors(options, descriptors, &counts));
    budgets->http_connections.limit = counts.http_connections;
    budgets->grpc_connections.limit = counts.grpc_connections;
    budgets->grpc_calls.limit = options->grpc_calls > 0 ? options->grpc_calls : counts.grpc_calls;
    return success();
}

/*
 * Returns the memory that connections leave, less a spare sixteenth. A limit that is set far too
 * high may well stay unused, so here and below no share ever shrinks to nothing.
 */
static size_t memory_to_share(MemoryRoom memory, const Budgets *budgets)
{
    size_t whole = memory_room_least(memory);
    MemoryRoom taken =
        memory_of((Counts){budgets->http_connections.limit, budgets->grpc_connections.limit,
                           smaller(budgets->grpc_calls.limit, UINT32_MAX)});
    size_t rest =
        smaller(minus(memory.resident, taken.resident), minus(memory.mapped, taken.mapped));

    return larger(minus(rest, whole / 16), whole / 4);
}

/* Requests get two thirds, since an upload is held twice before it becomes one adapter. */
size_t sizing_share_memory(const SizingOptions *options, MemoryRoom memory, Budgets *budgets)
{
    size_t shared = memory_to_share(memory, budgets);
    size_t requests = options->request_bytes;

    if (requests == 0) {
        size_t share =
            options->adapter_bytes > 0 ? minus(shared, options->adapter_bytes) : shared / 3 * 2;

        requests = smaller(larger(share, shared / 3), MOST_REQUEST_BYTES);
    }
    budgets->request_bytes.limit = requests;

    if (options->adapter_bytes > 0) {
        return options->adapter_bytes;
    }
    return within(shared / 4 + 1, minus(shared, requests), memory_room_least(memory) / 2);
}

/* Pinned pages can be neither swapped nor reclaimed, so by default they get half of that share. */
size_t sizing_share_with_images(const SizingOptions *options, MemoryRoom memory, Budgets *budgets)
{
    SizingOptions on_host = *options;

    on_host.adapter_bytes = options->adapter_host_bytes;
    size_t share = sizing_share_memory(&on_host, memory, budgets);

    if (options->keeps_no_images) {
        return 0;
    }
    return options->adapter_host_bytes > 0 ? share : share / 2;
}
