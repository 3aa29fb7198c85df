/*
 * One request for completions. The driver in completion.c runs it, and a Dialect says what the
 * request and the response look like.
 */
#pragma once

#include "worker/http/logprobs.h"
#include "worker/http/offsets.h"
#include "worker/http/parameters.h"
#include "worker/serving/exchange.h"
#include "worker/serving/serving.h"

typedef struct {
    /* What it has not yet sent. */
    Buffer text;
    Buffer sampled;
    IdList tokens; /* If their ids are asked for. */
    bool has_delta;

    Buffer scores; /* Of its prompt, if it is that prompt's first choice. They stay to the end. */
    size_t token_count;
    size_t cached_tokens; /* Of its prompt. */
    Finish finish;
    Text stop; /* The stop string that ended it, or empty. */

    /* For a dialect that says where each token is in the text. */
    bool has_begun;
    TokenOffsets offsets;
    size_t sent_characters; /* With an echoed prompt's. */
} ChoiceState;

typedef struct Completion Completion;

/* How a stream's delta becomes events. Each function appends to the completion's `events`. */
typedef struct {
    Status (*begin)(Completion *completion); /* May be NULL. */
    Status (*add_delta)(Completion *completion, size_t index);
    Status (*end)(Completion *completion, Status status);
} Framing;

/* Chunks with one choice each, and then [DONE]. */
extern const Framing chunk_framing;

/* Those that write give NULL for no memory. They use up what a choice has not yet sent. */
typedef struct {
    const char *id_prefix;
    const Framing *framing;
    bool repeats_prompt; /* Each choice has its logprobs and ids, and not the response once. */

    /* The parameters start zeroed. Free them whether or not this succeeds. */
    Status (*read_parameters)(json_t *body, Parameters *parameters);

    /* See inputs.h. */
    Status (*read_prompts)(json_t *body, const Parameters *parameters, const Model *model,
                           TextFormat *format, Prompts *prompts);

    /* For chunk_framing. Each function gives the one choice of a chunk, and the first may be NULL.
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

    /* While the connection's thread waits, the output thread's may take the delta, and send it. */
    bool allows_stand_in;
    MemoryTracker *stand_in_tracker;
    Status stand_in_status;

    /* For a stream. */
    Buffer events; /* They are not yet sent. */
    size_t unsent_endings;

    /* Its framing's. */
    Buffer chunk_start;
    bool has_opened;
    size_t event_count;
    bool is_in_custom_call; /* The open item of a response is a call to a custom tool. */
    size_t custom_offset;   /* See responses_read_input. */
};

/* Waits for delta, and adds it to the choices. */
Status completion_receive(Completion *completion);

/* Sends the whole stream. */
Status completion_stream(Completion *completion);

/* Sends the choices' delta as far as the socket takes it, without waiting. */
Status completion_send_delta(Completion *completion);

/* The events for the parts of a request's one reply. Each function takes a part's index. */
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

/* The first choice of the prompt that this choice answers. */
static inline size_t completion_first_choice(const Completion *completion, size_t index)
{
    return index - index % completion->parameters.choices;
}

/* The rest is what the dialects' responses share. */

const char *completion_model(const Completion *completion);
const Vocabulary *completion_vocabulary(const Completion *completion);

/* The prompt that a choice answers, without its text. */
ScoredPrompt completion_prompt(const Completion *completion, size_t index);

/* Those of the tokens that a choice has not yet sent. */
Logprobs completion_logprobs(const Completion *completion, size_t index);

/* NULL while the choice goes on. */
const char *completion_finish_reason(const Completion *completion, size_t index);

/* These give NULL for no memory, and take the JSON that they are given. */

json_t *completion_usage(const Completion *completion);

/* That of one choice, when it has generated so many tokens. */
json_t *completion_choice_usage(const Completion *completion, size_t index, size_t generated);

/* The fields that the whole response, or each chunk of it, starts with. */
json_t *completion_heading(const Completion *completion, const char *kind);

/* The whole response. */
json_t *completion_object(const Completion *completion, const char *kind, json_t *choices,
                          json_t *usage);

/* Adds vLLM's `prompt_logprobs` for a choice's prompt, if the request asks for them. */
json_t *completion_with_prompt_logprobs(const Completion *completion, size_t index, json_t *object);

/* The same for `prompt_token_ids`, and for the `token_ids` that a choice has not yet sent. */
json_t *completion_with_prompt_ids(const Completion *completion, size_t index, json_t *object);
json_t *completion_with_token_ids(Completion *completion, size_t index, json_t *object);
