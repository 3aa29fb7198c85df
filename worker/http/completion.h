/*
 * One HTTP request that generates text. The driver in completion.c runs it, and a Dialect says what
 * the request and the response look like.
 *
 * A request has one or more prompts, and `n` choices (answers) for each. A choice's `index` counts
 * across prompts: with n = 2, the second prompt has choices 2 and 3. A choice's *delta* is what it
 * has generated and the client has not yet been sent.
 */
#pragma once

#include "worker/http/logprobs.h"
#include "worker/http/offsets.h"
#include "worker/http/parameters.h"
#include "worker/serving/exchange.h"
#include "worker/serving/serving.h"

typedef struct {
    /* These three hold the choice's delta. `sampled` has a Sampled for each token. */
    Buffer text;
    Buffer sampled;
    IdList tokens; /* It stays empty unless `return_token_ids` is set. */
    bool has_delta;

    Buffer scores;  /* A prompt's first choice keeps that prompt's scores. */
    Buffer experts; /* The ids of all its RoutedExperts so far. */
    size_t token_count;
    size_t cached_tokens; /* The prompt's tokens that the prefix cache had. */
    Finish finish;
    Text stop; /* The stop string that ended the choice, or empty. */

    /* /v1/completions uses these fields to echo the prompt once, and for `text_offset`. */
    bool has_begun;
    TokenOffsets offsets;
    size_t sent_characters; /* This count includes an echoed prompt. */
} ChoiceState;

typedef struct Completion Completion;

/*
 * A Framing turns deltas into one API's server-sent events. Each function appends to the
 * completion's `events`.
 */
typedef struct {
    Status (*begin)(Completion *completion); /* May be NULL. */
    Status (*add_delta)(Completion *completion, size_t index);
    Status (*end)(Completion *completion, Status status);
} Framing;

/* OpenAI's completions and chats stream chunks with one choice each, and then [DONE]. */
extern const Framing chunk_framing;

/*
 * A Dialect reads one route's requests and writes its responses. The functions that return JSON
 * return NULL if memory runs out. Writing a choice consumes its delta.
 */
typedef struct {
    const char *id_prefix;
    const Framing *framing;
    bool repeats_prompt; /* The prompt's logprobs and ids go in each choice, not at the top. */

    /* The parameters start zeroed. Free them whether or not this succeeds. */
    Status (*read_parameters)(json_t *body, Parameters *parameters);

    /* Turns the body into prompts, as the functions of inputs.h do. */
    Status (*read_prompts)(json_t *body, const Parameters *parameters, const Model *model,
                           TextFormat *format, Prompts *prompts);

    /*
     * Only chunk_framing uses these three. Both functions return the one choice of a chunk.
     * `write_opening` is for a chunk that precedes any text, such as a chat's role, and may be
     * NULL.
     */
    const char *chunk_kind; /* A chunk's `object`. */
    json_t *(*write_opening)(const Completion *completion, size_t index);
    json_t *(*write_chunk)(Completion *completion, size_t index);

    /* Appends the body of a response that is not streamed. */
    Status (*append_whole)(Completion *completion, Buffer *body);
} Dialect;

extern const Dialect text_dialect;      /* /v1/completions */
extern const Dialect chat_dialect;      /* /v1/chat/completions */
extern const Dialect responses_dialect; /* /v1/responses */
extern const Dialect anthropic_dialect; /* /v1/messages */

struct Completion {
    const Dialect *dialect;
    const Serving *serving;
    HttpRequest *request;
    json_t *body;
    Parameters parameters;
    Exchange exchange;

    char id[48];
    int64_t created;
    ChoiceState *choices;
    size_t generated_tokens;

    /*
     * While the connection's thread waits, the output thread may stand in for it and send the
     * deltas, which saves a wake for each token. It charges its memory to `stand_in_tracker`, and
     * leaves a failure in `stand_in_status`.
     */
    bool allows_stand_in;
    MemoryTracker *stand_in_tracker;
    Status stand_in_status;

    /* Only a streamed response uses the remaining fields. */
    Buffer events; /* The events that are written and not yet sent. */
    size_t unsent_endings;

    /* The Framing keeps its state in these fields. */
    Buffer chunk_start;
    bool has_opened;
    size_t event_count;
    bool is_in_custom_call; /* In /v1/responses, the open item is a call to a custom tool. */
    size_t custom_offset;   /* See responses_read_input. */
};

/* Waits for the engine's next output, and adds it to the choices' deltas. */
Status completion_receive(Completion *completion);

/* Sends the whole stream. */
Status completion_stream(Completion *completion);

/* Sends as much of the choices' deltas as the socket takes, without waiting. */
Status completion_send_delta(Completion *completion);

/*
 * Responses and Anthropic's Messages have one choice, and stream it part by part: its reasoning,
 * its text, and each tool call. These functions append the events for the part at `index`.
 */
typedef struct {
    Status (*open)(Completion *completion, size_t index);
    Status (*extend)(Completion *completion, size_t index, Text text);
    Status (*close)(Completion *completion, size_t index);
} PartEvents;

/* Adds the events for the reply's delta. Each part is closed before the next is opened. */
Status completion_add_parts(Completion *completion, const PartEvents *events);

static inline const Part *completion_part(const Completion *completion, size_t index)
{
    return reply_part(exchange_reply(&completion->exchange, 0), index);
}

/* Returns the index of the first choice that has the same prompt as this one. */
static inline size_t completion_first_choice(const Completion *completion, size_t index)
{
    return index - index % completion->parameters.choices;
}

/* The dialects build their responses from the functions below. */

const char *completion_model(const Completion *completion);
const Vocabulary *completion_vocabulary(const Completion *completion);

/* Returns the tokens and the scores of the prompt that a choice answers. */
ScoredPrompt completion_prompt(const Completion *completion, size_t index);

/* Returns the logprobs of the tokens in a choice's delta. */
Logprobs completion_logprobs(const Completion *completion, size_t index);

/* Returns OpenAI's `finish_reason`, or NULL while the choice is unfinished. */
const char *completion_finish_reason(const Completion *completion, size_t index);

/* The functions below own the JSON that is passed to them, and return NULL if memory runs out. */

json_t *completion_usage(const Completion *completion);

/* Returns the `usage` of one choice that has generated `generated` tokens. */
json_t *completion_choice_usage(const Completion *completion, size_t index, size_t generated);

/* Returns the fields that a response or a chunk starts with. `kind` becomes its `object`. */
json_t *completion_heading(const Completion *completion, const char *kind);

/* Returns a whole response or chunk: the heading, `choices` and `usage`. */
json_t *completion_object(const Completion *completion, const char *kind, json_t *choices,
                          json_t *usage);

/* Adds vLLM's `prompt_logprobs` for a choice's prompt, if the request asks for them. */
json_t *completion_with_prompt_logprobs(const Completion *completion, size_t index, json_t *object);

/* These add `prompt_token_ids`, and the `token_ids` of a choice's delta, if they are asked for. */
json_t *completion_with_prompt_ids(const Completion *completion, size_t index, json_t *object);
json_t *completion_with_token_ids(Completion *completion, size_t index, json_t *object);
