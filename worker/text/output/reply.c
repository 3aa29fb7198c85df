#include "worker/text/output/reply.h"

#include <string.h>

#include "common/system.h"

/* Appends to the last part, or to a new one if that is of another kind. */
static Status emit(Reply *reply, PartKind kind, Text text)
{
    size_t count = reply_part_count(reply);

    if (count == 0 || reply_part(reply, count - 1)->kind != kind) {
        TRY(buffer_append(&reply->parts, &(Part){kind}, sizeof(Part)));
    }
    return buffer_append(&reply_part(reply, reply_part_count(reply) - 1)->text, text.data,
                         text.size);
}

/* A marker that is a special token stays in the text, without its escape. */
static Status emit_text(Reply *reply, PartKind kind, Text text)
{
    while (text.size > 0) {
        const char *escape = memchr(text.data, MARKER_ESCAPE, text.size);
        size_t size = escape != NULL ? (size_t)(escape - text.data) : text.size;

        TRY(size > 0 ? emit(reply, kind, (Text){text.data, size}) : success());
        text = text_after(text, size + (escape != NULL));
    }
    return success();
}

static Status emit_pending(Reply *reply)
{
    Text pending = text_of_buffer(&reply->pending);

    reply->pending.size = 0;
    return emit_text(reply, PART_TEXT, pending);
}

static Status begin_call(Reply *reply, const char *name)
{
    Part call = {PART_CALL, .name = name, .call_index = reply->call_count++};
    uint64_t number = system_random();

    for (size_t index = 0; index < CALL_ID_SIZE; index++) {
        call.id[index] = CALL_ID_ALPHABET[number % strlen(CALL_ID_ALPHABET)];
        number /= strlen(CALL_ID_ALPHABET);
    }
    reply->pending.size = 0;
    return buffer_append(&reply->parts, &call, sizeof call);
}

/* Passes on what the reader of calls has found. */
static Status emit_call(Reply *reply)
{
    CallReader *reader = &reply->calls;
    Text json = text_of_buffer(&reader->json);

    if (reader->name == NULL) {
        return success();
    }
    TRY(reader->named_count > reply->call_count ? begin_call(reply, reader->name) : success());
    reader->json.size = 0;
    return emit(reply, PART_CALL, json);
}

/* The text that the cursor has taken since it stood at `start`. */
static Text taken_since(const char *start, const Cursor *cursor)
{
    return (Text){start, (size_t)(cursor->rest.data - start)};
}

static Status parse_calls(Reply *reply, Cursor *cursor)
{
    const char *start = cursor->rest.data;

    TRY(call_reader_step(&reply->calls, cursor));
    if (reply->call_count == 0) {
        TRY(buffer_append(&reply->pending, start, taken_since(start, cursor).size));
    }
    return emit_call(reply);
}

static void enter_calls(Reply *reply)
{
    reply->stage = IN_ANSWER;
    reply->is_in_calls = true;
    reply->calls.syntax = reply->syntax;
}

/* A candidate is text that looks like calls, but was generated without their constraint. */
typedef struct {
    Text calls;
    Text end;          /* The marker that ends the reasoning, if it follows them. */
    size_t valid_size; /* The size of the longest prefix that valid calls could start with. */
    bool is_refuted;
} Candidate;

/* The calls must be valid and end the answer. Only the reasoning's end and whitespace may follow.
 */
static Candidate judge(const Reply *reply, const Cursor *cursor)
{
    const CallChecker *checker = &reply->syntax->checker;
    Text end = text_of(reply->stage == IN_REASONING ? reply->syntax->reasoning.end.text : "");
    Text text = cursor->rest;
    const char *found = end.size > 0 ? memmem(text.data, text.size, end.data, end.size) : NULL;
    bool is_whole = false;

    Candidate candidate = found != NULL ? (Candidate){{text.data, (size_t)(found - text.data)}, end}
                                        : (Candidate){text, text_of("")};
    candidate.valid_size = checker->match_calls(checker->context, candidate.calls, &is_whole);

    Text after = text_after(text, candidate.calls.size + candidate.end.size);
    bool may_grow = found == NULL && !cursor->is_last;

    /* Text that may grow could end with a part of the marker. */
    candidate.is_refuted = may_grow ? candidate.valid_size + end.size < text.size
                                    : !is_whole || text_after_spaces(after).size > 0;
    return candidate;
}

/* A candidate is judged again each time that it has grown by a quarter, so the work is linear. */
static Status try_calls(Reply *reply, Cursor *cursor)
{
    Candidate candidate = {0};

    if (cursor->is_last || cursor->rest.size >= reply->next_check_size) {
        candidate = judge(reply, cursor);
        reply->next_check_size = cursor->rest.size + cursor->rest.size / 4;
    }
    if (candidate.is_refuted) {
        reply->refuted_size = reply->parsed_size + larger(candidate.valid_size, 1);
        reply->next_check_size = 0;
        return success();
    }
    if (!cursor->is_last) {
        cursor->must_wait = true;
        return success();
    }
    enter_calls(reply);
    return reply->syntax->reasoning.is_split ? success()
                                             : emit_text(reply, PART_TEXT, candidate.end);
}

/* Enters the calls if they start here. Otherwise the cursor must wait, or is at text. */
static Status look_for_calls(Reply *reply, Cursor *cursor)
{
    const ReplySyntax *syntax = reply->syntax;
    bool is_free = syntax->text_kind == TEXT_FREE;
    bool may_try = !reply->has_answer_text && reply->parsed_size >= reply->refuted_size;

    for (size_t index = 0; index < syntax->trigger_count; index++) {
        const Trigger *trigger = &syntax->triggers[index];
        bool is_binding = trigger->is_binding && reply->stage == IN_ANSWER;
        bool counts = is_binding ? is_free || !reply->has_answer_text : may_try;

        if (counts && cursor_is_at(cursor, trigger->phrase.text, text_of_buffer(&syntax->names))) {
            cursor->must_wait = false;
            if (!is_binding) {
                return try_calls(reply, cursor);
            }
            enter_calls(reply);
            break;
        }
    }
    return success();
}

/* Takes text up to where a trigger, whitespace before one, or the reasoning's end may start. */
static Text take_plain_text(const Reply *reply, Cursor *cursor)
{
    const ReplySyntax *syntax = reply->syntax;
    char stops[MAX_TRIGGERS + 4] = " \n";

    for (size_t index = 0; index < syntax->trigger_count; index++) {
        stops[2 + index] = syntax->triggers[index].phrase.text[0];
    }
    stops[2 + syntax->trigger_count] = syntax->reasoning.end.text[0];
    return cursor_take_run(cursor, stops);
}

static Status parse_text(Reply *reply, Cursor *cursor)
{
    TRY(look_for_calls(reply, cursor));
    if (reply->is_in_calls || cursor->must_wait) {
        return success();
    }

    char byte = cursor->rest.data[0];
    if (reply->syntax->format != NULL && (byte == ' ' || byte == '\n')) {
        return buffer_append(&reply->pending, &(char){cursor_take_byte(cursor)}, 1);
    }
    reply->has_answer_text = true;
    TRY(emit_pending(reply));
    return emit_text(reply, PART_TEXT, take_plain_text(reply, cursor));
}

/* Reasoning that is not split off stays in the text, with its markers. */
static Status parse_reasoning(Reply *reply, Cursor *cursor)
{
    const Reasoning *reasoning = &reply->syntax->reasoning;
    const char *start = cursor->rest.data;

    if (reply->stage == BEFORE_REASONING && reasoning_take_empty_block(reasoning, cursor)) {
        reply->stage = IN_ANSWER;
        return success();
    }
    if (!cursor->must_wait && reasoning_advance(reasoning, &reply->stage, cursor)) {
        Text markup = reasoning->is_split ? text_of("") : taken_since(start, cursor);

        return reply->stage == IN_ANSWER ? buffer_append(&reply->pending, markup.data, markup.size)
                                         : emit_text(reply, PART_TEXT, markup);
    }

    TRY(cursor->must_wait ? success() : look_for_calls(reply, cursor));
    if (reply->is_in_calls || cursor->must_wait) {
        return success();
    }
    return emit_text(reply, reasoning->is_split ? PART_REASONING : PART_TEXT,
                     take_plain_text(reply, cursor));
}

/* A newline parts the texts of two messages of one kind. */
static Status emit_message_text(Reply *reply, Text text)
{
    PartKind kind = reply->stage == IN_REASONING ? PART_REASONING : PART_TEXT;

    if (!reply->has_message_text && reply->has_earlier_message[kind]) {
        TRY(emit(reply, kind, text_of("\n")));
    }
    reply->has_message_text = reply->has_earlier_message[kind] = true;
    return emit_text(reply, kind, text);
}

/* A message to anyone but the request's tools is reasoning or text. */
static Status parse_messages(Reply *reply, Cursor *cursor)
{
    static const char marker_starts[] = {'<', MARKER_ESCAPE, '\0'};
    Text function = {0};

    if (channels_advance(&reply->syntax->channels, &reply->stage, cursor, &function)) {
        reply->has_message_text = false;
        call_reader_start_at_arguments(&reply->calls, reply->syntax, function);
        reply->is_in_calls = reply->calls.name != NULL;
        return emit_call(reply);
    }
    return cursor->must_wait ? success()
                             : emit_message_text(reply, cursor_take_run(cursor, marker_starts));
}

static Status parse_step(Reply *reply, Cursor *cursor)
{
    if (reply->is_in_calls) {
        return parse_calls(reply, cursor);
    }
    if (reasoning_has_channels(&reply->syntax->reasoning)) {
        return parse_messages(reply, cursor);
    }
    return reply->stage == IN_ANSWER ? parse_text(reply, cursor) : parse_reasoning(reply, cursor);
}

/* Returns how many of the noted tokens, from `first` on, start before the offset `end`. */
static size_t count_tokens_before(const Reply *reply, size_t first, size_t end)
{
    const size_t *starts = (const size_t *)reply->token_starts.data;
    size_t next = first;

    while (next < reply->token_starts.size / sizeof *starts && starts[next] < end) {
        next++;
    }
    return next - first;
}

/* A token counts as reasoning if it starts within the reasoning or its markers. */
static Status parse(Reply *reply, Cursor *cursor)
{
    size_t token_count = 0;

    while (cursor->rest.size > 0 && !cursor->must_wait) {
        const char *start = cursor->rest.data;
        bool was_reasoning = reply->stage == IN_REASONING;

        TRY(parse_step(reply, cursor));
        reply->parsed_size += taken_since(start, cursor).size;

        size_t count = count_tokens_before(reply, token_count, reply->parsed_size);
        reply->reasoning_tokens += was_reasoning || reply->stage == IN_REASONING ? count : 0;
        token_count += count;
    }
    if (cursor->is_last && reply->stage == IN_REASONING) {
        reply->reasoning_tokens += count_tokens_before(reply, token_count, SIZE_MAX);
    }
    buffer_remove_front(&reply->token_starts, token_count * sizeof(size_t));
    return success();
}

static Status note_token_starts(Reply *reply, const IdList *tokens)
{
    const ReplySyntax *syntax = reply->syntax;

    for (size_t index = 0; index < tokens->count; index++) {
        uint32_t token = tokens->items[index];
        bool is_marker = ids_contain(syntax->markers, syntax->marker_count, token);
        TokenBytes entry = vocabulary_entry(syntax->vocabulary, token);

        TRY(buffer_append(&reply->token_starts, &reply->tokens_size, sizeof(size_t)));
        reply->tokens_size += is_marker ? 1 + entry.special_size : entry.size;
    }
    return success();
}

Status reply_push(Reply *reply, Text text, const IdList *tokens, bool is_last)
{
    TRY(buffer_append(&reply->held, text.data, text.size));
    TRY(reply->syntax->reasoning.is_split ? note_token_starts(reply, tokens) : success());

    Cursor cursor = {text_of_buffer(&reply->held), is_last};
    TRY(parse(reply, &cursor));
    buffer_remove_front(&reply->held, reply->held.size - cursor.rest.size);

    if (!is_last) {
        return success();
    }
    if (reply->is_in_calls) {
        TRY(argument_reader_flush(&reply->calls.arguments, &reply->calls.json));
        TRY(emit_call(reply));
    }
    TRY(emit_pending(reply));
    return reply_part_count(reply) == 0 ? emit(reply, PART_TEXT, text_of("")) : success();
}

bool reply_is_within_call(const Reply *reply)
{
    return reply->is_in_calls && !call_reader_has_whole_call(&reply->calls);
}

static bool part_has_delta(const Part *part)
{
    return !part->was_announced || part->sent_size < part->text.size;
}

bool reply_has_delta(const Reply *reply)
{
    size_t count = reply_part_count(reply);

    return count > 0 && part_has_delta(reply_part(reply, count - 1));
}

bool reply_take_delta(Reply *reply, PartDelta *delta)
{
    size_t count = reply_part_count(reply);

    for (size_t index = reply->first_unsent; index < count; index++) {
        Part *part = reply_part(reply, index);

        reply->first_unsent = index;
        if (part_has_delta(part)) {
            *delta = (PartDelta){part, !part->was_announced,
                                 text_after(text_of_buffer(&part->text), part->sent_size)};
            part->was_announced = true;
            part->sent_size = part->text.size;
            return true;
        }
    }
    return false;
}

Status joined_deltas_add(JoinedDeltas *joined, const PartDelta *delta)
{
    return buffer_append(&joined->texts[delta->part->kind], delta->text.data, delta->text.size);
}

void joined_deltas_free(JoinedDeltas *joined)
{
    buffer_free(&joined->texts[PART_REASONING]);
    buffer_free(&joined->texts[PART_TEXT]);
}

void reply_free(Reply *reply)
{
    for (size_t index = 0; index < reply_part_count(reply); index++) {
        buffer_free(&reply_part(reply, index)->text);
    }
    buffer_free(&reply->parts);
    buffer_free(&reply->held);
    buffer_free(&reply->pending);
    buffer_free(&reply->token_starts);
    call_reader_free(&reply->calls);
}
