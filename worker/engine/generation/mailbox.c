#include "worker/engine/generation/mailbox.h"

#include <pthread.h>

#include "common/memory_tracker.h"
#include "common/sizes.h"

enum {
    KEPT_TOKENS = 16,
    KEPT_EXPERTS_SIZE = 2048,
};

/* What one prompt has for the reader. */
typedef struct {
    OutputEvent event;
    size_t taken_count; /* How many of the event's tokens have already gone out in slices. */
    IdList text_ends;   /* The text's size after each `tokens_per_end` tokens. */
} Waiting;

struct Mailbox {
    OutputThread *output_thread;
    Recipient reader;
    bool keeps_logprobs;
    size_t tokens_per_end;
    MemoryTracker *tracker;

    /* Only the reader uses these fields. */
    OutputEvent taken;
    size_t tokens_per_event; /* A multiple of `tokens_per_end`. */
    size_t backlog_count;    /* The number of prompts whose `taken_count` is not zero. */

    pthread_mutex_t mutex;
    bool has_lost_output;
    size_t count;
    Waiting waiting[];
};

static void free_event(OutputEvent *event)
{
    buffer_free(&event->scores);
    buffer_free(&event->experts);
    id_list_free(&event->tokens);
    buffer_free(&event->sampled);
    buffer_free(&event->text);
    buffer_free(&event->values);
}

/* Keeps the memory for a few tokens, so that posting one allocates nothing. */
static void clear_event(OutputEvent *event)
{
    if (event->tokens.count > KEPT_TOKENS || event->scores.size > 0 || event->values.size > 0 ||
        event->experts.size > KEPT_EXPERTS_SIZE) {
        free_event(event);
    }
    event->experts.size = 0;
    event->tokens.count = 0;
    event->sampled.size = 0;
    event->text.size = 0;
    event->finish = FINISH_NONE;
    event->status = success();
}

static void swap_buffers(Buffer *first, Buffer *second)
{
    Buffer kept = *first;

    *first = *second;
    *second = kept;
}

static void move_ending(OutputEvent *waiting, OutputEvent *taken)
{
    taken->cached_tokens = waiting->cached_tokens;
    taken->finish = waiting->finish;
    taken->stop = waiting->stop;
    swap_buffers(&waiting->values, &taken->values);
    waiting->finish = FINISH_NONE;
    if (failed(waiting->status)) {
        taken->status = waiting->status;
    }
}

/* `taken` must be empty. The two swap their memory. */
static void move_event(OutputEvent *waiting, OutputEvent *taken)
{
    IdList no_tokens = taken->tokens;

    taken->tokens = waiting->tokens;
    waiting->tokens = no_tokens;
    swap_buffers(&waiting->sampled, &taken->sampled);
    swap_buffers(&waiting->text, &taken->text);
    move_ending(waiting, taken);
}

Status mailbox_create(size_t prompt_count, bool keeps_logprobs, OutputThread *output_thread,
                      Recipient reader, Mailbox **created)
{
    Mailbox *mailbox = tracked_calloc(1, sizeof *mailbox + prompt_count * sizeof(Waiting));
    if (mailbox == NULL) {
        return out_of_memory("the answers");
    }

    mailbox->output_thread = output_thread;
    mailbox->reader = reader;
    mailbox->keeps_logprobs = keeps_logprobs;
    mailbox->tokens_per_end = keeps_logprobs ? 1 : TOKENS_PER_EVENT;
    mailbox->tokens_per_event = keeps_logprobs ? LOGPROBS_PER_EVENT : TOKENS_PER_EVENT;
    mailbox->tracker = memory_tracker_current();
    mailbox->count = prompt_count;
    pthread_mutex_init(&mailbox->mutex, NULL);
    *created = mailbox;
    return success();
}

void mailbox_destroy(Mailbox *mailbox)
{
    if (mailbox == NULL) {
        return;
    }

    output_thread_forget(mailbox->output_thread, &mailbox->reader);
    for (size_t index = 0; index < mailbox->count; index++) {
        free_event(&mailbox->waiting[index].event);
        id_list_free(&mailbox->waiting[index].text_ends);
    }
    free_event(&mailbox->taken);
    pthread_mutex_destroy(&mailbox->mutex);
    tracked_free(mailbox);
}

static Status add_to_event(OutputEvent *event, const Output *output, bool keeps_logprobs)
{
    if (output->score_count > 0) {
        TRY(buffer_append(&event->scores, output->scores, output->score_count * sizeof(Sampled)));
    }
    if (output->experts.token_count > 0) {
        TRY(buffer_append(&event->experts, output->experts.ids,
                          routed_experts_size(output->experts)));
    }
    if (output->value_count > 0) {
        TRY(buffer_append(&event->values, output->values, output->value_count * sizeof(float)));
    }
    if (output->sampled != NULL) {
        TRY(id_list_push(&event->tokens, output->sampled->token));
    }
    if (output->sampled != NULL && keeps_logprobs) {
        TRY(buffer_append(&event->sampled, output->sampled, sizeof(Sampled)));
    }
    TRY(buffer_append(&event->text, output->text.data, output->text.size));
    event->finish = output->finish;
    event->stop = output->stop;
    event->cached_tokens = output->cached_tokens;
    if (failed(*output->status)) {
        event->status = *output->status;
    }
    return success();
}

static Status add_to_waiting(const Mailbox *mailbox, const Output *output, Waiting *waiting)
{
    OutputEvent *event = &waiting->event;

    TRY(add_to_event(event, output, mailbox->keeps_logprobs));
    return output->sampled != NULL && event->tokens.count % mailbox->tokens_per_end == 0
               ? id_list_push(&waiting->text_ends, (uint32_t)event->text.size)
               : success();
}

bool mailbox_post(void *context, const Output *output)
{
    Mailbox *mailbox = context;
    MemoryTracker *previous = memory_tracker_set(mailbox->tracker);

    pthread_mutex_lock(&mailbox->mutex);
    bool posted = !failed(add_to_waiting(mailbox, output, &mailbox->waiting[output->index]));
    mailbox->has_lost_output |= !posted;

    /* This is inside the lock, because a reader that sees the last ending destroys the mailbox. */
    output_thread_list(mailbox->output_thread, &mailbox->reader);
    pthread_mutex_unlock(&mailbox->mutex);

    memory_tracker_set(previous);
    return posted;
}

/* Returns the size of the first tokens' text. Their number is a multiple of `tokens_per_end`. */
static size_t text_size_of(const Mailbox *mailbox, const Waiting *waiting, size_t token_count)
{
    return token_count > 0 ? waiting->text_ends.items[token_count / mailbox->tokens_per_end - 1]
                           : 0;
}

/* Copies the tokens from `taken_count` up to `end`, with their logprobs and their text. */
static Status copy_slice(Mailbox *mailbox, const Waiting *waiting, size_t end)
{
    const OutputEvent *event = &waiting->event;
    OutputEvent *taken = &mailbox->taken;
    size_t first = waiting->taken_count;
    size_t text_start = text_size_of(mailbox, waiting, first);
    size_t text_end =
        end < event->tokens.count ? text_size_of(mailbox, waiting, end) : event->text.size;

    TRY(id_list_extend(&taken->tokens, event->tokens.items + first, end - first));
    if (mailbox->keeps_logprobs) {
        TRY(buffer_append(&taken->sampled, (const Sampled *)event->sampled.data + first,
                          (end - first) * sizeof(Sampled)));
    }
    return buffer_append(&taken->text, event->text.data + text_start, text_end - text_start);
}

static Status take_slice(Mailbox *mailbox, Waiting *waiting)
{
    size_t count = waiting->event.tokens.count;
    size_t end = smaller(count, waiting->taken_count + mailbox->tokens_per_event);

    TRY(copy_slice(mailbox, waiting, end));
    mailbox->backlog_count += waiting->taken_count == 0;
    waiting->taken_count = end;

    if (end == count) {
        move_ending(&waiting->event, &mailbox->taken);
        free_event(&waiting->event);
        id_list_free(&waiting->text_ends);
        waiting->taken_count = 0;
        mailbox->backlog_count--;
    }
    return success();
}

static Status take_waiting(Mailbox *mailbox, Waiting *waiting, OutputEvent **taken)
{
    OutputEvent *event = &waiting->event;

    if (mailbox->has_lost_output) {
        return out_of_memory("an answer");
    }
    if (event->scores.size == 0 && event->experts.size == 0 && event->tokens.count == 0 &&
        event->finish == FINISH_NONE) {
        return success();
    }

    *taken = &mailbox->taken;
    swap_buffers(&event->scores, &mailbox->taken.scores);
    swap_buffers(&event->experts, &mailbox->taken.experts);
    if (waiting->taken_count > 0 || event->tokens.count > mailbox->tokens_per_event) {
        return take_slice(mailbox, waiting);
    }
    move_event(event, &mailbox->taken);
    waiting->text_ends.count = 0;
    return success();
}

Status mailbox_take(Mailbox *mailbox, size_t index, OutputEvent **event)
{
    MemoryTracker *previous = memory_tracker_set(mailbox->tracker);

    clear_event(&mailbox->taken);
    *event = NULL;

    pthread_mutex_lock(&mailbox->mutex);
    Status status = take_waiting(mailbox, &mailbox->waiting[index], event);
    pthread_mutex_unlock(&mailbox->mutex);

    memory_tracker_set(previous);
    return status;
}

bool mailbox_has_backlog(const Mailbox *mailbox)
{
    return mailbox->backlog_count > 0;
}

void mailbox_limit_logprobs(Mailbox *mailbox, size_t tokens_per_event)
{
    if (mailbox->keeps_logprobs) {
        mailbox->tokens_per_event = tokens_per_event;
    }
}
