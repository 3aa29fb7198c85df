#include "worker/engine/answer.h"

Status answer_start(Answer *answer, const Prompt *prompt, const Vocabulary *vocabulary)
{
    answer->prompt = prompt;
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

PassRow answer_row(Answer *answer, size_t count)
{
    Sequence *sequence = &answer->stream.sequence;
    PassRow row = {sequence, count,
                   .wants_output = sequence->length + count == sequence->tokens.count};

    if (row.wants_output) {
        row.sampler =
            sampler_settings(&answer->prompt->sampling, (Text){0}, sequence->tokens.count);
        row.sampler.adjustments = (const LogitAdjustment *)answer->adjustments.adjustments.data;
        row.sampler.adjustment_count = (uint32_t)answer->adjustments.counts.count;
        row.sampler.top_count = (uint32_t)answer->prompt->top_count;
    }
    return row;
}

static Finish finish_after(const Answer *answer, const Engine *engine, uint32_t token)
{
    const Prompt *prompt = answer->prompt;
    size_t length = answer->stream.sequence.tokens.count;
    bool ends = is_end_token(&engine->model.config, token) ||
                (prompt->has_own_end_token && token == prompt->own_end_token);

    if (ends && !prompt->ignore_end_tokens) {
        return FINISH_STOP;
    }
    if (length - prompt->token_count == prompt->max_tokens ||
        length == engine->model.config.max_context || length > engine->limits.context) {
        return FINISH_LENGTH;
    }
    return FINISH_NONE;
}

Status answer_accept(Answer *answer, const Engine *engine, const Sampled *sampled, Output *output)
{
    TRY(id_list_push(&answer->stream.sequence.tokens, sampled->token));
    TRY(adjustments_add_generated(&answer->adjustments, &answer->prompt->penalties,
                                  sampled->token));
    Finish finish = finish_after(answer, engine, sampled->token);

    if (answer->text.decoder.vocabulary != NULL) {
        /* An end token is no part of the text, even where it is an ordinary word. */
        TRY(text_stream_push(&answer->text, finish == FINISH_STOP ? NULL : &sampled->token,
                             finish != FINISH_NONE));
    }

    output->sampled = sampled;
    output->text = text_stream_released(&answer->text);
    output->finish = answer->text.stopped ? FINISH_STOP : finish;
    return success();
}
