/* The parameters of a completion. Each is applied, known to be harmless, or refused by name. */
#pragma once

#include "worker/engine/prompt.h"
#include "worker/http/json.h"
#include "worker/text/text_stream.h"

enum {
    MAX_CHOICES = 128
};

/* It points into the request's body, and into itself. */
typedef struct {
    bool is_chat;
    const char *model; /* NULL if none was named. */
    size_t choices;    /* For each prompt. */
    bool streams;
    bool includes_usage;
    bool wants_logprobs;
    bool omits_special_tokens;
    bool echoes; /* The prompt comes back before the answer, with logprobs if that has them. */

    /* vLLM's own list of the prompt's logprobs. */
    bool wants_prompt_logprobs;
    size_t prompt_top_count;

    Prompt common; /* Without tokens and adapter. */
    Text stops[MAX_STOP_STRINGS];
    Buffer biases;
} Parameters;

/* They start zeroed, but for `is_chat`. Free them whether or not this succeeds. */
Status parameters_read(json_t *body, Parameters *parameters);
void parameters_free(Parameters *parameters);

/* Fails for a field that is not in `applied`, is not known to be harmless, and asks for something.
 */
Status parameters_refuse_unknown(json_t *body, const char *applied);
