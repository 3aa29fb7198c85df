#include "worker/text/output/reasoning.h"

#include <string.h>

#include "worker/text/output/channels.h"
#include "worker/text/output/text_decoder.h"

enum {
    /* The prompt's tail must hold a start marker spelled letter by letter, and some newlines. */
    TAIL_TOKENS = 32
};

/*
 * The first format is the default, since an adapter may have learnt it even if its model has not.
 */
static const ReasoningFormat formats[] = {
    {"<think>", "</think>", "\n\n"},
    {"[THINK]", "[/THINK]", "", .stays_in_history = true},                 /* Mistral */
    {"<|channel>thought\n", "<channel|>", "", .writes_empty_block = true}, /* Gemma 4 */
};

static const ReasoningFormat harmony = {HARMONY_CHANNEL CHANNEL_OF_REASONING HARMONY_MESSAGE,
                                        HARMONY_END, "", .has_channels = true};

static const ReasoningFormat *find_format(Text source, const Vocabulary *vocabulary)
{
    for (size_t index = 0; index < COUNT_OF(formats); index++) {
        if (marker_is_known(marker_at(text_of(formats[index].start)), source, vocabulary)) {
            return &formats[index];
        }
    }
    return NULL;
}

const ReasoningFormat *reasoning_format_of_template(Text source)
{
    return template_has_channels(source) ? &harmony : find_format(source, NULL);
}

static bool ends_with_words(Text text, const char *words)
{
    Text end = text_before_spaces(text_of(words));

    text = text_before_spaces(text);
    return text.size >= end.size && text_equals(text_after(text, text.size - end.size), end);
}

/* A template turns reasoning off by writing an empty block of it, or by opening another channel. */
static ReasoningMode mode_after(Text prompt, const ReasoningFormat *format)
{
    if (ends_with_words(prompt, format->start)) {
        return REASONING_OPEN;
    }

    bool may_start = format->has_channels ? ends_with_words(prompt, HARMONY_START HARMONY_ROLE)
                                          : !ends_with_words(prompt, format->end);
    return may_start ? REASONING_POSSIBLE : REASONING_NONE;
}

Status reasoning_recognize(Text source, const Vocabulary *vocabulary, const uint32_t *prompt,
                           size_t count, Reasoning *reasoning)
{
    const ReasoningFormat *format = reasoning_format_of_template(source);
    size_t tail_count = smaller(count, TAIL_TOKENS);
    Buffer tail = {0};
    Status status =
        decode_tokens(vocabulary, prompt + count - tail_count, tail_count, SPECIAL_KEEP, &tail);

    format = format != NULL ? format : find_format(text_of(""), vocabulary);
    *reasoning = (Reasoning){.format = format != NULL ? format : formats};
    reasoning->is_known = format != NULL;
    reasoning->mode = mode_after(text_of_buffer(&tail), reasoning->format);

    buffer_free(&tail);
    return status;
}

static bool take_start(const Reasoning *reasoning, Cursor *cursor)
{
    Cursor ahead = *cursor;
    bool is_there = cursor_take(&ahead, ANY_SPACES) && cursor_take(&ahead, reasoning->start.text);

    cursor->rest = is_there ? ahead.rest : cursor->rest;
    cursor->must_wait = ahead.must_wait;
    return is_there;
}

bool reasoning_take_empty_block(const Reasoning *reasoning, Cursor *cursor)
{
    Cursor ahead = *cursor;
    bool is_there = reasoning->mode == REASONING_POSSIBLE &&
                    reasoning->format->writes_empty_block && take_start(reasoning, &ahead) &&
                    cursor_take(&ahead, reasoning->end.text);

    cursor->rest = is_there ? ahead.rest : cursor->rest;
    cursor->must_wait = ahead.must_wait;
    return is_there;
}

/* A model may write less of the gap than its family does. */
static void take_gap(const char *gap, Cursor *cursor)
{
    while (!cursor_take(cursor, gap) && !cursor->must_wait) {
        gap++;
    }
}

bool reasoning_advance(const Reasoning *reasoning, ReasoningStage *stage, Cursor *cursor)
{
    ReasoningStage next = IN_ANSWER;

    if (*stage == IN_REASONING) {
        if (!cursor_take(cursor, reasoning->end.text)) {
            return false;
        }
        next = AFTER_REASONING;
    } else if (*stage == AFTER_REASONING) {
        take_gap(reasoning->format->gap, cursor);
    } else if (reasoning->mode == REASONING_OPEN ||
               (reasoning->mode == REASONING_POSSIBLE && take_start(reasoning, cursor))) {
        next = IN_REASONING;
    }

    *stage = cursor->must_wait ? *stage : next;
    return !cursor->must_wait;
}
