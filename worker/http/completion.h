/* One request for completions, from its parameters to the objects of its response. */
#pragma once

#include "worker/http/parameters.h"
#include "worker/serving/exchange.h"
#include "worker/serving/serving.h"

/* What one choice has come to, and has not yet sent. */
typedef struct {
    Buffer text;
    Buffer sampled;
    Buffer scores; /* Of its prompt, if it is that prompt's first choice. They stay to the end. */
    Finish finish;
    bool has_begun;
    size_t text_offset;
} ChoiceState;

typedef struct {
    const Serving *serving;
    HttpRequest *request;
    json_t *body;
    Parameters parameters;
    Exchange exchange;

    char id[48];
    int64_t created;
    ChoiceState *choices;
    size_t generated_tokens;
    size_t cached_tokens;
    size_t unsent_endings;
    bool has_ended; /* For a stream: all has been sent. */
} Completion;

/* The first choice of the prompt that this choice answers. */
static inline size_t completion_first_choice(const Completion *completion, size_t index)
{
    return index - index % completion->parameters.choices;
}

/* Each gives NULL for no memory. The first takes what the choice has not yet sent. */
json_t *completion_choice(Completion *completion, size_t index);

/* The whole response, or a chunk of it. It takes `choices`. */
json_t *completion_object(const Completion *completion, json_t *choices, bool has_usage);
