/* Tells the listeners what their answers have gained since the last pass. */
#include "worker/engine/generation/tracking.h"

/* The values leave the answer first, because the listener may destroy it. */
static bool tell_listener(const Generation *generation, Answer *answer, Output *output)
{
    Buffer values = {0};

    if (output->finish == FINISH_LENGTH) {
        values = answer->values;
        answer->values = (Buffer){0};
        output->values = (const float *)values.data;
        output->value_count = values.size / sizeof(float);
    }

    bool goes_on = generation->request.listen(generation->request.context, output);
    buffer_free(&values);
    return goes_on;
}

/*
 * Gives the listener one output of the delta, and says whether another follows. A listener that has
 * heard the last ending may destroy the generation at once.
 */
static bool deliver(Answer *answer, size_t index)
{
    Generation *generation = answer->generation;
    Output output;
    Status status = answer_tell(answer, index, &output);

    if (failed(status)) {
        answer_fail(generation->engine, answer, status);
        output.finish = FINISH_ERROR;
    }
    if (output.finish == FINISH_ERROR) {
        status = answer->stream.failure;
    }
    output.index = (size_t)(answer - generation->answers);
    output.text = output.text.size > 0 ? output.text : text_of("");
    output.status = &status;

    bool is_last = output.finish != FINISH_NONE || index + 1 >= answer->delta.token_count;
    if (is_last) {
        answer->delta = (Delta){0};
        answer_set_undelivered(generation->engine, answer, false);
        generation->unfinished -= output.finish != FINISH_NONE;
    }
    /* An answer that has failed may still have a mask job running. */
    if (output.finish == FINISH_STOP || output.finish == FINISH_LENGTH) {
        answer_free_running_state(answer);
    }

    if (!tell_listener(generation, answer, &output)) {
        generation->was_declined = true;
        generation_cancel(generation);
        return false;
    }
    return !is_last;
}

bool generation_deliver(Engine *engine)
{
    bool has_delta = !TAILQ_EMPTY(&engine->undelivered);

    while (!TAILQ_EMPTY(&engine->undelivered)) {
        Answer *answer = TAILQ_FIRST(&engine->undelivered);
        size_t index = 0;

        while (deliver(answer, index)) {
            index++;
        }
    }
    return has_delta;
}
