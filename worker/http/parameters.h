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

/* And those that have choices. */
#define CHOICE_PARAMETERS \
    COMMON_PARAMETERS "n max_tokens logprobs prompt_logprobs response_format return_token_ids "

/* Where a stream has the usage of the whole request. Clients add up all that they see. */
typedef enum {
    USAGE_WITH_LAST_CHOICE,
    USAGE_IN_OWN_CHUNK,
    USAGE_NOWHERE,
} UsagePlace;

/* It points into the request's body, and into itself. */
typedef struct {
    const char *model;    /* NULL if none was named. */
    Digest certificate;   /* As http_certificate gives it, before the body is read. */
    json_t *long_numbers; /* The request's, which is set then too. */
    size_t choices;       /* For each prompt. */
    bool streams;
    UsagePlace usage_place;
    bool has_running_usage; /* Each other chunk has its own choice's usage so far. */
    bool returns_token_ids;
    bool omits_special_tokens;
    size_t truncation; /* As in PromptInput. */
    bool echoes; /* The prompt comes back before the answer, with logprobs if that has them. */

    /* vLLM's own list of the prompt's logprobs. */
    bool wants_prompt_logprobs;
    size_t prompt_top_count;

    AnswerShape shape;
    bool hides_reasoning;

    Prompt common; /* Without tokens and adapter. */
    Text stops[MAX_STOP_STRINGS];
    Buffer biases;
    IdList stop_tokens;
    IdList allowed_tokens;
} Parameters;

/* The dialect has already read its own: whether to echo, and whether to give logprobs. */
Status parameters_read(const json_t *body, uint32_t default_max_tokens, Parameters *parameters);
void parameters_free(Parameters *parameters);

/* Reads `priority`, and the fields that set the scope: `cache_salt` and the end user's name. */
Status parameters_read_scheduling(const json_t *body, const Digest *certificate, Prompt *prompt);

/* Reads `truncate_prompt_tokens` as PromptInput wants it. */
Status parameters_read_truncation(const json_t *body, size_t *truncation);

/* A field that says how many of the likeliest tokens to list. It is 0 if it is missing. */
Status parameters_read_top_count(const json_t *body, const char *name, size_t *count);
