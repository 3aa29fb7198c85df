#include "worker/rpc/calls/call.h"

#include <math.h>

#include "common/log.h"
#include "common/system.h"
#include "worker/rpc/calls/plumbing.h"

/* A message that has begun to arrive holds a part of the budget, so it may not stall for ever. */
#define LONGEST_SILENCE 30.0

/*
 * While memory for requests is short, a client must take this much of a waiting reply in each
 * period. A large reply, which is charged to the budget, has the shorter period.
 */
#define LEAST_PROGRESS MEBIBYTE
#define LARGE_REPLY_PERIOD 3.0
#define SMALL_REPLY_PERIOD 60.0

/* Only the addresses of these completion tags matter. */
static char batch_tag;
static char close_tag;
static char send_tag;
static char wake_tag;

static Status closed(void)
{
    return failure(STATUS_CANCELLED, "the call was closed");
}

static bool start_batch(Call *call, const grpc_op *operations, size_t count, void *tag)
{
    pthread_mutex_lock(&call->mutex);
    grpc_call_error error = grpc_call_start_batch(call->handle, operations, count, tag, NULL);
    pthread_mutex_unlock(&call->mutex);

    return error == GRPC_CALL_OK;
}

/* These two events may reach any thread that sends. */
static void note_completion(Call *call, const void *tag, bool has_succeeded)
{
    if (tag == &close_tag || (tag == &send_tag && !has_succeeded)) {
        atomic_store(&call->is_closed, true);
    }
    if (tag == &send_tag) {
        atomic_store(&call->is_sending, false);
    }
}

/* The tag is NULL unless something has completed. */
static grpc_event next_event(Call *call, double seconds)
{
    double time_left = call->last_moment - system_seconds();

    if (time_left <= 0) {
        grpc_call_cancel(call->handle, NULL);
        call->last_moment = time_left = INFINITY;
    }

    grpc_event event = wait_for_event(call->queue, fmin(seconds, time_left));
    if (event.type != GRPC_OP_COMPLETE) {
        event.tag = NULL;
    }

    note_completion(call, event.tag, event.success != 0);
    if (event.tag == &wake_tag) {
        pthread_mutex_lock(&call->mutex);
        call->wake_is_queued = false;
        pthread_mutex_unlock(&call->mutex);
        call->was_woken = true;
    }
    return event;
}

/* A reply's progress at the start of the current period. It is zeroed before the first period. */
typedef struct {
    double period_end;
    uint64_t sent_bytes;
    size_t refusals; /* The budget's count of refusals. */
    bool has_aborted;
} Pace;

static bool is_memory_short(const Budget *budget, const Pace *pace)
{
    return atomic_load(&budget->used) > atomic_load(&budget->limit) / 2 ||
           atomic_load(&budget->refusals) != pace->refusals;
}

/* Aborts the call. If its reply is then still stuck in the socket, closes the connection. */
static void end_slow_call(Call *call, Pace *pace)
{
    if (pace->has_aborted) {
        peers_cut_off(relay_peers(call->relay), call->peer);
        return;
    }

    log_warning("ending call %s: its client does not read its reply, and memory is short",
                call->record.id);
    call_abort(call, failure(STATUS_RESOURCE_EXHAUSTED,
                             "the reply was not read, and other requests needed its memory"));
    pace->has_aborted = true;
}

/* Like next_event, but also ends the call if its client reads too slowly while memory is short. */
static grpc_event next_event_of_reply(Call *call, Pace *pace)
{
    const Budget *budget = call->bill.budget;
    double now = system_seconds();

    if (now >= pace->period_end) {
        uint64_t sent = inflow_sent_bytes(&call->peer->connection.inflow, call->stream_id);
        bool is_slow = pace->period_end > 0 && sent < pace->sent_bytes + LEAST_PROGRESS;

        if (pace->has_aborted || (is_slow && is_memory_short(budget, pace))) {
            end_slow_call(call, pace);
        }
        pace->period_end =
            now + (call->reply_charge.taken > 0 ? LARGE_REPLY_PERIOD : SMALL_REPLY_PERIOD);
        pace->sent_bytes = sent;
        pace->refusals = atomic_load(&budget->refusals);
    }
    return next_event(call, pace->period_end - now);
}

void call_init(Call *call, Budget *bytes)
{
    *call = (Call){
        .queue = grpc_completion_queue_create_for_next(NULL),
        .last_moment = INFINITY,
        .bill = {bytes},
        .request_charge = {&call->bill},
        .reply_charge = {&call->bill},
        .mutex = PTHREAD_MUTEX_INITIALIZER,
    };
}

void call_begin(Call *call)
{
    grpc_op watch = {.op = GRPC_OP_RECV_CLOSE_ON_SERVER,
                     .data.recv_close_on_server.cancelled = &call->was_cancelled};

    atomic_store(&call->is_closed, !start_batch(call, &watch, 1, &close_tag));
}

const Digest *call_certificate(const Call *call)
{
    const Connection *connection = &call->peer->connection;

    return connection->has_certificate ? &connection->certificate : NULL;
}

void call_abort(Call *call, Status status)
{
    grpc_call_cancel_with_status(call->handle, (grpc_status_code)status.code, status.message, NULL);
}

void call_destroy(Call *call)
{
    grpc_completion_queue_shutdown(call->queue);
    while (next_event(call, INFINITY).type != GRPC_QUEUE_SHUTDOWN) {
    }

    if (call->handle != NULL) {
        grpc_call_unref(call->handle);
    }
    grpc_completion_queue_destroy(call->queue);
    grpc_byte_buffer_destroy(call->reply);
    grpc_byte_buffer_destroy(call->sent);
    charge_release(&call->reply_charge);
    pthread_mutex_destroy(&call->mutex);
}

/* Adds operations for the initial metadata, if unsent, and any message. Returns their number. */
static size_t prepare_sending(Call *call, grpc_byte_buffer *message, grpc_op *operations)
{
    size_t count = 0;

    if (!call->has_sent_metadata) {
        operations[count++] = (grpc_op){.op = GRPC_OP_SEND_INITIAL_METADATA};
        call->has_sent_metadata = true;
    }
    if (message != NULL) {
        operations[count++] =
            (grpc_op){.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = message};
    }
    return count;
}

void call_end_record(Call *call, const Status *status)
{
    static const char *const names[] = {
        [STATUS_OK] = "OK",
        [STATUS_CANCELLED] = "CANCELLED",
        [STATUS_INVALID_ARGUMENT] = "INVALID_ARGUMENT",
        [STATUS_NOT_FOUND] = "NOT_FOUND",
        [STATUS_ALREADY_EXISTS] = "ALREADY_EXISTS",
        [STATUS_PERMISSION_DENIED] = "PERMISSION_DENIED",
        [STATUS_RESOURCE_EXHAUSTED] = "RESOURCE_EXHAUSTED",
        [STATUS_FAILED_PRECONDITION] = "FAILED_PRECONDITION",
        [STATUS_ABORTED] = "ABORTED",
        [STATUS_OUT_OF_RANGE] = "OUT_OF_RANGE",
        [STATUS_UNIMPLEMENTED] = "UNIMPLEMENTED",
        [STATUS_INTERNAL] = "INTERNAL",
        [STATUS_UNAVAILABLE] = "UNAVAILABLE",
        [STATUS_UNAUTHENTICATED] = "UNAUTHENTICATED",
    };

    record_note_failure(&call->record, status);
    record_end(&call->record, names[status->code]);
}

/* The id is among the trailers, because a client does not retry a call that has sent it headers. */
void call_finish(Call *call, Status status)
{
    grpc_op operations[3];
    size_t count = prepare_sending(call, failed(status) ? NULL : call->reply, operations);
    grpc_slice details = grpc_slice_from_copied_string(status.message);
    grpc_metadata id = {grpc_slice_from_static_string(REQUEST_ID_KEY),
                        grpc_slice_from_copied_string(call->record.id)};
    grpc_event event = {0};

    operations[count++] = (grpc_op){
        .op = GRPC_OP_SEND_STATUS_FROM_SERVER,
        .data.send_status_from_server = {.trailing_metadata_count = 1,
                                         .trailing_metadata = &id,
                                         .status = (grpc_status_code)status.code,
                                         .status_details = &details},
    };
    if (start_batch(call, operations, count, &batch_tag)) {
        for (Pace pace = {0}; event.tag != &batch_tag;) {
            event = next_event_of_reply(call, &pace);
        }
    }
    if (!event.success) {
        grpc_call_cancel(call->handle, NULL);
    }
    grpc_slice_unref(details);
    grpc_slice_unref(id.value);
}

Status call_reserve(Call *call, size_t size)
{
    return charge_cover(&call->reply_charge, size);
}

Status call_reply(Call *call, const ProtobufCMessage *message)
{
    return call_reply_with_bulk(call, message, &(Bulk){0});
}

Status call_reply_with_bulk(Call *call, const ProtobufCMessage *message, const Bulk *bulk)
{
    TRY(call_reserve(call, message_size(message, bulk)));
    return message_encode_with_bulk(message, bulk, &call->reply);
}

Status call_start_sending(Call *call, const ProtobufCMessage *message)
{
    return call_start_sending_with_bulk(call, message, &(Bulk){0});
}

Status call_start_sending_with_bulk(Call *call, const ProtobufCMessage *message, const Bulk *bulk)
{
    grpc_op operations[2];
    void *tag = NULL;
    int has_succeeded = 0;

    grpc_byte_buffer_destroy(call->sent);
    call->sent = NULL;
    TRY(message_encode_with_bulk(message, bulk, &call->sent));

    /* With the cache, the first thing that completes on this thread wakes no other. */
    atomic_store(&call->is_sending, true);
    grpc_completion_queue_thread_local_cache_init(call->queue);
    if (!start_batch(call, operations, prepare_sending(call, call->sent, operations), &send_tag)) {
        note_completion(call, &send_tag, false);
    }
    if (grpc_completion_queue_thread_local_cache_flush(call->queue, &tag, &has_succeeded)) {
        note_completion(call, tag, has_succeeded != 0);
    }
    return atomic_load(&call->is_closed) ? closed() : success();
}

Status call_finish_sending(Call *call)
{
    for (Pace pace = {0}; atomic_load(&call->is_sending);) {
        next_event_of_reply(call, &pace);
    }
    grpc_byte_buffer_destroy(call->sent);
    call->sent = NULL;
    charge_release(&call->reply_charge);
    return atomic_load(&call->is_closed) ? closed() : success();
}

Status call_send(Call *call, const ProtobufCMessage *message)
{
    TRY(call_start_sending(call, message));
    return call_finish_sending(call);
}

/* The state of one call_receive. The relay's thread uses it too, through the Watcher. */
typedef struct {
    Call *call;
    Expectation expected;
    Status refusal;
} Reception;

static void admit_message(void *context, size_t size)
{
    Reception *reception = context;

    if (!failed(reception->refusal)) {
        reception->refusal = message_admit(&reception->expected, size);
    }
    if (failed(reception->refusal)) {
        call_abort(reception->call, reception->refusal);
    }
}

static Status await_message(Call *call, grpc_byte_buffer **received)
{
    grpc_op operation = {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = received};

    if (!start_batch(call, &operation, 1, &batch_tag)) {
        return closed();
    }

    for (;;) {
        grpc_event event = next_event(call, LONGEST_SILENCE / 10);

        if (event.tag == &batch_tag) {
            return event.success ? success() : closed();
        }
        if (inflow_silence(&call->peer->connection.inflow, call->stream_id) > LONGEST_SILENCE) {
            call_abort(call, failure(STATUS_UNAVAILABLE, "the rest of the message did not come"));
        }
    }
}

/* Until a call asks for a message, flow control lets only its first 64 KiB in. */
Status call_receive(Call *call, const ProtobufCMessageDescriptor *type, size_t largest,
                    ProtobufCMessage **message)
{
    Reception reception = {call, {type, largest, &call->request_charge}};
    Inflow *inflow = &call->peer->connection.inflow;
    grpc_byte_buffer *received = NULL;

    *message = NULL;
    atomic_store(&call->is_idle, true);
    inflow_watch(inflow, call->stream_id, (Watcher){admit_message, &reception});
    Status status = await_message(call, &received);
    inflow_watch(inflow, call->stream_id, (Watcher){0});
    atomic_store(&call->is_idle, false);

    if (failed(reception.refusal)) {
        grpc_byte_buffer_destroy(received);
        status = reception.refusal;
    } else if (received != NULL) {
        status = message_decode(received, &reception.expected, message);
    }
    if (*message == NULL) {
        charge_release(&call->request_charge);
    }
    return status;
}

void call_release(Call *call, ProtobufCMessage *message)
{
    message_free(message);
    charge_release(&call->request_charge);
}

void call_wake(Call *call)
{
    /* An empty batch completes at once, which is the C core's way to post to a queue. */
    pthread_mutex_lock(&call->mutex);
    if (!call->wake_is_queued) {
        call->wake_is_queued =
            grpc_call_start_batch(call->handle, NULL, 0, &wake_tag, NULL) == GRPC_CALL_OK;
    }
    pthread_mutex_unlock(&call->mutex);
}

Status call_wait(Call *call, double seconds)
{
    while (!call->was_woken && !atomic_load(&call->is_closed) &&
           next_event(call, seconds).tag != NULL) {
    }

    call->was_woken = false;
    return atomic_load(&call->is_closed) ? closed() : success();
}

Status call_check_open(Call *call)
{
    while (next_event(call, 0).tag != NULL) {
    }
    return atomic_load(&call->is_closed) ? closed() : success();
}
