#include "worker/text/chat/chat_encoding.h"

#include "common/cancellation.h"
#include "common/characters.h"
#include "worker/text/jinja/writing.h"
#include "worker/text/output/markers.h"

static bool has_special_token(const Vocabulary *vocabulary, const IdList *tokens)
{
    for (size_t index = 0; index < tokens->count; index++) {
        if (vocabulary_entry(vocabulary, tokens->items[index]).special_size > 0) {
            return true;
        }
    }
    return false;
}

/*
 * Returns a token's "core": its spelling without white space at either end, which tokenizers add
 * and drop.
 */
static Text core_of(const Vocabulary *vocabulary, uint32_t token)
{
    return text_before_spaces(text_after_spaces(vocabulary_spelling(vocabulary, token)));
}

/*
 * Returns the size of the prefix of `text` that spells all of `cores`, with any white space between
 * them, or 0 if there is none. The text must not be empty.
 */
static size_t match_cores(const Buffer *cores, Text text)
{
    const Text *core = (const Text *)cores->data;
    Text rest = text;

    if (cores->size == 0 || text.data[0] != core[0].data[0]) {
        return 0;
    }
    for (size_t index = 0; index < cores->size / sizeof *core; index++) {
        rest = index > 0 ? text_after_spaces(rest) : rest;
        if (!text_starts_with(rest, core[index])) {
            return 0;
        }
        rest = text_after(rest, core[index].size);
    }
    return text.size - rest.size;
}

static Status list_cores(const ChatEncoder *encoder, Buffer *cores)
{
    for (size_t index = 0; index < encoder->invocation->count; index++) {
        Text core =
            core_of(tokenizer_vocabulary(encoder->tokenizer), encoder->invocation->items[index]);

        TRY(buffer_append(cores, &core, core.size > 0 ? sizeof core : 0));
    }
    return success();
}

/* Fills `widened` with the writing's trusted spans, and with each place that spells `cores`. */
static Status add_matches(const Writing *writing, const Buffer *cores, Spans *widened)
{
    Text text = text_of_buffer(&writing->text);
    size_t next = 0;

    for (size_t offset = 0; offset < text.size; offset++) {
        size_t size = match_cores(cores, text_after(text, offset));

        if (next < spans_count(&writing->trusted) &&
            spans_at(&writing->trusted, next).start == offset) {
            TRY(spans_add(widened, spans_at(&writing->trusted, next++)));
        }
        if (size > 0) {
            TRY(spans_add(widened, (Span){offset, offset + size}));
        }
        if (offset % 4096 == 0) {
            TRY(cancellation_check());
        }
    }
    return success();
}

static Status trust_invocations(const ChatEncoder *encoder, Writing *writing)
{
    Buffer cores = {0};
    Spans widened = {0};

    if (!has_special_token(tokenizer_vocabulary(encoder->tokenizer), encoder->invocation)) {
        return success();
    }

    Status status = list_cores(encoder, &cores);
    if (!failed(status)) {
        status = add_matches(writing, &cores, &widened);
    }
    buffer_free(&cores);
    spans_free(&writing->trusted);
    writing->trusted = widened;
    return status;
}

static Status write_and_encode(const ChatEncoder *encoder, const Chat *chat, TokenLimits limits,
                               Writing *writing, IdList *tokens)
{
    /* The template has written BOS, if the model wants one. */
    EncodingOptions options = {chat->adds_special_tokens, limits};

    TRY(chat_write(encoder->format, chat, writing));
    if (!chat->parses_special_tokens) {
        TRY(trust_invocations(encoder, writing));
        options.trusted = &writing->trusted;
    }
    return tokenizer_encode(encoder->tokenizer, text_of_buffer(&writing->text), options, tokens);
}

Status chat_encode(const ChatEncoder *encoder, const Chat *chat, TokenLimits limits, Buffer *text,
                   IdList *tokens)
{
    Writing writing = {*text};
    Status status = write_and_encode(encoder, chat, limits, &writing, tokens);

    spans_free(&writing.trusted);
    *text = writing.text;
    return status;
}
