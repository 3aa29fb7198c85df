/* The parameters of a completion that all dialects share. */
#pragma once

#include "worker/http/server/json_bodies.h"
#include "worker/model/prompts.h"
#include "worker/text/output/text_stream.h"

enum {
    MAX_CHOICES = 128
};

/* The fields that every dialect applies. */
#define COMMON_PARAMETERS                                                                   \
    "model stream stream_options temperature top_p top_k min_p seed stop presence_penalty " \
    "frequency_penalty repetition_penalty logit_bias ignore_eos priority min_tokens "       \
    "stop_token_ids include_stop_str_in_output skip_special_tokens allowed_token_ids "      \
    "truncate_prompt_tokens structured_outputs cache_salt guided_json guided_regex "        \
    "guided_choice guided_grammar "

/* The fields that the dialects with `choices` apply: completions and chats. */
#define CHOICE_PARAMETERS                                                     \
    COMMON_PARAMETERS                                                         \
    "n max_tokens logprobs prompt_logprobs response_format return_token_ids " \
    "return_routed_experts routed_experts_prompt_start routed_experts_start_len "

/* Where a stream gives the request's total usage. It comes once, since clients add up each one. */
typedef enum {
    USAGE_WITH_LAST_CHOICE,
    USAGE_IN_OWN_CHUNK,
    USAGE_NOWHERE,
} UsagePlace;

/*
 * A request's parsed parameters. They point into its body and into themselves, so never move them.
 */
typedef struct {
    const char *model;    /* NULL if none was named. */
    Digest certificate;   /* The caller sets this and the next before parameters_read. */
    json_t *long_numbers; /* As in HttpRequest. */
    size_t choices;       /* The number of answers to each prompt: `n`. */
    bool streams;
    UsagePlace usage_place;
    bool has_running_usage; /* Chunks without the total have their choice's usage so far. */
    bool returns_token_ids;
    bool omits_special_tokens;
    size_t truncation; /* As in PromptInput. */
    bool echoes; /* The prompt comes back before the answer, with logprobs if that has them. */

    /* These two are for vLLM's `prompt_logprobs`. */
    bool wants_prompt_logprobs;
    size_t prompt_top_count;

    bool returns_experts_by_default; /* The caller sets this before parameters_read_experts. */
    bool returns_sglext;             /* The experts also come in SGLang's shape. */

    AnswerShape shape;
    bool hides_reasoning;

    Prompt common; /* The settings that all the prompts share. It points into the fields below. */
    Text stops[MAX_STOP_STRINGS];
    Buffer biases;
    IdList stop_tokens;
    IdList allowed_tokens;
} Parameters;

/* Reads the shared fields. The dialect must first have set `echoes` and `common.wants_logprobs`. */
Status parameters_read(const json_t *body, uint32_t default_max_tokens, Parameters *parameters);
void parameters_free(Parameters *parameters);

/* Reads whether the routed experts are wanted, and from which position. */
Status parameters_read_experts(const json_t *body, Parameters *parameters);

/* Reads `priority`, and the fields that set the scope: `cache_salt` and the end user's name. */
Status parameters_read_scheduling(const json_t *body, const Digest *certificate, Prompt *prompt);

/* Reads `truncate_prompt_tokens` as PromptInput wants it. */
Status parameters_read_truncation(const json_t *body, size_t *truncation);

/* Reads a field that says how many of the likeliest tokens to list. A missing field gives 0. */
Status parameters_read_top_count(const json_t *body, const char *name, size_t *count);
