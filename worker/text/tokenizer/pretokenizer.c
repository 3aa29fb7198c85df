#include "worker/text/tokenizer/pretokenizer.h"

#include <string.h>

#include "worker/text/tokenizer/byte_level.h"

#define GPT2_PATTERN \
    "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

enum {
    MAX_MARK_SIZE = 4
};

static PretokenizerStep *add_step(Pretokenizer *pretokenizer, PretokenizerStep step)
{
    pretokenizer->steps[pretokenizer->count] = step;
    return &pretokenizer->steps[pretokenizer->count++];
}

static Status set_pattern(PretokenizerStep *step, Text pattern)
{
    TRY(regex_compile(pattern, &step->regex));
    return buffer_append(&step->pattern, pattern.data, pattern.size);
}

static Status add_isolation(Pretokenizer *pretokenizer, Text pattern)
{
    return set_pattern(add_step(pretokenizer, (PretokenizerStep){PRETOKENIZE_ISOLATE}), pattern);
}

static Status add_digits(Pretokenizer *pretokenizer, const json_t *step)
{
    bool individual = false;

    TRY(json_get_bool(step, "individual_digits", &individual));
    return add_isolation(pretokenizer, text_of(individual ? "\\p{N}" : "\\p{N}+"));
}

static Status add_split_at_string(Pretokenizer *pretokenizer, const json_t *step)
{
    PretokenizerStep cutting = {PRETOKENIZE_CUT_AFTER_MARK};

    if (!json_field_is(step, "behavior", "MergedWithPrevious")) {
        return json_unsupported_field(step, "behavior",
                                      "for a String it must be \"MergedWithPrevious\"");
    }
    if (json_is_true(json_field(step, "invert"))) {
        return json_unsupported_field(step, "invert", "for a String it must be false");
    }
    return copy_string_field(json_field(step, "pattern"), "String",
                             &add_step(pretokenizer, cutting)->mark);
}

static Status add_split(Pretokenizer *pretokenizer, const json_t *step)
{
    Text pattern = json_text(json_field(json_field(step, "pattern"), "Regex"));

    if (json_text(json_field(json_field(step, "pattern"), "String")).size > 0) {
        return add_split_at_string(pretokenizer, step);
    }
    if (pattern.size == 0) {
        return json_unsupported_field(step, "pattern", "it must be a Regex or a String");
    }

    /* "invert" swaps matches and gaps, which this behaviour treats alike. */
    if (json_field_is(step, "behavior", "Isolated")) {
        return add_isolation(pretokenizer, pattern);
    }
    if (json_field_is(step, "behavior", "Removed") && json_is_true(json_field(step, "invert"))) {
        PretokenizerStep keeping = {PRETOKENIZE_KEEP_MATCHES};
        return set_pattern(add_step(pretokenizer, keeping), pattern);
    }
    return json_unsupported_field(step, "behavior",
                                  "for a Regex it must be \"Isolated\", or \"Removed\" with "
                                  "\"invert\"");
}

static Status add_byte_level(Pretokenizer *pretokenizer, const json_t *step)
{
    bool add_prefix_space = true;
    bool use_regex = true;

    TRY(json_get_bool(step, "add_prefix_space", &add_prefix_space));
    TRY(json_get_bool(step, "use_regex", &use_regex));

    if (add_prefix_space) {
        PretokenizerStep marking = {PRETOKENIZE_MARK_SPACES, .prefix = PREFIX_ALWAYS};
        TRY(buffer_append(&add_step(pretokenizer, marking)->mark, " ", 1));
    }
    if (use_regex) {
        TRY(add_isolation(pretokenizer, text_of(GPT2_PATTERN)));
    }
    add_step(pretokenizer, (PretokenizerStep){PRETOKENIZE_SPELL_BYTES});
    return success();
}

static Status add_metaspace(Pretokenizer *pretokenizer, const json_t *step)
{
    PretokenizerStep marking = {PRETOKENIZE_MARK_SPACES, .prefix = PREFIX_ALWAYS};
    bool add_prefix_space = true;
    bool split = true;

    TRY(json_get_bool(step, "add_prefix_space", &add_prefix_space));
    TRY(json_get_bool(step, "split", &split));

    if (json_field_is(step, "prepend_scheme", "never") || !add_prefix_space) {
        marking.prefix = PREFIX_NEVER;
    } else if (json_field_is(step, "prepend_scheme", "first")) {
        marking.prefix = PREFIX_FIRST;
    } else if (json_field(step, "prepend_scheme") != NULL &&
               !json_field_is(step, "prepend_scheme", "always")) {
        return json_wrong_field(step, "prepend_scheme", "always, first or never");
    }
    if (json_text(json_field(step, "replacement")).size > MAX_MARK_SIZE) {
        return json_wrong_field(step, "replacement", "one character");
    }

    TRY(copy_string_field(step, "replacement", &add_step(pretokenizer, marking)->mark));
    if (split) {
        PretokenizerStep cutting = {PRETOKENIZE_CUT_AT_MARK};
        TRY(copy_string_field(step, "replacement", &add_step(pretokenizer, cutting)->mark));
    }
    return success();
}

Status pretokenizer_parse(const json_t *stage, Pretokenizer *pretokenizer)
{
    Steps steps = {0};
    TRY(steps_collect(stage, "pretokenizers", &steps));

    for (size_t index = 0; index < steps.count; index++) {
        const json_t *step = steps.items[index];

        if (json_field_is(step, "type", "Digits")) {
            TRY(add_digits(pretokenizer, step));
        } else if (json_field_is(step, "type", "Split")) {
            TRY(add_split(pretokenizer, step));
        } else if (json_field_is(step, "type", "ByteLevel") && index + 1 == steps.count) {
            TRY(add_byte_level(pretokenizer, step));
        } else if (json_field_is(step, "type", "Metaspace")) {
            TRY(add_metaspace(pretokenizer, step));
        } else {
            return json_unsupported_field(step, "type",
                                          "it must be Digits, Split, Metaspace or, last, "
                                          "ByteLevel");
        }
    }
    return success();
}

void pretokenizer_free(Pretokenizer *pretokenizer)
{
    for (size_t index = 0; index < pretokenizer->count; index++) {
        regex_destroy(pretokenizer->steps[index].regex);
        buffer_free(&pretokenizer->steps[index].pattern);
        buffer_free(&pretokenizer->steps[index].mark);
    }
    pretokenizer->count = 0;
}

/* The state of one running step. Its output goes to `next`. */
typedef struct {
    const PretokenizerStep *step;
    PieceSink next;
    Buffer rewritten;

    Piece piece;
    size_t passed; /* How many bytes of `piece` have been passed to `next`. */
} Link;

static Status isolate_match(void *context, size_t start, size_t end)
{
    Link *link = context;

    TRY(pass_on(link->next, link->piece, link->passed, start));
    link->passed = end;
    return pass_on(link->next, link->piece, start, end);
}

static Status keep_match(void *context, size_t start, size_t end)
{
    const Link *link = context;

    return pass_on(link->next, link->piece, start, end);
}

static bool has_mark_at(Text text, size_t offset, const Buffer *mark)
{
    return mark->size <= text.size - offset &&
           memcmp(text.data + offset, mark->data, mark->size) == 0;
}

static Status cut_at_marks(Link *link)
{
    for (size_t offset = 1; offset < link->piece.text.size; offset++) {
        TRY_CANCELLATION(offset);
        if (has_mark_at(link->piece.text, offset, &link->step->mark)) {
            TRY(pass_on(link->next, link->piece, link->passed, offset));
            link->passed = offset;
        }
    }
    return success();
}

/* A mark that follows another becomes a piece of its own. */
static Status cut_after_marks(Link *link)
{
    const Buffer *mark = &link->step->mark;

    for (size_t offset = 0; offset < link->piece.text.size; offset++) {
        TRY_CANCELLATION(offset);
        if (offset >= link->passed && has_mark_at(link->piece.text, offset, mark)) {
            TRY(pass_on(link->next, link->piece, link->passed, offset + mark->size));
            link->passed = offset + mark->size;
        }
    }
    return success();
}

static Status mark_spaces(const PretokenizerStep *step, Piece piece, Buffer *marked)
{
    bool wants_prefix =
        step->prefix == PREFIX_ALWAYS || (step->prefix == PREFIX_FIRST && piece.starts_text);

    if (wants_prefix && piece.text.data[0] != ' ' && !has_mark_at(piece.text, 0, &step->mark)) {
        TRY(buffer_append(marked, step->mark.data, step->mark.size));
    }
    return append_replacing(marked, piece.text, text_of(" "), text_of_buffer(&step->mark));
}

static Status run_step(void *context, Piece piece)
{
    Link *link = context;

    link->piece = piece;
    link->passed = 0;
    link->rewritten.size = 0;

    switch (link->step->kind) {
    case PRETOKENIZE_ISOLATE:
        TRY(regex_for_each(link->step->regex, piece.text, isolate_match, link));
        break;
    case PRETOKENIZE_CUT_AT_MARK:
        TRY(cut_at_marks(link));
        break;
    case PRETOKENIZE_KEEP_MATCHES:
        return regex_for_each(link->step->regex, piece.text, keep_match, link);
    case PRETOKENIZE_CUT_AFTER_MARK:
        TRY(cut_after_marks(link));
        break;
    case PRETOKENIZE_MARK_SPACES:
        TRY(mark_spaces(link->step, piece, &link->rewritten));
        piece.text = text_of_buffer(&link->rewritten);
        break;
    case PRETOKENIZE_SPELL_BYTES:
        TRY(byte_level_encode(piece.text, &link->rewritten));
        piece.text = text_of_buffer(&link->rewritten);
        break;
    }
    return pass_on(link->next, piece, link->passed, piece.text.size);
}

Status pretokenizer_run(const Pretokenizer *pretokenizer, Piece piece, PieceSink words)
{
    Link links[COUNT_OF(pretokenizer->steps)];
    size_t count = pretokenizer->count;
    PieceSink sink = words;

    for (size_t index = count; index-- > 0;) {
        links[index] = (Link){.step = &pretokenizer->steps[index], .next = sink};
        sink = (PieceSink){run_step, &links[index]};
    }

    Status status = sink.receive(sink.context, piece);
    for (size_t index = 0; index < count; index++) {
        buffer_free(&links[index].rewritten);
    }
    return status;
}
