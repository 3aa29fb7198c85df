/* Reads the syntax of a value: its brackets, commas, quotes and whitespace, in each notation. */
#include <string.h>

#include "worker/constraints/match/level.h"

#define GEMMA_MARKER "\xFF" GEMMA_QUOTE

static const Notation json_in_tags = {
    .key = {"\"", "\"", XML_VALUE_END, true},
    .string = {"\"", "\"", XML_VALUE_END, true},
    .inner = &json_in_tags,
};

static const Notation notations[] = {
    [NOTATION_JSON] = {.key = {"\"", "\"", "", true},
                       .string = {"\"", "\"", "", true},
                       .inner = &notations[NOTATION_JSON]},
    [NOTATION_XML] = {.key = {XML_KEY_START, XML_KEY_END, ">"},
                      .string = {"", "", XML_VALUE_END},
                      .is_tagged = true,
                      .inner = &json_in_tags},
    [NOTATION_GEMMA] = {.key = {"", ":", ":"},
                        .string = {GEMMA_MARKER, GEMMA_MARKER, ""},
                        .inner = &notations[NOTATION_GEMMA]},
    [NOTATION_GEMMA_SPELLED] = {.key = {"", ":", ":"},
                                .string = {GEMMA_QUOTE, GEMMA_QUOTE, GEMMA_QUOTE},
                                .inner = &notations[NOTATION_GEMMA_SPELLED]},
};

static char last_byte(const LevelReader *reader)
{
    return reader->answer.data[reader->answer.size - 1];
}

static Level *allocate_level(Workspace *workspace, const Level *original)
{
    return memcpy(workspace_borrow(workspace, 1, sizeof(Level)), original, sizeof(Level));
}

Level *level_with(Workspace *workspace, const Level *level, Phase phase, Candidates candidates)
{
    if (candidates.count == 0) {
        return NULL;
    }

    Level *next = allocate_level(workspace, level);
    next->candidates = candidates.items;
    next->candidate_count = candidates.count;
    next->phase = (uint8_t)phase;
    next->spaces = 0;
    return next;
}

static Level *in_phase(Workspace *workspace, const Level *level, Phase phase)
{
    Level *next = allocate_level(workspace, level);

    next->phase = (uint8_t)phase;
    next->spaces = 0;
    return next;
}

static void add_successor(LevelReader *reader, Level *level)
{
    if (level != NULL) {
        reader->successors[reader->successor_count++] = level;
    }
}

/* The byte that is being read is the first of `bytes`, and the rest must follow. */
static Level *expecting_rest(Level *level, const char *bytes)
{
    if (level != NULL) {
        level->pending = bytes[1] != '\0' ? bytes + 1 : NULL;
    }
    return level;
}

static Level *open_level(Workspace *workspace, Level *outer, Phase phase, Candidates candidates,
                         size_t start)
{
    Level level = {outer, phase == PHASE_OPENED ? outer->notation->inner : outer->notation,
                   .start = (uint32_t)start};

    return level_with(workspace, &level, phase, candidates);
}

static Taken *make_taken(Workspace *workspace, ShapeKind kind, Text text, Taken *next)
{
    Taken *taken = workspace_borrow(workspace, 1, sizeof *taken + text.size);

    *taken = (Taken){kind, {memcpy(taken + 1, text.data, text.size), text.size}, next};
    return taken;
}

static bool must_be_remembered(Candidates values)
{
    bool is_unique = false;

    for (size_t index = 0; index < values.count; index++) {
        is_unique |= values.items[index].shape->is_unique;
    }
    return is_unique;
}

/* Returns the outer level as it is after one of its values has ended with these candidates. */
static Level *end_value(Workspace *workspace, const Level *outer, Candidates values)
{
    Level *next = values.count == 0 ? NULL
                                    : level_with(workspace, outer, PHASE_AFTER_VALUE,
                                                 candidates_after_value(workspace, outer, values));
    if (next != NULL) {
        next->count++;
    }
    return next;
}

static Level *end_scalar(Workspace *workspace, const Level *outer, Candidates values,
                         ShapeKind kind, Text text)
{
    Level *next = end_value(workspace, outer, values);

    if (next != NULL && must_be_remembered(values)) {
        next->taken = make_taken(workspace, kind, text, next->taken);
    }
    return next;
}

static Level *end_string(const LevelReader *reader, const Level *string)
{
    Workspace *workspace = reader->workspace;
    Candidates ended = candidates_at_string_end(reader, string);
    Level *next = NULL;

    if (string->phase == PHASE_IN_STRING) {
        next = end_value(workspace, string->outer, ended);
    } else {
        next = level_with(workspace, string->outer,
                          string->notation->key.is_json ? PHASE_BEFORE_COLON : PHASE_BEFORE_VALUE,
                          candidates_after_key(workspace, string->outer, ended));
    }
    if (next != NULL && must_be_remembered(ended)) {
        next->taken = make_taken(workspace, SHAPE_TEXT,
                                 string_text(reader, string, reader->answer.size - 1), next->taken);
    }
    return next;
}

/* A tag's value is followed by an optional newline and the end tag. */
static Level *read_end_tag(const LevelReader *reader, const Level *object)
{
    static const char bytes[] = "\n" XML_VALUE_END "\n";
    char byte = last_byte(reader);

    if (object == NULL || (byte != bytes[0] && byte != bytes[1])) {
        return NULL;
    }
    return expecting_rest(in_phase(reader->workspace, object, PHASE_OPENED),
                          bytes + (byte == bytes[1]));
}

static Level *read_string_end(const LevelReader *reader, const Level *string)
{
    const char *closing = level_quoting(string)->closing;
    char byte = last_byte(reader);

    if (closing[0] != '\0') {
        return byte == closing[0] ? expecting_rest(end_string(reader, string), closing) : NULL;
    }

    /* A newline just before the end tag is not part of the string. */
    bool is_after_newline =
        string->count > 0 && reader->answer.data[reader->answer.size - 2] == '\n';
    return byte == '\n' || (byte == XML_VALUE_END[0] && !is_after_newline)
               ? read_end_tag(reader, end_string(reader, string))
               : NULL;
}

static Level *read_character(const LevelReader *reader, const Level *string)
{
    const Quoting *quoting = level_quoting(string);
    const char *stop = quoting->stop;
    char byte = last_byte(reader);
    Character character =
        character_decode(text_after(reader->answer, reader->answer.size - 1 - string->partial_size),
                         quoting->is_json);

    /* The first byte of a stop occurs nowhere else in it, so a failed match restarts simply. */
    size_t stop_size = byte == stop[string->stop_size] ? string->stop_size + 1U : byte == stop[0];
    if (stop[0] == '\0') {
        stop_size = 0;
    }
    if (character.kind == CHARACTER_INVALID || (stop_size > 0 && stop[stop_size] == '\0')) {
        return NULL;
    }

    Level *next = level_with(reader->workspace, string, string->phase,
                             candidates_after_character(reader, string, &character));
    if (next != NULL) {
        bool is_whole = character.kind == CHARACTER_WHOLE;

        next->stop_size = (uint8_t)stop_size;
        next->partial_size = is_whole ? 0 : string->partial_size + 1;
        next->count += is_whole ? utf8_size(character.ranges[0].first) : 0;
    }
    return next;
}

/*
 * A string in an XML tag has no opening quote. Its level is opened together with the tag, so that a
 * slice (see slice.h) can supply the mask of its first token.
 */
static Level *start_tagged_string(const LevelReader *reader, Level *object)
{
    Level *outer = allocate_level(reader->workspace, object);
    Level *string = open_level(reader->workspace, outer, PHASE_IN_STRING,
                               candidates_of_value(reader->workspace, outer, SHAPE_TEXT),
                               reader->answer.size - 1 + strlen(XML_KEY_END));

    outer->pending = NULL;
    return expecting_rest(string, XML_KEY_END);
}

static void read_in_string(LevelReader *reader, const Level *string)
{
    if (string->partial_size == 0) {
        Level *outer = read_string_end(reader, string);

        add_successor(reader, outer);
        if (outer != NULL && outer->notation->is_tagged && string->phase == PHASE_IN_KEY) {
            add_successor(reader, start_tagged_string(reader, outer));
        }
    }
    add_successor(reader, read_character(reader, string));
}

static void start_string(LevelReader *reader, Level *outer, Phase phase)
{
    Workspace *workspace = reader->workspace;
    const char *opening =
        phase == PHASE_IN_KEY ? outer->notation->key.opening : outer->notation->string.opening;

    if (opening[0] != '\0' && opening[0] != last_byte(reader)) {
        return;
    }

    Candidates candidates = phase == PHASE_IN_KEY
                                ? candidates_of_key(workspace, outer)
                                : candidates_of_value(workspace, outer, SHAPE_TEXT);
    Level *string =
        open_level(workspace, outer, phase, candidates, reader->answer.size - 1 + strlen(opening));

    if (opening[0] != '\0') {
        add_successor(reader, expecting_rest(string, opening));
    } else if (string != NULL) {
        read_in_string(reader, string);
    }
}

static Level *read_in_number(const LevelReader *reader, const Level *number)
{
    Text text = text_after(reader->answer, number->start);

    return level_with(reader->workspace, number, PHASE_IN_NUMBER,
                      candidates_of_number(reader->workspace, number, text, false));
}

static Level *end_number(const LevelReader *reader, const Level *number, size_t end)
{
    Text text = {reader->answer.data + number->start, end - number->start};

    return end_scalar(reader->workspace, number->outer,
                      candidates_of_number(reader->workspace, number, text, true), SHAPE_NUMBER,
                      text);
}

static Level *start_literal(const LevelReader *reader, const Level *outer)
{
    /* Templates write the last three spellings into XML tags, as Python prints them. */
    static const char *const literals[] = {"null", "false", "true", "None", "False", "True"};

    for (size_t index = 0; index < (outer->notation->is_tagged ? 6 : 3); index++) {
        ShapeKind kind = SHAPE_NULL + index % 3;

        if (literals[index][0] == last_byte(reader)) {
            Candidates values = candidates_of_value(reader->workspace, outer, kind);

            return expecting_rest(end_scalar(reader->workspace, outer, values, kind, text_of("")),
                                  literals[index]);
        }
    }
    return NULL;
}

static bool is_digit(char byte)
{
    return byte >= '0' && byte <= '9';
}

static void start_value(LevelReader *reader, Level *outer)
{
    Workspace *workspace = reader->workspace;
    char byte = last_byte(reader);

    if (byte == '[' || byte == '{') {
        Candidates candidates =
            candidates_of_value(workspace, outer, byte == '[' ? SHAPE_ARRAY : SHAPE_OBJECT);

        add_successor(reader, open_level(workspace, outer, PHASE_OPENED, candidates, 0));
    } else if (byte == '-' || is_digit(byte)) {
        Level *number = open_level(workspace, outer, PHASE_IN_NUMBER,
                                   candidates_of_value(workspace, outer, SHAPE_NUMBER),
                                   reader->answer.size - 1);

        add_successor(reader, number != NULL ? read_in_number(reader, number) : NULL);
    } else {
        add_successor(reader, start_literal(reader, outer));
    }
    if (!outer->notation->is_tagged) {
        start_string(reader, outer, PHASE_IN_STRING);
    }
}

static bool is_array(const Level *container)
{
    return container->candidates[0].shape->kind == SHAPE_ARRAY;
}

/* Returns the container's level before one more member, or NULL if it can have no more. */
static Level *before_member(Workspace *workspace, const Level *container)
{
    if (is_array(container)) {
        return level_with(workspace, container, PHASE_BEFORE_VALUE,
                          candidates_before_item(workspace, container));
    }
    return candidates_of_key(workspace, container).count > 0
               ? in_phase(workspace, container, PHASE_BEFORE_KEY)
               : NULL;
}

static void start_member(LevelReader *reader, Level *container)
{
    if (is_array(container)) {
        container = before_member(reader->workspace, container);
        if (container != NULL) {
            start_value(reader, container);
        }
    } else if (last_byte(reader) != '}') {
        start_string(reader, container, PHASE_IN_KEY);
    }
}

static void read_in_brackets(LevelReader *reader, Level *level)
{
    Workspace *workspace = reader->workspace;
    char byte = last_byte(reader);
    bool may_close = level->phase == PHASE_OPENED || level->phase == PHASE_AFTER_VALUE;

    if (is_json_space(byte)) {
        if (level->spaces < MAX_WHITESPACE) {
            level = allocate_level(workspace, level);
            level->spaces++;
            add_successor(reader, level);
        }
    } else if (may_close && byte == (is_array(level) ? ']' : '}')) {
        add_successor(reader,
                      end_value(workspace, level->outer, candidates_at_closing(workspace, level)));
    } else if (level->phase == PHASE_AFTER_VALUE) {
        add_successor(reader, byte == ',' ? before_member(workspace, level) : NULL);
    } else if (level->phase == PHASE_BEFORE_COLON) {
        add_successor(reader, byte == ':' ? in_phase(workspace, level, PHASE_BEFORE_VALUE) : NULL);
    } else if (level->phase == PHASE_BEFORE_VALUE) {
        start_value(reader, level);
    } else {
        start_member(reader, level);
    }
}

/* Reads a byte between the members of the root, an array or an object. */
static void read_in_container(LevelReader *reader, Level *level)
{
    if (level->outer != NULL && !level->notation->is_tagged) {
        read_in_brackets(reader, level);
    } else if (level->phase == PHASE_BEFORE_VALUE) {
        start_value(reader, level);
    } else if (level->phase == PHASE_OPENED) {
        start_string(reader, level, PHASE_IN_KEY);
    } else if (level->outer != NULL) {
        add_successor(reader, read_end_tag(reader, level));
    }
}

void level_read(LevelReader *reader, Level *level)
{
    char byte = last_byte(reader);

    if (level->pending != NULL) {
        if (byte == level->pending[0]) {
            add_successor(reader,
                          expecting_rest(allocate_level(reader->workspace, level), level->pending));
        }
    } else if (level_is_string(level)) {
        read_in_string(reader, level);
    } else if (level->phase != PHASE_IN_NUMBER) {
        read_in_container(reader, level);
    } else if (is_digit(byte) || byte == '.' || byte == '+' || byte == '-' ||
               (byte | 0x20) == 'e') {
        add_successor(reader, read_in_number(reader, level));
    } else if (is_json_space(byte) || byte == ',' || byte == ']' || byte == '}' || byte == '<') {
        level = end_number(reader, level, reader->answer.size - 1);
        if (level != NULL) {
            read_in_container(reader, level);
        }
    }
}

Level *level_start(Workspace *workspace, const Schema *schema, NotationKind kind)
{
    const Notation *notation = &notations[kind];
    Candidates candidates = candidates_allocate(workspace, 1);

    candidates.items[candidates.count++].expected = schema;
    Level *root =
        level_with(workspace, &(Level){.notation = notation}, PHASE_BEFORE_VALUE, candidates);

    return notation->is_tagged ? level_with(workspace, &(Level){root, notation}, PHASE_OPENED,
                                            candidates_of_value(workspace, root, SHAPE_OBJECT))
                               : root;
}

static bool is_between_tags(const Level *level)
{
    return level->notation->is_tagged && level->phase == PHASE_OPENED;
}

bool level_is_closed(const Level *level)
{
    return level->outer == NULL && level->phase == PHASE_AFTER_VALUE && level->pending == NULL;
}

bool level_can_end(const LevelReader *reader, const Level *level)
{
    if (level->outer == NULL || level->outer->outer != NULL || level->pending != NULL) {
        return level_is_closed(level);
    }
    if (level->phase == PHASE_IN_NUMBER) {
        return end_number(reader, level, reader->answer.size) != NULL;
    }
    return is_between_tags(level) && candidates_at_closing(reader->workspace, level).count > 0;
}

bool levels_meet(const Level *first, const Level *second)
{
    return is_between_tags(first) && is_between_tags(second) && first->pending == second->pending &&
           first->count == second->count;
}

static Taken *copy_taken(Workspace *workspace, Taken *list)
{
    Taken *first = NULL;
    Taken **link = &first;

    for (; list != NULL && list->copy == NULL; list = list->next) {
        *link = list->copy = make_taken(workspace, list->kind, list->text, NULL);
        link = &list->copy->next;
    }
    *link = list != NULL ? list->copy : NULL;
    return first;
}

static const Candidate *copy_candidates(Workspace *workspace, const Level *level)
{
    Candidate *copies = candidates_allocate(workspace, level->candidate_count).items;

    for (size_t index = 0; index < level->candidate_count; index++) {
        copies[index] = level->candidates[index];
        if (level->outer != NULL && copies[index].shape->kind == SHAPE_OBJECT) {
            copies[index].seen = copy_seen(workspace, &copies[index]);
        }
    }
    return copies;
}

Level *level_copy(Workspace *workspace, Level *level)
{
    Level *first = NULL;
    Level **link = &first;

    for (; level != NULL && level->copy == NULL; level = level->outer) {
        Level *copy = allocate_level(workspace, level);

        copy->candidates = copy_candidates(workspace, level);
        copy->taken = copy_taken(workspace, level->taken);
        *link = level->copy = copy;
        link = &copy->outer;
    }
    *link = level != NULL ? level->copy : NULL;
    return first;
}
