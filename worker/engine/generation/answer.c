#include "worker/engine/generation/answer.h"

#include <math.h>

#include "common/system.h"

enum {
    CACHE_LINE_SIZE = 64,
    MATCHER_MASKS = 3, /* The answer's own mask, and a matcher's working space. */
};

static size_t generated_count(const Answer *answer)
{
    return answer->stream.sequence.tokens.own.count;
}

static TextStream start_text(const Prompt *prompt)
{
    TextStream text = {
        .decoder = text_decoder_start(prompt->vocabulary, prompt->tokens, prompt->token_count),
        .stops = prompt->stop.strings,
        .stop_count = prompt->stop.string_count,
        .includes_stop = prompt->stop.includes_stop,
    };

    text.decoder.special_tokens = prompt->special_tokens;
    text.decoder.strips_space &= prompt->constraint == NULL; /* A constraint counts every byte. */
    if (prompt->syntax != NULL) {
        text_stream_follow(&text, prompt->syntax);
    }
    return text;
}

static PoolingMode pooling_mode(const Prompt *prompt)
{
    return prompt->readout.kind == OUTPUT_HIDDEN ? prompt->readout.pooling.mode : POOLING_LAST;
}

/* Says which of the prompt's tokens are computed, and which of those give output. */
static void start_stream(Stream *stream, const Prompt *prompt)
{
    PoolingMode mode = pooling_mode(prompt);
    size_t skipped = prompt->readout.pooling.skipped_tokens;

    /* A token's state does not depend on later tokens, so POOLING_FIRST need not compute them. */
    size_t count = mode == POOLING_FIRST ? skipped + 1 : prompt->token_count;

    stream->sequence.tokens = (Tokens){prompt->tokens, count};
    stream->sequence.scope = prompt->scope;
    stream->priority = prompt->priority;
    stream->wants_experts = prompt->experts.is_wanted;
    stream->next_routed = prompt->experts.start;
    stream->pools_outputs = mode != POOLING_LAST;
    stream->early_outputs = stream->pools_outputs   ? count - 1 - skipped
                            : prompt->scores_prompt ? count - 1
                                                    : 0;
}

void answer_start(Answer *answer, const Prompt *prompt, SharedPrompt *shared)
{
    answer->prompt = *prompt;

    /* Without a seed, each draw would be a system call on the engine's thread. */
    if (!prompt->sampling.has_seed && prompt->sampling.temperature > 0) {
        answer->prompt.sampling.has_seed = true;
        answer->prompt.sampling.seed = system_random();
    }

    start_stream(&answer->stream, prompt);
    answer->stream.page_keys = &shared->page_keys;
    if (prompt->vocabulary != NULL) {
        answer->text = start_text(prompt);
    }

    drafter_start(&answer->drafter, prompt, &shared->index);
    answer->mask = mask_start(&answer->prompt, &shared->masks);
    answer->biases = (const TokenBias *)shared->biases->data;
    answer->bias_count = shared->biases->size / sizeof(TokenBias);
    answer->adjustments = shared->adjustments;
}

size_t answer_running_size(const EngineInfo *info, const Prompt *prompt)
{
    size_t vocab_size = info->limits.vocab_size;
    size_t page_table = 2 * divide_up(prompt->token_count, PAGE_TOKENS) * sizeof(uint32_t);
    size_t masks = MATCHER_MASKS + (info->speculates ? MAX_DRAFT : 0);

    return page_table + adjustments_size(&prompt->penalties, prompt->token_count, vocab_size) +
           (prompt->constraint != NULL ? masks * mask_size(vocab_size) : 0) +
           pooler_size(readout_max_width(&prompt->readout, &info->model.config));
}

void answer_free_running_state(Answer *answer)
{
    if (answer->owns_adjustments) {
        adjustments_free(&answer->adjustments);
    }
    mask_free(&answer->mask);
    drafter_free(&answer->drafter);
    pooler_free(&answer->pooler);
}

void answer_free(Answer *answer)
{
    answer_free_running_state(answer);
    text_stream_free(&answer->text);
    buffer_free(&answer->delta_text);
    buffer_free(&answer->values);
}

size_t answer_adjustment_count(const Answer *answer)
{
    return answer->bias_count + answer->adjustments.counts.count;
}

/* Setting the fields one by one is several times as fast as zeroing a whole row and copying it. */
void answer_describe_row(const Work *work, PassRow *row)
{
    static const OutputSettings greedy;
    const Answer *answer = (const Answer *)work->stream;
    const Prompt *prompt = &answer->prompt;
    Sequence *sequence = &work->stream->sequence;
    bool needs_logits = prompt_generates(prompt) || prompt->scores_prompt;

    row->sequence = sequence;
    row->token_count = work->count;
    row->output_count = needs_logits ? work->output_count : 0;
    row->read_count = output_has_values(prompt->readout.kind) ? work->output_count : 0;
    row->readout = &prompt->readout;
    row->draft_count = 0;
    row->logits = NULL;
    row->wants_experts = prompt->experts.is_wanted;
    row->scoring = greedy;
    row->scoring.top_count = prompt->prompt_top_count;

    if (sequence->length + work->count < tokens_count(&sequence->tokens)) {
        row->newest = greedy;
        return;
    }
    row->newest.sampling = prompt->sampling;
    row->newest.mask = answer->mask.bits;
    row->newest.biases = answer->biases;
    row->newest.bias_count = answer->bias_count;
    row->newest.adjustments = (const LogitAdjustment *)answer->adjustments.list.data;
    row->newest.adjustment_count = answer->adjustments.counts.count;
    row->newest.top_count = prompt->top_count;
}

/* Returns how many more tokens the answer may get. Its last is sampled, but needs no KV page. */
static size_t room_left(const Answer *answer, const EngineInfo *info)
{
    size_t most = answer->prompt.stop.max_tokens;
    size_t room = smaller(info->max_context, info->limits.context + 1) -
                  tokens_count(&answer->stream.sequence.tokens);

    return most > 0 ? smaller(room, most - generated_count(answer)) : room;
}

static Finish finish_after(const Answer *answer, const EngineInfo *info, uint32_t token)
{
    if (prompt_ends_at(&answer->prompt, token)) {
        return FINISH_STOP;
    }
    return room_left(answer, info) == 0 ? FINISH_LENGTH : FINISH_NONE;
}

static Status add_text(Answer *answer, uint32_t token, Finish finish)
{
    const StopRules *stop = &answer->prompt.stop;
    TextStream *text = &answer->text;

    /*
     * A token that ends the answer is no part of its text, even if it is an ordinary word. If the
     * decoder skips that token anyway, it is passed on, because it may complete a stop string.
     */
    bool goes_in =
        finish != FINISH_STOP || stop->includes_stop || text_decoder_skips(&text->decoder, token);

    return text_stream_push(text, goes_in ? &token : NULL,
                            finish == FINISH_STOP || finish == FINISH_LENGTH);
}

/* With stop strings, the text decides whether the answer goes on, so it is decoded at once. */
static Status look_for_stops(Answer *answer, uint32_t token, Finish *finish)
{
    const Prompt *prompt = &answer->prompt;
    size_t index = answer->delta.token_count;

    answer->text.ignores_stops = generated_count(answer) <= prompt->stop.min_tokens;
    TRY(add_text(answer, token, *finish));

    Text released = text_stream_released(&answer->text);
    answer->delta_text.size = index > 0 ? answer->delta_text.size : 0;
    TRY(buffer_append(&answer->delta_text, released.data, released.size));
    answer->text_ends[index] = answer->delta_text.size;

    bool is_cut_short = prompt->constraint != NULL && !prompt->constraint->allows_free_text;
    if (answer->text.stopped) {
        *finish = is_cut_short ? FINISH_LENGTH : FINISH_STOP;
    }
    return success();
}

static Status penalize(Answer *answer, uint32_t token)
{
    const Penalties *penalties = &answer->prompt.penalties;

    if (!penalties_follow_answer(penalties)) {
        return success();
    }
    if (!answer->owns_adjustments) {
        Adjustments shared = answer->adjustments;

        answer->adjustments = (Adjustments){0};
        answer->owns_adjustments = true;
        TRY(adjustments_copy(&shared, &answer->adjustments));
    }
    return adjustments_add_generated(&answer->adjustments, penalties, token);
}

static Status add_token(Answer *answer, const EngineInfo *info, uint32_t token)
{
    TRY(id_list_push(&answer->stream.sequence.tokens.own, token));
    TRY(penalize(answer, token));

    Finish finish = finish_after(answer, info, token);
    if (answer->prompt.stop.string_count > 0) {
        TRY(look_for_stops(answer, token, &finish));
    }

    answer->delta.token_count++;
    answer->delta.finish = finish;
    return success();
}

static void prefetch(const void *start, const void *end)
{
    for (const char *line = start; line < (const char *)end; line += CACHE_LINE_SIZE) {
        __builtin_prefetch(line);
    }
}

void answer_prefetch(const Answer *answer)
{
    if (answer != NULL) {
        prefetch(&answer->stream, &answer->stream.chunk);
        prefetch(&answer->prompt, &answer->drafter.history);
    }
}

void answer_prefetch_lists(const Answer *answer)
{
    if (answer != NULL) {
        const Sequence *sequence = &answer->stream.sequence;

        __builtin_prefetch(sequence->tokens.own.items + sequence->tokens.own.count);
        __builtin_prefetch(sequence->pages.items);
    }
}

/*
 * The output after a drafted token counts if that token was sampled. If its logits are not finite,
 * the next pass computes the token again, and fails as it would have without the draft.
 */
static bool was_drafted_right(const Delta *delta, const PassRow *row)
{
    size_t last = delta->token_count - 1;

    return last < row->draft_count && delta->tokens[last].token == row->draft[last].token &&
           !isnan(delta->tokens[last + 1].logprob);
}

Status answer_accept(Answer *answer, Batcher *batcher, const EngineInfo *info, const PassRow *row)
{
    const Sequence *sequence = &answer->stream.sequence;
    Delta *delta = &answer->delta;

    batcher_postprocess(batcher, &answer->stream, row->token_count - row->draft_count);

    /* Only the output of the sequence's last token has no known token to score. */
    bool has_caught_up = sequence->length == tokens_count(&sequence->tokens);
    delta->scores = row->outputs;
    delta->score_count =
        row->output_count > 0 ? row->output_count - row->draft_count - has_caught_up : 0;
    delta->tokens = row->outputs + delta->score_count;

    if (!has_caught_up) {
        return success();
    }
    if (!prompt_generates(&answer->prompt)) {
        delta->finish = FINISH_LENGTH;
        return success();
    }

    TRY(add_token(answer, info, delta->tokens[0].token));
    while (delta->finish == FINISH_NONE && was_drafted_right(delta, row)) {
        batcher_postprocess(batcher, &answer->stream, 1);
        TRY(add_token(answer, info, delta->tokens[delta->token_count].token));
    }
    return success();
}

Status answer_accept_values(Answer *answer, Batcher *batcher, const Pass *pass, const PassRow *row)
{
    const Sequence *sequence = &answer->stream.sequence;
    PoolingMode mode = pooling_mode(&answer->prompt);

    batcher_postprocess(batcher, &answer->stream, row->token_count);
    TRY(pooler_add(&answer->pooler, mode,
                   (TokenValues){pass_row_values(pass, row), row->value_count / row->read_count,
                                 row->read_count, sequence->length - row->read_count}));

    if (sequence->length == tokens_count(&sequence->tokens)) {
        TRY(pooler_finish(&answer->pooler, mode, &answer->values));
        answer->delta.finish = FINISH_LENGTH;
    }
    return success();
}

/* A stream that was preempted computes tokens again, whose experts it has already given. */
void answer_accept_experts(Answer *answer, RoutedExperts of_row, size_t position)
{
    Stream *stream = &answer->stream;
    RoutedExperts kept = routed_experts_before(of_row, stream->sequence.length - position);

    answer->delta.experts = routed_experts_after(kept, stream->next_routed - position);
    stream->next_routed += answer->delta.experts.token_count;
}

static Status run_mask_job(MaskJob *job)
{
    Answer *answer = answer_of_job(job);

    TRY(mask_advance(&answer->mask, answer->mask_advance.token, answer->mask_advance.count,
                     answer->mask_advance.length));
    TRY(history_index_answer(&answer->drafter.history));
    return drafter_draft(&answer->drafter, &answer->mask, &answer->adjustments);
}

Status answer_prepare_next(Answer *answer, const EngineInfo *info, DraftLimits limits)
{
    const IdList *tokens = &answer->stream.sequence.tokens.own;
    uint32_t token = tokens->items[tokens->count - 1];
    size_t count = answer->delta.token_count;

    /* A pass yields one token more than its draft has. */
    limits.count = smaller(limits.count, room_left(answer, info) - 1);
    drafter_learn(&answer->drafter, tokens->items + tokens->count - count, count);
    TRY(drafter_prepare(&answer->drafter, tokens, limits));

    if (answer_is_constrained(answer)) {
        answer->mask_job.run = run_mask_job;
        answer->mask_advance.token = token;
        answer->mask_advance.count = count;
        answer->mask_advance.length = generated_count(answer);
        return success();
    }

    TRY(mask_advance(&answer->mask, token, count, generated_count(answer)));
    return drafter_draft(&answer->drafter, &answer->mask, &answer->adjustments);
}

Status answer_tell(Answer *answer, size_t index, Output *output)
{
    const Delta *delta = &answer->delta;

    *output = (Output){
        .scores = delta->scores,
        .score_count = index == 0 ? delta->score_count : 0,
        .experts = index == 0 ? delta->experts : (RoutedExperts){0},
        .sampled = index < delta->token_count ? &delta->tokens[index] : NULL,
        .finish = index + 1 >= delta->token_count ? delta->finish : FINISH_NONE,
        .stop = answer->text.met_stop,
        .cached_tokens = answer->stream.cached_tokens,
    };
    if (index == 0 && !answer_is_constrained(answer)) {
        TRY(history_index_answer(&answer->drafter.history));
    }
    if (output->sampled == NULL || answer->prompt.vocabulary == NULL) {
        return success();
    }

    if (answer->prompt.stop.string_count > 0) {
        size_t start = index > 0 ? answer->text_ends[index - 1] : 0;

        output->text = (Text){answer->delta_text.data + start, answer->text_ends[index] - start};
        return success();
    }

    TRY(add_text(answer, output->sampled->token, output->finish));
    output->text = text_stream_released(&answer->text);
    return success();
}
