#include "worker/engine/mailbox.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    KEPT_TOKENS = 16
};

struct Mailbox {
    Courier *courier;
    Recipient reader;
    bool keeps_logprobs;
    OutputEvent taken; /* The reader's. */

    pthread_mutex_t mutex;
    bool has_lost_output;
    size_t count;
    OutputEvent waiting[];
};

static void free_event(OutputEvent *event)
{
    buffer_free(&event->scores);
    id_list_free(&event->tokens);
    buffer_free(&event->sampled);
    buffer_free(&event->text);
}

/* It keeps the memory for a few tokens, so that posting one allocates nothing. */
static void clear_event(OutputEvent *event)
{
    if (event->tokens.count > KEPT_TOKENS || event->scores.size > 0) {
        free_event(event);
    }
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

/* `taken` is clear, and `waiting` gets its memory in return. */
static void move_event(OutputEvent *waiting, OutputEvent *taken)
{
    IdList no_tokens = taken->tokens;

    taken->tokens = waiting->tokens;
    waiting->tokens = no_tokens;
    swap_buffers(&waiting->scores, &taken->scores);
    swap_buffers(&waiting->sampled, &taken->sampled);
    swap_buffers(&waiting->text, &taken->text);

    taken->cached_tokens = waiting->cached_tokens;
    taken->finish = waiting->finish;
    waiting->finish = FINISH_NONE;
    if (failed(waiting->status)) {
        taken->status = waiting->status;
    }
}

Status mailbox_create(size_t prompt_count, bool keeps_logprobs, Courier *courier, Recipient reader,
                      Mailbox **created)
{
    Mailbox *mailbox = calloc(1, sizeof *mailbox + prompt_count * sizeof(OutputEvent));
    if (mailbox == NULL) {
        return out_of_memory("the answers");
    }

    mailbox->courier = courier;
    mailbox->reader = reader;
    mailbox->keeps_logprobs = keeps_logprobs;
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

    courier_forget(mailbox->courier, &mailbox->reader);
    for (size_t index = 0; index < mailbox->count; index++) {
        free_event(&mailbox->waiting[index]);
    }
    free_event(&mailbox->taken);
    pthread_mutex_destroy(&mailbox->mutex);
    free(mailbox);
}

static Status add_to_event(OutputEvent *event, const Output *output, bool keeps_logprobs)
{
    if (output->score_count > 0) {
        TRY(buffer_append(&event->scores, output->scores, output->score_count * sizeof(Sampled)));
    }
    if (output->sampled != NULL) {
        TRY(id_list_push(&event->tokens, output->sampled->token));
    }
    if (output->sampled != NULL && keeps_logprobs) {
        TRY(buffer_append(&event->sampled, output->sampled, sizeof(Sampled)));
    }
    TRY(buffer_append(&event->text, output->text.data, output->text.size));
    event->finish = output->finish;
    event->cached_tokens = output->cached_tokens;
    if (failed(*output->status)) {
        event->status = *output->status;
    }
    return success();
}

bool mailbox_post(void *context, const Output *output)
{
    Mailbox *mailbox = context;

    pthread_mutex_lock(&mailbox->mutex);
    bool posted =
        !failed(add_to_event(&mailbox->waiting[output->index], output, mailbox->keeps_logprobs));
    mailbox->has_lost_output |= !posted;

    /* Inside the lock, because a reader that sees the last ending destroys the mailbox. */
    courier_list(mailbox->courier, &mailbox->reader);
    pthread_mutex_unlock(&mailbox->mutex);

    return posted;
}

Status mailbox_take(Mailbox *mailbox, size_t index, OutputEvent **event)
{
    OutputEvent *waiting = &mailbox->waiting[index];

    clear_event(&mailbox->taken);
    *event = NULL;

    pthread_mutex_lock(&mailbox->mutex);
    bool has_lost_output = mailbox->has_lost_output;
    if (waiting->scores.size > 0 || waiting->tokens.count > 0 || waiting->finish != FINISH_NONE) {
        move_event(waiting, &mailbox->taken);
        *event = &mailbox->taken;
    }
    pthread_mutex_unlock(&mailbox->mutex);

    return has_lost_output ? out_of_memory("an answer") : success();
}
