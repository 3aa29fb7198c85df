#include "worker/text/chat/turns.h"

#include <string.h>

static Status whole_if(bool is_whole)
{
    return is_whole ? success() : out_of_memory("a chat");
}

static void free_turn(Turn *turn)
{
    json_decref(turn->message);
    writing_free(&turn->content);
}

void turns_free(Turns *turns)
{
    for (size_t index = 0; index < turns_count(turns); index++) {
        free_turn(turns_at(turns, index));
    }
    buffer_free(&turns->items);
    buffer_free(&turns->spans);
}

Status turns_add(Turns *turns, json_t *message)
{
    TRY(whole_if(message != NULL));
    Status status = buffer_append(&turns->items, &(Turn){message}, sizeof(Turn));

    if (failed(status)) {
        json_decref(message);
    }
    return status;
}

size_t turns_count(const Turns *turns)
{
    return turns->items.size / sizeof(Turn);
}

Turn *turns_at(const Turns *turns, size_t index)
{
    return (Turn *)turns->items.data + index;
}

Turn *turns_last(const Turns *turns)
{
    return turns_count(turns) > 0 ? turns_at(turns, turns_count(turns) - 1) : NULL;
}

void turns_remove(Turns *turns, size_t index)
{
    Turn *turn = turns_at(turns, index);

    free_turn(turn);
    turns->items.size -= sizeof *turn;
    memmove(turn, turn + 1, turns->items.size - index * sizeof *turn);
}

static Status finish_turn(Turn *turn, Buffer *spans, json_t *messages)
{
    if (turn->has_new_content) {
        Text text = turn_text(turn);

        TRY(turn_set(turn, "content", json_stringn(text.data, text.size)));
        buffer_free(&turn->content.text);
    }
    TRY(buffer_append(spans, &turn->content.trusted, sizeof(Spans)));
    return whole_if(json_array_append(messages, turn->message) == 0);
}

Status turns_finish(Turns *turns, json_t **messages, const Spans **own_content)
{
    *messages = json_array();
    for (size_t index = 0; index < turns_count(turns); index++) {
        TRY(finish_turn(turns_at(turns, index), &turns->spans, *messages));
    }
    *own_content = (const Spans *)turns->spans.data;
    return success();
}

bool turn_has_role(const Turn *turn, const char *role)
{
    return turn != NULL && json_field_is(turn->message, "role", role);
}

Text turn_text(const Turn *turn)
{
    return turn->has_new_content ? text_of_buffer(&turn->content.text)
                                 : json_text(json_field(turn->message, "content"));
}

/* Returns the turn's own copy of its message, or NULL if out of memory. */
static json_t *own_message(Turn *turn)
{
    if (!turn->is_copy) {
        json_t *copy = json_copy_or_empty(turn->message);

        json_decref(turn->message);
        turn->message = copy;
        turn->is_copy = true;
    }
    return turn->message;
}

Status turn_set(Turn *turn, const char *field, json_t *value)
{
    return whole_if(json_object_set_new(own_message(turn), field, value) == 0);
}

Status turn_unset(Turn *turn, const char *field)
{
    json_object_del(own_message(turn), field);
    return whole_if(turn->message != NULL);
}

Status turn_clear(Turn *turn)
{
    writing_free(&turn->content);
    turn->content = (Writing){0};
    turn->has_new_content = false;
    return turn_set(turn, "content", json_string(""));
}

Status turn_extend(Turn *turn, const char *separator)
{
    if (!turn->has_new_content) {
        TRY(writing_add(&turn->content, turn_text(turn), false));
        turn->has_new_content = true;
    }
    return writing_add(&turn->content, text_of(turn_text(turn).size > 0 ? separator : ""), true);
}

Status turn_prepend(Turn *turn, Writing *start)
{
    TRY(turn_extend(turn, ""));
    TRY(writing_add_writing(start, &turn->content));

    /* The text is moved, not copied, so that joining many turns takes linear time. */
    writing_free(&turn->content);
    turn->content = *start;
    *start = (Writing){0};
    return success();
}

Status turn_join(Turn *first, Turn *second)
{
    TRY(turn_extend(first, turn_text(second).size > 0 ? "\n\n" : ""));
    TRY(turn_prepend(second, &first->content));
    return whole_if(json_object_update_missing(own_message(second), first->message) == 0);
}
