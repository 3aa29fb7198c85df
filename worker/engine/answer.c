#include "worker/engine/answer.h"

#include "common/system.h"

enum {
    CACHE_LINE_SIZE = 64
};

static size_t generated_count(const Answer *answer)
{
    return answer->stream.sequence.tokens.count - answer->prompt.token_count;
}

/* All choices and prompts of a request point to one list, which is sorted and kept once. */
static Status take_biases(Answer *answer, const Answer *previous, size_t vocab_size)
{
    const Penalties *penalties = &answer->prompt.penalties;

    if (previous != NULL && previous->prompt.penalties.biases == penalties->biases &&
        previous->prompt.penalties.bias_count == penalties->bias_count) {
        answer->biases = previous->biases;
        return success();
    }

    answer->biases = &answer->sorted_biases;
    return penalties->bias_count > 0
               ? penalties_sort_biases(penalties, vocab_size, &answer->sorted_biases)
               : success();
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
        text.decoder.markers = prompt->syntax->markers;
        text.decoder.marker_count = prompt->syntax->marker_count;
    }
    return text;
}

Status answer_start(Answer *answer, const Prompt *prompt, const Answer *previous, size_t vocab_size)
{
    answer->prompt = *prompt;

    /* Without a seed, each draw would be a system call on the engine's thread. */
    if (!prompt->sampling.has_seed && prompt->sampling.temperature > 0) {
        answer->prompt.sampling.has_seed = true;
        answer->prompt.sampling.seed = system_random();
    }

    answer->stream.priority = prompt->priority;
    answer->stream.scores_prompt = prompt->scores_prompt;
    answer->stream.sequence.scope = prompt->scope;
    if (prompt->vocabulary != NULL) {
        answer->text = start_text(prompt);
    }

    TRY(id_list_extend(&answer->stream.sequence.tokens, prompt->tokens, prompt->token_count));
    TRY(mask_start(&answer->mask, &answer->prompt, vocab_size));
    TRY(take_biases(answer, previous, vocab_size));
    return adjustments_start(&answer->adjustments, &prompt->penalties, prompt->tokens,
                             prompt->token_count, vocab_size);
}

void answer_free(Answer *answer)
{
    id_list_free(&answer->stream.sequence.tokens);
    text_stream_free(&answer->text);
    adjustments_free(&answer->adjustments);
    buffer_free(&answer->sorted_biases);
    mask_free(&answer->mask);
}

size_t answer_adjustment_count(const Answer *answer)
{
    return answer->biases->size / sizeof(TokenBias) + answer->adjustments.counts.count;
}

/* Field by field, which is several times as fast as zeroing a whole row and copying it. */
void answer_describe_row(const Work *work, PassRow *row)
{
    static const OutputSettings greedy;
    const Answer *answer = (const Answer *)work->stream;
    const Prompt *prompt = &answer->prompt;
    Sequence *sequence = &work->stream->sequence;

    row->sequence = sequence;
    row->token_count = work->count;
    row->output_count = work->output_count;
    row->logits = NULL;
    row->scoring = greedy;
    row->scoring.top_count = prompt->prompt_top_count;

    if (sequence->length + work->count < sequence->tokens.count) {
        row->newest = greedy;
        return;
    }
    row->newest.sampling = prompt->sampling;
    row->newest.mask = (Text){answer->mask.bits.data, answer->mask.bits.size};
    row->newest.biases = (const TokenBias *)answer->biases->data;
    row->newest.bias_count = answer->biases->size / sizeof(TokenBias);
    row->newest.adjustments = (const LogitAdjustment *)answer->adjustments.list.data;
    row->newest.adjustment_count = answer->adjustments.counts.count;
    row->newest.top_count = prompt->top_count;
}

static Finish finish_after(const Answer *answer, const EngineInfo *info, uint32_t token)
{
    const StopRules *stop = &answer->prompt.stop;
    size_t length = answer->stream.sequence.tokens.count;
    bool is_end_token = token_set_has(stop->end_tokens, token);
    bool ignores_end = stop->ignores_end_tokens && answer->mask.guide == NULL; /* See mask.c. */

    if ((is_end_token && !ignores_end) || token_set_has(stop->stop_tokens, token)) {
        return FINISH_STOP;
    }
    if (generated_count(answer) == stop->max_tokens || length == info->max_context ||
        length > info->limits.context) {
        return FINISH_LENGTH;
    }
    return FINISH_NONE;
}

static Status add_text(Answer *answer, uint32_t token, Finish finish)
{
    const StopRules *stop = &answer->prompt.stop;
    TextStream *text = &answer->text;

    /*
     * A token that ends the answer is no part of its text, even where it is an ordinary word. One
     * that the decoder skips can go in all the same, and may complete a stop string.
     */
    bool goes_in =
        finish != FINISH_STOP || stop->includes_stop || text_decoder_skips(&text->decoder, token);

    TRY(text_stream_push(text, goes_in ? &token : NULL,
                         finish == FINISH_STOP || finish == FINISH_LENGTH));
    answer->news.text = text_stream_released(text);
    return success();
}

static Status add_token(Answer *answer, const EngineInfo *info, const Sampled *sampled)
{
    const Prompt *prompt = &answer->prompt;

    TRY(id_list_push(&answer->stream.sequence.tokens, sampled->token));
    TRY(adjustments_add_generated(&answer->adjustments, &prompt->penalties, sampled->token));
    if (answer->mask.guide != NULL) {
        answer->mask_job.mask = &answer->mask;
        answer->mask_job.token = sampled->token;
        answer->mask_job.length = generated_count(answer);
    } else {
        TRY(mask_advance(&answer->mask, sampled->token, generated_count(answer)));
    }

    Finish finish = finish_after(answer, info, sampled->token);

    /* Only a stop string makes the text decide whether the answer is in the next pass. */
    if (prompt->stop.string_count > 0) {
        answer->text.ignores_stops = generated_count(answer) <= prompt->stop.min_tokens;
        TRY(add_text(answer, sampled->token, finish));

        bool is_cut_short = prompt->constraint != NULL && !prompt->constraint->allows_free_text;
        if (answer->text.stopped) {
            finish = is_cut_short ? FINISH_LENGTH : FINISH_STOP;
        }
    }

    answer->news.sampled = sampled;
    answer->news.finish = finish;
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
        prefetch(&answer->prompt, &answer->text);
    }
}

void answer_prefetch_lists(const Answer *answer)
{
    if (answer != NULL) {
        const Sequence *sequence = &answer->stream.sequence;

        __builtin_prefetch(sequence->tokens.items + sequence->length);
        __builtin_prefetch(sequence->pages.items);
    }
}

Status answer_accept(Answer *answer, const EngineInfo *info, const PassRow *row)
{
    const Sequence *sequence = &answer->stream.sequence;
    bool has_caught_up = sequence->length == sequence->tokens.count;

    /* Only the output of the sequence's last token has no known token to score. */
    answer->news.scores = row->outputs;
    answer->news.score_count = row->output_count - has_caught_up;

    if (!has_caught_up) {
        return success();
    }
    if (answer->prompt.is_prompt_only) {
        answer->news.finish = FINISH_LENGTH;
        return success();
    }
    return add_token(answer, info, &row->outputs[row->output_count - 1]);
}

Status answer_complete_news(Answer *answer)
{
    const Prompt *prompt = &answer->prompt;
    const Output *news = &answer->news;
    bool lacks_text = prompt->vocabulary != NULL && prompt->stop.string_count == 0;

    return news->sampled != NULL && lacks_text
               ? add_text(answer, news->sampled->token, news->finish)
               : success();
}
