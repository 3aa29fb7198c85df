#include "worker/text/output/channels.h"

#include "worker/text/output/text_decoder.h"

enum {
    /* This is room for the markers and the longest name of a tool, and as much again. */
    MAX_HEADER_SIZE = 512
};

typedef struct {
    bool has_channel;
    bool is_reasoning;
    Text recipient;
} Header;

static bool is_at(Cursor *cursor, const char *phrase)
{
    return cursor_is_at(cursor, phrase, (Text){0});
}

static bool is_between_messages(const Channels *channels, Cursor *cursor)
{
    return is_at(cursor, channels->end.text) || is_at(cursor, channels->start.text);
}

/* Returns the part of the text that a header may fill. It ends between two characters. */
static Cursor window_of(Cursor cursor)
{
    size_t size = MAX_HEADER_SIZE;

    if (cursor.rest.size <= size) {
        return cursor;
    }
    while (size > MAX_HEADER_SIZE - 3 && (cursor.rest.data[size] & 0xC0) == 0x80) {
        size--;
    }
    return (Cursor){{cursor.rest.data, size}, .is_last = true};
}

/* Takes the markup that comes before a header. Returns whether a header follows. */
static bool take_opening(const Channels *channels, Cursor *cursor)
{
    bool has_end = cursor_take(cursor, channels->end.text) && cursor_take(cursor, ANY_SPACES);

    return cursor_take(cursor, channels->start.text) || (has_end && is_at(cursor, HARMONY_ROLE)) ||
           is_at(cursor, channels->channel.text) || is_at(cursor, HARMONY_TO) ||
           is_at(cursor, channels->message.text);
}

/* Takes the text up to <|message|>, or up to the next message if that marker is missing. */
static Text take_words(const Channels *channels, Cursor *cursor)
{
    const char *start = cursor->rest.data;

    while (!is_at(cursor, channels->message.text) && !is_between_messages(channels, cursor) &&
           cursor->rest.size > 0) {
        cursor_take_byte(cursor);
    }
    return (Text){start, (size_t)(cursor->rest.data - start)};
}

/* If a header names two channels, the first counts. */
static void read_channel(Cursor *words, Header *header)
{
    bool is_reasoning = cursor_take(words, CHANNEL_OF_REASONING);
    bool is_known = is_reasoning || cursor_take(words, CHANNEL_OF_CALLS) ||
                    cursor_take(words, CHANNEL_OF_ANSWER);

    header->is_reasoning |= is_reasoning && !header->has_channel;
    header->has_channel |= is_known;
}

/* Takes one word of a header. Returns false if the next one is not a word that headers have. */
static bool read_word(const Channels *channels, Cursor *words, Header *header)
{
    static const char name_ends[] = {' ', '<', MARKER_ESCAPE, '\0'};
    static const char *const others[] = {" ", HARMONY_ROLE, "json", "JSON", "code"};

    if (cursor_take(words, channels->channel.text)) {
        read_channel(words, header);
        return true;
    }
    if (cursor_take(words, HARMONY_TO)) {
        header->recipient = words->rest.size > 0 ? cursor_take_run(words, name_ends) : text_of("");
        return true;
    }
    for (size_t index = 0; index < COUNT_OF(others); index++) {
        if (cursor_take(words, others[index])) {
            return true;
        }
    }
    return cursor_take(words, channels->constrain.text) ||
           cursor_take(words, channels->message.text);
}

/*
 * Unknown words before <|message|> are skipped. Without that marker, the message's text starts at
 * the first unknown word, unless that is only the beginning of a known one.
 */
static Header take_header(const Channels *channels, Cursor *cursor)
{
    Header header = {0};
    Cursor words = {take_words(channels, cursor)};
    bool is_whole = cursor_take(cursor, channels->message.text);

    while (words.rest.size > 0 && !words.must_wait) {
        if (read_word(channels, &words, &header) || words.must_wait) {
            continue;
        }
        if (!is_whole) {
            cursor->rest = (Text){words.rest.data, words.rest.size + cursor->rest.size};
            break;
        }
        cursor_take_byte(&words);
    }
    header.recipient = is_whole ? header.recipient : (Text){0};
    return header;
}

static bool is_at_message(const Channels *channels, ReasoningStage stage, Cursor *cursor)
{
    if (stage == IN_ANSWER && channels->ends_with_text) {
        return false;
    }
    return stage == BEFORE_REASONING || is_between_messages(channels, cursor) ||
           is_at(cursor, channels->channel.text);
}

bool channels_advance(const Channels *channels, ReasoningStage *stage, Cursor *cursor,
                      Text *function)
{
    Text prefix = text_of(HARMONY_FUNCTIONS);

    if (*stage == BEFORE_REASONING && channels->first_stage != BEFORE_REASONING) {
        *stage = channels->first_stage;
        return true;
    }
    if (!is_at_message(channels, *stage, cursor)) {
        return false;
    }

    Cursor ahead = window_of(*cursor);
    Header header = take_opening(channels, &ahead) ? take_header(channels, &ahead) : (Header){0};
    if (ahead.must_wait) {
        cursor->must_wait = true;
        return false;
    }

    /* The recipient makes a call, in any channel. */
    bool is_call = header.recipient.size > 0 && text_starts_with(header.recipient, prefix);
    *function = is_call ? text_after(header.recipient, prefix.size) : *function;
    *stage = header.is_reasoning && !is_call ? IN_REASONING : IN_ANSWER;
    cursor->rest = text_after(cursor->rest, (size_t)(ahead.rest.data - cursor->rest.data));
    return true;
}
