/* Decides which strings and keys the candidates allow, given those that are taken. */
#include "worker/constraints/match/level.h"

/* A string that is being read, as one candidate sees it. */
typedef struct {
    Workspace *workspace;
    const Level *outer;
    bool is_key;
    size_t size; /* The size in bytes of the decoded text so far. */

    /* The text is decoded from the bytes only if it has to be compared. */
    Text bytes;
    bool is_json;
} String;

static Text text_so_far(const String *string)
{
    return string->is_json && string->size < string->bytes.size
               ? unescape(string->workspace, string->bytes)
               : string->bytes;
}

static String string_up_to(const LevelReader *reader, const Level *level, size_t end)
{
    return (String){reader->workspace,
                    level->outer,
                    level->phase == PHASE_IN_KEY,
                    level->count,
                    {reader->answer.data + level->start, end - level->start},
                    level_quoting(level)->is_json};
}

Text string_text(const LevelReader *reader, const Level *level, size_t end)
{
    String string = string_up_to(reader, level, end);

    return text_so_far(&string);
}

static bool has_free_word(const String *string, const Candidate *candidate, WordSpan span)
{
    const Shape *shape = candidate->shape;

    for (size_t index = span.first; index < span.end; index++) {
        workspace_spend(string->workspace, 1);
        if (string->is_key
                ? may_write_name(string->outer, &string->outer->candidates[candidate->owner], index)
                : !shape->is_unique || !is_taken(string->workspace, string->outer, SHAPE_TEXT,
                                                 shape->words.items[index])) {
            return true;
        }
    }
    return false;
}

static WordSpan words_going_on(const String *string, const Candidate *candidate, Range range)
{
    char low[4];
    char high[4];

    return words_narrow(candidate->shape->words, candidate->span, string->size,
                        character_encode(range.first, low), character_encode(range.last, high));
}

/* Whether a rule's strings could all be taken. If not, there is no need to count them. */
static bool may_run_out(const Level *outer, const Shape *shape)
{
    return shape->is_unique && !shape->text->is_endless && outer->taken != NULL;
}

bool string_may_run_out(const Level *string)
{
    for (size_t index = 0; index < string->candidate_count; index++) {
        const Shape *shape = string->candidates[index].shape;

        if (shape->kind == SHAPE_TEXT && may_run_out(string->outer, shape)) {
            return true;
        }
    }
    return false;
}

/* Whether the rule has a string that is not taken, and whose next character is in the range. */
static bool has_free_text(const String *string, const Candidate *candidate, Range range)
{
    const TextRule *rule = candidate->shape->text;
    char bytes[2][4];
    Text low = character_encode(range.first, bytes[0]);
    Text high = character_encode(range.last, bytes[1]);
    size_t ways = text_rule_count(rule, candidate->place, range, string->outer->count + 1);

    workspace_spend(string->workspace, 10);
    if (ways == 0 || ways > string->outer->count) {
        return ways > 0;
    }

    Text text = text_so_far(string);
    for (const Taken *taken = string->outer->taken; taken != NULL && ways > 0;
         taken = taken->next) {
        workspace_spend(string->workspace, 2);
        if (taken->kind == SHAPE_TEXT && text_starts_with(taken->text, text)) {
            WordSpan span =
                words_narrow((Words){&taken->text, 1}, (WordSpan){0, 1}, text.size, low, high);

            ways -= span.first < span.end && text_rule_matches(rule, taken->text);
        }
    }
    return ways > 0;
}

static bool can_go_on(const String *string, const Candidate *candidate, Range range)
{
    const Shape *shape = candidate->shape;

    if (range.first > range.last) {
        return false;
    }
    if (shape->kind == SHAPE_WORDS) {
        return has_free_word(string, candidate, words_going_on(string, candidate, range));
    }
    return may_run_out(string->outer, shape)
               ? has_free_text(string, candidate, range)
               : text_rule_can_read(shape->text, candidate->place, range);
}

static bool can_end(const String *string, const Candidate *candidate)
{
    const Shape *shape = candidate->shape;

    if (shape->kind == SHAPE_WORDS) {
        uint32_t first = candidate->span.first;

        return first < candidate->span.end && shape->words.items[first].size == string->size &&
               has_free_word(string, candidate, (WordSpan){first, first + 1});
    }
    if (!text_rule_accepts(shape->text, candidate->place)) {
        return false;
    }
    if (!shape->is_unique) {
        return true;
    }

    Text text = text_so_far(string);
    const Shape *object = string->is_key ? string->outer->candidates[candidate->owner].shape : NULL;

    return !is_taken(string->workspace, string->outer, SHAPE_TEXT, text) &&
           (object == NULL || !words_have(object->object.keys[0].words, text));
}

/* A text rule's candidate always has some string left, but all such strings may be taken. */
static bool has_string_left(const String *string, const Candidate *candidate)
{
    if (candidate->shape->kind == SHAPE_WORDS) {
        return has_free_word(string, candidate, candidate->span);
    }
    return !may_run_out(string->outer, candidate->shape) ||
           can_go_on(string, candidate, ALL_CHARACTERS) || can_end(string, candidate);
}

bool string_can_start(Workspace *workspace, const Level *outer, const Candidate *candidate,
                      bool is_key)
{
    return has_string_left(&(String){workspace, outer, is_key, .bytes = text_of("")}, candidate);
}

/*
 * In a word from a list, such as an enum, printable ASCII is never written with \u. Otherwise a
 * model that wants a word which is not on the list would be left with a backslash as its likeliest
 * token.
 */
static bool can_escape(const String *string, const Candidate *candidate, Range range, bool is_bare)
{
    static const Range escapable[] = {
        {0, 0x1F}, {0x7F, LAST_CODE_POINT}, {'"', '"'}, {'/', '/'}, {'\\', '\\'}};

    for (size_t index = 0; index < (is_bare ? COUNT_OF(escapable) : 2); index++) {
        Range both = {(uint32_t)larger(range.first, escapable[index].first),
                      (uint32_t)smaller(range.last, escapable[index].last)};

        if (can_go_on(string, candidate, both)) {
            return true;
        }
    }
    return false;
}

static bool read_partial(const String *string, const Candidate *candidate,
                         const Character *character, Text bytes)
{
    bool is_limited = bytes.data[0] == '\\' && candidate->shape->kind == SHAPE_WORDS;

    for (size_t index = 0; index < character->range_count; index++) {
        Range range = character->ranges[index];

        if (is_limited ? can_escape(string, candidate, range, bytes.size == 1)
                       : can_go_on(string, candidate, range)) {
            return true;
        }
    }
    return false;
}

static bool read_whole(String string, Candidate *candidate, uint32_t code_point, Text bytes)
{
    if (candidate->shape->kind == SHAPE_TEXT) {
        if (!text_rule_read(candidate->shape->text, &candidate->place, code_point)) {
            return false;
        }
    } else if (bytes.size > 4 && code_point >= ' ' && code_point < 0x7F) {
        return false;
    } else {
        candidate->span = words_going_on(&string, candidate, (Range){code_point, code_point});
    }
    string.size += utf8_size(code_point);
    string.bytes.size += bytes.size;
    return has_string_left(&string, candidate);
}

Candidates candidates_after_character(const LevelReader *reader, const Level *level,
                                      const Character *character)
{
    size_t start = reader->answer.size - 1 - level->partial_size;
    String string = string_up_to(reader, level, start);
    Text bytes = text_after(reader->answer, start);
    Candidates left = candidates_allocate(reader->workspace, level->candidate_count);

    for (size_t index = 0; index < level->candidate_count; index++) {
        Candidate *candidate = &left.items[left.count];

        *candidate = level->candidates[index];
        left.count += character->kind == CHARACTER_WHOLE
                          ? read_whole(string, candidate, character->ranges[0].first, bytes)
                          : read_partial(&string, candidate, character, bytes);
    }
    return left;
}

Candidates candidates_at_string_end(const LevelReader *reader, const Level *level)
{
    String string = string_up_to(reader, level, reader->answer.size - 1);
    Candidates left = candidates_allocate(reader->workspace, level->candidate_count);

    for (size_t index = 0; index < level->candidate_count; index++) {
        if (can_end(&string, &level->candidates[index])) {
            left.items[left.count++] = level->candidates[index];
        }
    }
    return left;
}
