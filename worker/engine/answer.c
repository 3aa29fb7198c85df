#include "worker/engine/answer.h"

Status answer_start(Answer *answer, const Prompt *prompt, const Vocabulary *vocabulary)
{
    answer->prompt = prompt;
    answer->stream.scores_prompt = prompt->scores_prompt;
    if (vocabulary != NULL) {
        answer->text = (TextStream){
            .decoder = text_decoder_start(vocabulary, prompt->tokens, prompt->token_count),
            .stops = prompt->stops,
            .stop_count = prompt->stop_count,
        };
    }

    TRY(id_list_extend(&answer->stream.sequence.tokens, prompt->tokens, prompt->token_count));
    return adjustments_start(&answer->adjustments, &prompt->penalties, prompt->tokens,
                             prompt->token_count);
}

void answer_free(Answer *answer)
{
    id_list_free(&answer->stream.sequence.tokens);
    text_stream_free(&answer->text);
    adjustments_free(&answer->adjustments);
}

PassRow answer_row(const Work *work)
{
    const Answer *answer = (const Answer *)work->stream;
    const Prompt *prompt = answer->prompt;
    PassRow row = {
        .sequence = &work->stream->sequence,
        .token_count = work->count,
        .output_count = work->output_count,
        .scoring.top_count = prompt->prompt_top_count,
    };

    if (row.sequence->length + row.token_count == row.sequence->tokens.count) {
        row.newest = (OutputSettings){
            .sampling = prompt->sampling,
            .adjustments = (const LogitAdjustment *)answer->adjustments.list.data,
            .adjustment_count = answer->adjustments.counts.count,
            .top_count = prompt->top_count,
        };
    }
    return row;
}

static Finish finish_after(const Answer *answer, const EngineInfo *info, uint32_t token)
{
    const Prompt *prompt = answer->prompt;
    size_t length = answer->stream.sequence.tokens.count;
    bool ends = is_end_token(&info->model.config, token) ||
                (prompt->has_own_end_token && token == prompt->own_end_token);

    if (ends && !prompt->ignore_end_tokens) {
        return FINISH_STOP;
    }
    if (length - prompt->token_count == prompt->max_tokens || length == info->max_context ||
        length > info->limits.context) {
        return FINISH_LENGTH;
    }
    return FINISH_NONE;
}

static Status add_token(Answer *answer, const EngineInfo *info, const Sampled *sampled)
{
    TRY(id_list_push(&answer->stream.sequence.tokens, sampled->token));
    TRY(adjustments_add_generated(&answer->adjustments, &answer->prompt->penalties,
                                  sampled->token));
    Finish finish = finish_after(answer, info, sampled->token);

    if (answer->text.decoder.vocabulary != NULL) {
        /* An end token is no part of the text, even where it is an ordinary word. */
        TRY(text_stream_push(&answer->text, finish == FINISH_STOP ? NULL : &sampled->token,
                             finish != FINISH_NONE));
    }

    answer->news.sampled = sampled;
    answer->news.text = text_stream_released(&answer->text);
    answer->news.finish = answer->text.stopped ? FINISH_STOP : finish;
    return success();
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
    if (answer->prompt->is_prompt_only) {
        answer->news.finish = FINISH_LENGTH;
        return success();
    }
    return add_token(answer, info, &row->outputs[row->output_count - 1]);
}
