/* /v1/completions: prompts come in, and the text that follows each goes out. */
#include "common/characters.h"
#include "worker/http/completion.h"
#include "worker/http/fields.h"
#include "worker/http/inputs.h"
#include "worker/http/openai/routed_experts.h"

#define APPLIED CHOICE_PARAMETERS "prompt add_special_tokens echo"
#define KIND "text_completion"

enum {
    DEFAULT_MAX_TOKENS = 16 /* OpenAI's. */
};

static Status read_parameters(json_t *body, Parameters *parameters)
{
    const json_t *logprobs = json_field(body, "logprobs");
    bool adds_special_tokens = true;

    TRY(fields_refuse_others(body, APPLIED));
    TRY(parameters_read_experts(body, parameters));
    TRY(json_get_bool(body, "add_special_tokens", &adds_special_tokens));
    parameters->omits_special_tokens = !adds_special_tokens;

    if (!json_is_unset(json_field(body, "echo"))) {
        TRY(json_get_bool(body, "echo", &parameters->echoes));
    }

    /* Here `logprobs` is the number of alternatives, but some clients send chat's `false`. */
    parameters->common.wants_logprobs = logprobs != NULL && !json_is_false(logprobs);
    if (parameters->common.wants_logprobs) {
        TRY(parameters_read_top_count(body, "logprobs", &parameters->common.top_count));
    }
    return parameters_read(body, DEFAULT_MAX_TOKENS, parameters);
}

/*
 * A string comes back as it was sent. Ids come back as their text, special tokens too, and so does
 * what is left of a string that was truncated.
 */
static Status append_echo(const Completion *completion, size_t index, Buffer *text,
                          LogprobColumns *columns)
{
    const json_t *input = inputs_prompt(completion->body, index / completion->parameters.choices);
    ScoredPrompt prompt = completion_prompt(completion, index);
    Logprobs logprobs = completion_logprobs(completion, index);
    Text sent = json_text(input);
    IdList offsets = {0};
    bool is_verbatim =
        json_is_string(input) && !prompts_was_truncated(&completion->exchange.prompts,
                                                        completion_first_choice(completion, index));

    TRY(is_verbatim
            ? buffer_append(text, sent.data, sent.size)
            : decode_tokens(logprobs.vocabulary, prompt.tokens, prompt.count, SPECIAL_KEEP, text));
    if (!completion->parameters.common.wants_logprobs) {
        return success();
    }

    Status status =
        is_verbatim
            ? offsets_in_source(logprobs.vocabulary, prompt.tokens, prompt.count, sent, &offsets)
            : offsets_in_decoding(logprobs.vocabulary, prompt.tokens, prompt.count, &offsets);
    if (!failed(status)) {
        logprob_columns_add_prompt(columns, &logprobs, &prompt, offsets.items);
    }
    id_list_free(&offsets);
    return status;
}

/* Starts a choice's text: its answer's offsets count from the end of what this appends. */
static Status begin(Completion *completion, size_t index, Buffer *text, LogprobColumns *columns)
{
    ChoiceState *choice = &completion->choices[index];
    ScoredPrompt prompt = completion_prompt(completion, index);

    if (completion->parameters.echoes) {
        TRY(append_echo(completion, index, text, columns));
    }
    choice->offsets = (TokenOffsets){
        .decoder =
            text_decoder_start(completion_vocabulary(completion), prompt.tokens, prompt.count),
        .characters = count_characters(text_of_buffer(text)),
    };
    choice->offsets.decoder.special_tokens = completion->parameters.common.special_tokens;
    choice->has_begun = true;
    return success();
}

/*
 * A token goes out with the character that it starts in. Before that its offset may still change:
 * its bytes may turn out to be no character, or a stop string may cut the text short of it.
 */
static Status add_sent_tokens(Completion *completion, size_t index, LogprobColumns *columns)
{
    ChoiceState *choice = &completion->choices[index];
    Logprobs logprobs = completion_logprobs(completion, index);
    const IdList *offsets = &choice->offsets.list;
    bool is_last = choice->finish != FINISH_NONE;
    size_t sent = 0;

    while (offsets->count < logprobs.count) {
        TRY(offsets_push(&choice->offsets, logprobs.tokens[offsets->count].token));
    }
    if (is_last) {
        TRY(offsets_finish(&choice->offsets));
    }

    size_t settled = smaller(choice->sent_characters, choice->offsets.characters);
    for (; sent < logprobs.count && (is_last || offsets->items[sent] < settled); sent++) {
        logprob_columns_add(columns, &logprobs, sent,
                            smaller(offsets->items[sent], choice->sent_characters));
    }
    offsets_remove_front(&choice->offsets, sent);
    buffer_remove_front(&choice->sampled, sent * sizeof(Sampled));
    return success();
}

static Status take_unsent(Completion *completion, size_t index, Buffer *text,
                          LogprobColumns *columns)
{
    ChoiceState *choice = &completion->choices[index];

    if (!choice->has_begun) {
        TRY(begin(completion, index, text, columns));
    }
    TRY(buffer_append(text, choice->text.data, choice->text.size));
    buffer_free(&choice->text);
    choice->sent_characters += count_characters(text_of_buffer(text));

    return add_sent_tokens(completion, index, columns);
}

static json_t *write_choice(Completion *completion, size_t index)
{
    bool wants_logprobs = completion->parameters.common.wants_logprobs;
    LogprobColumns columns = wants_logprobs ? logprob_columns_start() : (LogprobColumns){0};
    bool is_first = !completion->choices[index].has_begun;
    Buffer text = {0};

    Status status = take_unsent(completion, index, &text, &columns);
    json_t *object =
        json_pack("{sI so so ss?}", "index", (json_int_t)index, "text",
                  failed(status) ? NULL : json_stringn(text.data, text.size), "logprobs",
                  wants_logprobs ? logprob_columns_finish(columns) : json_null(), "finish_reason",
                  completion_finish_reason(completion, index));

    buffer_free(&text);
    if (is_first) {
        object = completion_with_prompt_ids(completion, index, object);
    }
    object = completion_with_token_ids(completion, index, object);
    object = completion_with_experts(completion, index, object);
    return completion_with_prompt_logprobs(completion, index, object);
}

static Status append_whole(Completion *completion, Buffer *body)
{
    json_t *choices = json_array();

    for (size_t index = 0; index < completion->exchange.prompts.count; index++) {
        json_list_append(&choices, write_choice(completion, index));
    }

    json_t *object = completion_object(completion, KIND, choices, completion_usage(completion));
    return append_json(body, completion_with_sglext(completion, object));
}

const Dialect text_dialect = {
    .id_prefix = "cmpl-",
    .framing = &chunk_framing,
    .chunk_kind = KIND,
    .repeats_prompt = true,
    .read_parameters = read_parameters,
    .read_prompts = inputs_from_prompt,
    .write_chunk = write_choice,
    .append_whole = append_whole,
};
