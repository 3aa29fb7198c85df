#include "worker/constraints/match/masks.h"

#include <string.h>

#include "worker/constraints/match/slice.h"

/* The state of a walk over the token trie, before it reads the byte at some depth. */
typedef struct {
    Threads threads;
    ByteMatcherMark mark;
} Step;

static bool is_alive(Threads threads)
{
    return threads.first < threads.end;
}

static void walk(const MaskWriter *writer, const TokenTrie *trie, Threads threads)
{
    ByteMatcher *matcher = writer->matcher;
    ByteMatcherMark start = byte_matcher_mark(matcher);
    Step *steps = workspace_borrow(&matcher->workspace, trie->longest + 1, sizeof *steps);

    steps[0] = (Step){threads, byte_matcher_mark(matcher)};
    for (size_t index = 0; index < trie->count;) {
        TrieNode node = trie->nodes[index];

        byte_matcher_rewind(matcher, steps[node.depth].mark);
        threads = byte_matcher_read(matcher, steps[node.depth].threads, node.byte);
        if (!is_alive(threads)) {
            index = node.end;
            continue;
        }
        if (node.token != NO_TOKEN) {
            mask_set(writer->mask, node.token);
        }
        steps[node.depth + 1] = (Step){threads, byte_matcher_mark(matcher)};
        index++;
    }
    byte_matcher_rewind(matcher, start);
}

__attribute__((noinline)) static void hold_slice(MaskWriter *writer, const SliceQuery *query)
{
    Workspace *workspace = &writer->matcher->workspace;

    workspace_spend(workspace, writer->lexicon->vocab_size);
    workspace_check(workspace, slice_get(writer->cache, writer->lexicon, query, &writer->slice));
}

/*
 * Adds the tokens that stay inside a text, from a slice, and tries those that may leave the text.
 * Returns false if no slice can answer the query.
 */
static bool add_by_slice(MaskWriter *writer, const SliceQuery *query, size_t thread)
{
    if (!slice_is_useful(query)) {
        return false;
    }
    hold_slice(writer, query);

    bool is_filled = slice_fill(writer->slice, query, writer->mask);
    if (is_filled) {
        walk(writer, slice_exits(writer->slice), (Threads){thread, thread + 1});
    }
    cache_release(writer->slice);
    writer->slice = NULL;
    return is_filled;
}

static SliceQuery query_of_string(const Level *string, const Candidate *candidate)
{
    const Quoting *quoting = level_quoting(string);
    SliceQuery query = {candidate->shape->text, candidate->place, quoting->is_json};
    const char exits[] = {
        *(quoting->closing[0] != '\0' ? quoting->closing : "\n"),
        *(quoting->is_json ? "\\" : ""),
        quoting->stop[0],
        quoting->stop[string->stop_size],
    };

    for (size_t index = 0, count = 0; index < COUNT_OF(exits); index++) {
        if (exits[index] != '\0' && strchr(query.exit_bytes, exits[index]) == NULL) {
            query.exit_bytes[count++] = exits[index];
        }
    }
    return query;
}

static bool is_listed(Workspace *workspace, Candidates listed, const Candidate *candidate)
{
    workspace_spend(workspace, listed.count / 4);
    for (size_t index = 0; index < listed.count; index++) {
        if (listed.items[index].shape->text == candidate->shape->text) {
            return true;
        }
    }
    return false;
}

/* Returns the string's level with the candidates that no slice has covered, or NULL for none. */
static Level *add_string_slices(MaskWriter *writer, const Level *string, size_t thread)
{
    Workspace *workspace = &writer->matcher->workspace;
    Candidates served = candidates_allocate(workspace, string->candidate_count);
    Candidates left = candidates_allocate(workspace, string->candidate_count);

    for (size_t index = 0; index < string->candidate_count; index++) {
        const Candidate *candidate = &string->candidates[index];
        bool is_text = candidate->shape->kind == SHAPE_TEXT;

        if (is_text && is_listed(workspace, served, candidate)) {
            continue;
        }

        SliceQuery query = is_text ? query_of_string(string, candidate) : (SliceQuery){0};
        Candidates *list = is_text && add_by_slice(writer, &query, thread) ? &served : &left;
        list->items[list->count++] = *candidate;
    }
    return level_with(workspace, string, string->phase, left);
}

static bool is_between_characters(const Thread *thread)
{
    const Level *level = thread->level;

    return level != NULL && level_is_string(level) && level->pending == NULL &&
           level->partial_size == 0;
}

/*
 * Adds the tokens that slices give for a thread. Whatever they do not cover is pushed as a thread
 * for the walk over all tokens.
 */
static void add_slices(MaskWriter *writer, size_t index)
{
    Thread thread = *byte_matcher_thread(writer->matcher, index);
    const Frame *frame = thread.frame;
    bool is_served = frame->kind == FRAME_END;

    if (is_between_characters(&thread)) {
        thread.level = add_string_slices(writer, thread.level, index);
        is_served = thread.level == NULL;
    } else if (frame->rule != NULL && thread.size == 0) {
        bool is_last = frame->next->kind == FRAME_END;
        SliceQuery query = {frame->rule, thread.place, .exits_at_dead_ends = !is_last};

        is_served = (is_last || frame->is_free_text) && add_by_slice(writer, &query, index);
    }
    if (!is_served) {
        byte_matcher_push(writer->matcher, thread);
    }
}

/* Clears the tokens that are a prefix of `text`, and that the threads cannot read. */
static void clear_along(const MaskWriter *writer, Threads threads, Text text)
{
    const TokenTrie *trie = &writer->lexicon->trie;
    ByteMatcherMark start = byte_matcher_mark(writer->matcher);
    size_t end = trie->count;

    for (size_t depth = 0, index = 0; depth < text.size && index < end; depth++) {
        size_t below = end;

        threads = byte_matcher_read(writer->matcher, threads, (uint8_t)text.data[depth]);
        workspace_spend(&writer->matcher->workspace, 50);
        for (; index < end; index = trie->nodes[index].end) {
            TrieNode node = trie->nodes[index];

            if (node.byte == (uint8_t)text.data[depth]) {
                below = index;
                if (node.token != NO_TOKEN && !is_alive(threads)) {
                    mask_clear(writer->mask, node.token);
                }
            }
        }
        end = below < end ? trie->nodes[below].end : 0;
        index = below + 1;
    }
    byte_matcher_rewind(writer->matcher, start);
}

/*
 * A slice does not know which strings are taken, so it may allow a token after which only taken
 * strings can be finished. Such a token is a prefix of the rest of a taken string, so only those
 * prefixes are checked.
 */
static void clear_dead_ends(const MaskWriter *writer, Threads threads, const Level *string)
{
    ByteMatcher *matcher = writer->matcher;
    LevelReader reader = {&matcher->workspace, text_of_buffer(&matcher->answer)};

    if (!string_may_run_out(string)) {
        return;
    }

    /* The text is copied, since the answer's buffer may move as bytes are tried. */
    Text text = string_text(&reader, string, reader.answer.size);
    text.data = memcpy(workspace_borrow(&matcher->workspace, text.size, 1), text.data, text.size);
    for (const Taken *taken = string->outer->taken; taken != NULL; taken = taken->next) {
        if (taken->kind == SHAPE_TEXT && text_starts_with(taken->text, text)) {
            clear_along(writer, threads, text_after(taken->text, text.size));
        }
    }
}

void mask_add_tokens(MaskWriter *writer, Threads threads)
{
    ByteMatcher *matcher = writer->matcher;
    ByteMatcherMark start = byte_matcher_mark(matcher);
    size_t first_left = byte_matcher_thread_count(matcher);

    for (size_t index = threads.first; index < threads.end; index++) {
        add_slices(writer, index);
    }
    walk(writer, &writer->lexicon->trie, (Threads){first_left, byte_matcher_thread_count(matcher)});

    for (size_t index = threads.first; index < threads.end; index++) {
        if (is_between_characters(byte_matcher_thread(matcher, index))) {
            clear_dead_ends(writer, threads, byte_matcher_thread(matcher, index)->level);
        }
    }
    byte_matcher_rewind(matcher, start);
}
