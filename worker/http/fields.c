/* The names are those of the `openai` package's request types, and of vLLM's. */
#include "worker/http/fields.h"

#include <math.h>

/* Labels, and hints about speed or cost: no value of these changes the answer. */
#define HARMLESS                                                                                 \
    "user metadata store service_tier safety_identifier request_id session_id prompt_cache_key " \
    "prompt_cache_retention prompt_cache_options prediction parallel_tool_calls "                \
    "stream_interval spaces_between_special_tokens mm_payload return_mm_kwargs max_tool_calls "  \
    "client_metadata guided_decoding_backend"

/* These ask for nothing when they are false or empty. An empty `web_search_options` does ask. */
#define IDLE_WHEN_UNSET                                                                          \
    "tools functions modalities response_format structured_outputs echo suffix use_beam_search " \
    "bad_words "                                                                                 \
    "continue_final_message documents logprob_token_ids watermarking "                           \
    "vllm_xargs media_io_kwargs mm_processor_kwargs kv_transfer_params ec_transfer_params "      \
    "return_token_ids return_tokens_as_token_ids return_token_offsets return_prompt_text "       \
    "return_weight_versions background context_management mcp_servers"

#define IDLE_WHEN_TRUE "include_reasoning"

static const struct {
    const char *name;
    const char *words;
} idle_words[] = {
    {"tool_choice", "none auto"}, {"function_call", "none auto"}, {"reasoning_effort", "none"},
    {"verbosity", "medium"},      {"truncation", "disabled"},
};

static const struct {
    const char *name;
    double number;
} idle_numbers[] = {
    {"top_logprobs", 0},
    {"length_penalty", 1},
    {"thinking_token_budget", -1},
    {"routed_experts_prompt_start", 0},
};

static bool is_idle_constant(const char *name, const json_t *value)
{
    for (size_t index = 0; index < COUNT_OF(idle_words); index++) {
        if (name_in(name, idle_words[index].name)) {
            return name_in(json_text(value).data, idle_words[index].words);
        }
    }
    for (size_t index = 0; index < COUNT_OF(idle_numbers); index++) {
        if (name_in(name, idle_numbers[index].name)) {
            return json_is_number(value) && json_number_value(value) == idle_numbers[index].number;
        }
    }
    return json_is_true(value) ? name_in(name, IDLE_WHEN_TRUE)
                               : json_is_unset(value) && name_in(name, IDLE_WHEN_UNSET);
}

/* Clients often send what we lack with a value that asks for nothing. */
static bool asks_for_nothing(const json_t *body, const char *name, const json_t *value)
{
    if (json_is_null(value) || name_in(name, HARMLESS) || is_idle_constant(name, value)) {
        return true;
    }
    if (name_in(name, "response_format")) {
        return json_field_is(value, "type", "text");
    }
    if (name_in(name, "modalities")) {
        return json_array_size(value) == 1 &&
               text_equals(json_text(json_array_get(value, 0)), text_of("text"));
    }
    if (name_in(name, "best_of")) {
        return json_number_value(value) == fmax(1, json_number_value(json_field(body, "n")));
    }
    return name_in(name, "truncation_side") && (json_field_is(body, name, "left") ||
                                                json_field(body, "truncate_prompt_tokens") == NULL);
}

Status fields_refuse_others(json_t *body, const char *applied)
{
    const char *name = NULL;
    json_t *value = NULL;

    json_object_foreach (body, name, value) {
        if (!name_in(name, applied) && !asks_for_nothing(body, name, value)) {
            return json_unsupported_field(body, name, "leave it out");
        }
    }
    return success();
}

Status fields_refuse_unknown(const json_t *object, const char *known)
{
    const char *name = NULL;
    json_t *value = NULL;

    json_object_foreach ((json_t *)object, name, value) {
        if (!json_is_null(value) && !name_in(name, known)) {
            return json_unsupported_field(object, name, "leave it out");
        }
    }
    return success();
}
