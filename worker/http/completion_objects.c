/* OpenAI's response objects. */
#include "worker/http/completion.h"
#include "worker/http/inputs.h"
#include "worker/http/logprobs.h"

static ScoredPrompt prompt_of(const Completion *completion, size_t index)
{
    size_t first = completion_first_choice(completion, index);
    const Prompt *prompt = &completion->exchange.prompts.items[first];

    return (ScoredPrompt){prompt->tokens, prompt->token_count,
                          (const Sampled *)completion->choices[first].scores.data};
}

/* Takes the object, and adds `prompt_logprobs` if the request asks for them. */
static json_t *with_prompt_logprobs(const Completion *completion, size_t index, json_t *object)
{
    const Parameters *parameters = &completion->parameters;
    ScoredPrompt prompt = prompt_of(completion, index);

    if (parameters->wants_prompt_logprobs &&
        json_object_set_new(object, "prompt_logprobs",
                            logprobs_for_prompt(model_vocabulary(completion->serving->model),
                                                &prompt, parameters->prompt_top_count)) != 0) {
        json_decref(object);
        return NULL;
    }
    return object;
}

/* A string comes back as it was sent. Ids come back as their text, special tokens too. */
static Status append_prompt_text(const Completion *completion, size_t index, Buffer *text)
{
    const json_t *input = inputs_prompt(completion->body, index / completion->parameters.choices);
    ScoredPrompt prompt = prompt_of(completion, index);

    if (json_is_string(input)) {
        return buffer_append(text, json_text(input).data, json_text(input).size);
    }
    return model_decode(completion->serving->model, prompt.tokens, prompt.count, SPECIAL_KEEP,
                        text);
}

static json_t *logprobs_of(const Completion *completion, ChoiceState *choice,
                           const ScoredPrompt *echoed)
{
    const Parameters *parameters = &completion->parameters;
    Logprobs logprobs = {
        .vocabulary = model_vocabulary(completion->serving->model),
        .tokens = (const Sampled *)choice->sampled.data,
        .count = choice->sampled.size / sizeof(Sampled),
        .top_count = parameters->common.top_count,
    };

    if (!parameters->wants_logprobs) {
        return json_null();
    }
    return parameters->is_chat ? logprobs_for_chat(&logprobs)
                               : logprobs_for_text(&logprobs, echoed, &choice->text_offset);
}

static json_t *make_choice(Completion *completion, size_t index, Text text,
                           const ScoredPrompt *echoed)
{
    static const char *const reasons[FINISH_KINDS] = {
        [FINISH_STOP] = "stop", [FINISH_LENGTH] = "length"};
    const Parameters *parameters = &completion->parameters;
    ChoiceState *choice = &completion->choices[index];
    json_t *content = json_stringn(text.data, text.size);
    const char *field = "text";

    if (parameters->is_chat) {
        field = parameters->streams ? "delta" : "message";
        content = json_pack("{ss* so}", "role", choice->has_begun ? NULL : "assistant", "content",
                            content);
    }
    return json_pack("{sI so so ss?}", "index", (json_int_t)index, field, content, "logprobs",
                     logprobs_of(completion, choice, echoed), "finish_reason",
                     reasons[choice->finish]);
}

static json_t *make_choice_with_echo(Completion *completion, size_t index, Text answer)
{
    ScoredPrompt prompt = prompt_of(completion, index);
    Buffer text = {0};
    json_t *object = NULL;

    if (!failed(append_prompt_text(completion, index, &text)) &&
        !failed(buffer_append(&text, answer.data, answer.size))) {
        prompt.text = (Text){text.data, text.size - answer.size};
        object = make_choice(completion, index, text_of_buffer(&text), &prompt);
    }
    buffer_free(&text);
    return object;
}

json_t *completion_choice(Completion *completion, size_t index)
{
    ChoiceState *choice = &completion->choices[index];
    Text text = text_of_buffer(&choice->text);
    json_t *object = completion->parameters.echoes && !choice->has_begun
                         ? make_choice_with_echo(completion, index, text)
                         : make_choice(completion, index, text, NULL);

    buffer_free(&choice->text);
    buffer_free(&choice->sampled);
    choice->has_begun = true;
    return completion->parameters.is_chat ? object
                                          : with_prompt_logprobs(completion, index, object);
}

/* A prompt counts once, however many choices it has. */
static json_t *usage_of(const Completion *completion)
{
    const Prompts *prompts = &completion->exchange.prompts;
    json_int_t generated = (json_int_t)completion->generated_tokens;
    json_int_t prompted = 0;

    for (size_t index = 0; index < prompts->count; index += completion->parameters.choices) {
        prompted += (json_int_t)prompts->items[index].token_count;
    }
    return json_pack("{sI sI sI s{sI}}", "prompt_tokens", prompted, "completion_tokens", generated,
                     "total_tokens", prompted + generated, "prompt_tokens_details", "cached_tokens",
                     (json_int_t)completion->cached_tokens);
}

json_t *completion_object(const Completion *completion, json_t *choices, bool has_usage)
{
    const Parameters *parameters = &completion->parameters;
    const char *adapter = parameters->common.adapter;
    const char *kind = !parameters->is_chat  ? "text_completion"
                       : parameters->streams ? "chat.completion.chunk"
                                             : "chat.completion";

    json_t *object =
        json_pack("{ss ss sI ss so so}", "id", completion->id, "object", kind, "created",
                  (json_int_t)completion->created, "model",
                  adapter[0] != '\0' ? adapter : completion->serving->model_name, "choices",
                  choices, "usage", has_usage ? usage_of(completion) : json_null());

    /* A chat has one prompt, so vLLM puts its logprobs here and not in each choice. */
    return parameters->is_chat ? with_prompt_logprobs(completion, 0, object) : object;
}
