/*
 * Input: what a gRPC client sends, and then what gRPC sends back. The relay reads both before any
 * token is checked. Its result must not depend on how the bytes are split into reads.
 */
#include "common/sizes.h"
#include "tests/fuzz/fuzz.h"
#include "worker/rpc/relay/inflow.h"

enum {
    WATCHED_STREAM = 1
};

typedef struct {
    Buffer output;
    Buffer sizes; /* Those that were announced for the watched stream. */
    uint64_t sent;
} Outcome;

static void note_size(void *sizes, size_t size)
{
    demand(size > 0 && size <= UINT32_MAX);
    demand(succeeded(buffer_append(sizes, &size, sizeof size)));
}

static Text take_read(Text *input, size_t most)
{
    Text front = {input->data, smaller(most, input->size)};

    *input = text_after(*input, front.size);
    return front;
}

/* The first half of the client's bytes comes before the watch, and the server's come last. */
static Outcome relay(Text client, Text server, size_t read_size)
{
    Text halves[] = {take_read(&client, client.size / 2), {0}};
    Outcome outcome = {0};
    Inflow inflow;

    halves[1] = client;
    inflow_init(&inflow);
    inflow.connection_id = 1;
    for (Text *half = halves; half < halves + COUNT_OF(halves); half++) {
        while (half->size > 0) {
            Text bytes = take_read(half, read_size);
            demand(succeeded(inflow_read_client(&inflow, bytes, &outcome.output)));
        }
        inflow_watch(&inflow, WATCHED_STREAM, (Watcher){note_size, &outcome.sizes});
    }
    while (server.size > 0) {
        inflow_read_server(&inflow, take_read(&server, read_size));
    }

    demand(inflow_silence(&inflow, WATCHED_STREAM) >= 0);
    outcome.sent = inflow_sent_bytes(&inflow, WATCHED_STREAM);
    inflow_destroy(&inflow);
    return outcome;
}

static void free_outcome(Outcome *outcome)
{
    buffer_free(&outcome->output);
    buffer_free(&outcome->sizes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Text server = {(const char *)data, size};
    Text client = take_file(&server);
    Outcome whole = relay(client, server, SIZE_MAX);
    Outcome split = relay(client, server, 1 + size % 11);

    demand(text_equals(text_of_buffer(&whole.output), text_of_buffer(&split.output)));
    demand(text_equals(text_of_buffer(&whole.sizes), text_of_buffer(&split.sizes)));
    demand(whole.sent == split.sent && whole.sent <= server.size);

    /* Only a header that is cut off is held back, and a call's origin is the most that is added. */
    demand(whole.output.size + FRAME_HEADER_SIZE > client.size);
    demand(whole.output.size <= client.size + client.size / FRAME_HEADER_SIZE * 64);

    origin_of(server);
    free_outcome(&whole);
    free_outcome(&split);
    return 0;
}
