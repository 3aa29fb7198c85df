#include "worker/text/chat/final_message.h"

#include <string.h>

#include "common/characters.h"

/* A space is written after the mark. If that space is lost, the template trims messages. */
#define MARK "CONTINUE_FINAL_MESSAGE_TAG"

static Status refuse(const char *reason)
{
    return status_about(
        "continue_final_message",
        failure(STATUS_INVALID_ARGUMENT, "'continue_final_message' is set, but %s", reason));
}

static json_t *last_of(const json_t *list)
{
    return json_array_get(list, json_array_size(list) - 1);
}

static Text final_content(const json_t *messages)
{
    return json_text(json_field(last_of(messages), "content"));
}

Status final_message_mark(json_t *messages, json_t **marked)
{
    Text content = final_content(messages);

    if (!json_is_string(json_field(last_of(messages), "content"))) {
        return refuse("the final message has no text to continue");
    }

    json_t *list = json_array();
    json_t *message = json_object();
    bool is_whole =
        json_object_update(message, last_of(messages)) == 0 &&
        json_object_set_new(message, "content",
                            json_pack("s%+", content.data, content.size, MARK " ")) == 0 &&
        json_array_extend(list, messages) == 0 &&
        json_array_set(list, json_array_size(list) - 1, message) == 0;

    json_decref(message);
    if (!is_whole) {
        json_decref(list);
        return out_of_memory("a chat");
    }
    *marked = list;
    return success();
}

static const char *find(Text text, Text part)
{
    return memmem(text.data, text.size, part.data, part.size);
}

Status final_message_cut(const json_t *messages, Buffer *text)
{
    Text whole = text_of_buffer(text);
    const char *mark = NULL;

    /* Find the last mark, because a message may spell the mark too. */
    for (const char *next = find(whole, text_of(MARK)); next != NULL;
         next = find(text_after(whole, (size_t)(mark + 1 - whole.data)), text_of(MARK))) {
        mark = next;
    }

    Text content = strip_end(strip_start(final_content(messages), NULL), NULL);
    if (mark == NULL || find(whole, content) == NULL) {
        return refuse("the chat template leaves out or rewrites the final message");
    }

    Text kept = {whole.data, (size_t)(mark - whole.data)};
    text->size = mark[strlen(MARK)] == ' ' ? kept.size : strip_end(kept, NULL).size;
    text->data[text->size] = '\0';
    return success();
}
