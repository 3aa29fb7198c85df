/* OpenAI's response objects. */
#include "worker/http/completion.h"
#include "worker/http/logprobs.h"

static json_t *logprobs_of(const Completion *completion, ChoiceState *choice)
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
                               : logprobs_for_text(&logprobs, &choice->text_offset);
}

json_t *completion_choice(Completion *completion, size_t index)
{
    static const char *const reasons[FINISH_KINDS] = {
        [FINISH_STOP] = "stop", [FINISH_LENGTH] = "length"};
    const Parameters *parameters = &completion->parameters;
    ChoiceState *choice = &completion->choices[index];
    Text text = text_of_buffer(&choice->text);
    json_t *content = json_stringn(text.data, text.size);
    const char *field = "text";

    if (parameters->is_chat) {
        field = parameters->streams ? "delta" : "message";
        content = json_pack("{ss* so}", "role", choice->has_begun ? NULL : "assistant", "content",
                            content);
    }

    json_t *object =
        json_pack("{sI so so ss?}", "index", (json_int_t)index, field, content, "logprobs",
                  logprobs_of(completion, choice), "finish_reason", reasons[choice->finish]);
    buffer_free(&choice->text);
    buffer_free(&choice->sampled);
    choice->has_begun = true;
    return object;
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

    return json_pack("{ss ss sI ss so so}", "id", completion->id, "object", kind, "created",
                     (json_int_t)completion->created, "model",
                     adapter[0] != '\0' ? adapter : completion->serving->model_name, "choices",
                     choices, "usage", has_usage ? usage_of(completion) : json_null());
}
