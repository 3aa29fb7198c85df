/*
 * libpolylora: one resident Llama-family model, and a LoRA adapter for each row of a batch.
 *
 * Compatibility. Later releases only add. Each struct that you fill in starts with `size`: set it
 * to the struct's sizeof and zero the fields that you do not use. Zero always means the default.
 *
 * Ownership. Whatever you pass in stays yours, and is not used after the call returns. Models and
 * adapters are yours to free, once each.
 *
 * Threads. Any thread may call any function. Calls that run one model take turns; loading an
 * adapter and tokenizing go on beside them. pl_model_free must be a model's last call. On a GPU,
 * a call may change the calling thread's current CUDA device.
 */
#ifndef POLYLORA_H
#define POLYLORA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PL_API __attribute__((visibility("default")))

/* These codes have the same numbers as gRPC's status codes. */
typedef enum {
    PL_OK = 0,
    PL_CANCELLED = 1,
    PL_INVALID_ARGUMENT = 3,
    PL_NOT_FOUND = 5,
    PL_ALREADY_EXISTS = 6,
    PL_PERMISSION_DENIED = 7,
    PL_RESOURCE_EXHAUSTED = 8,
    PL_FAILED_PRECONDITION = 9,
    PL_ABORTED = 10,
    PL_OUT_OF_RANGE = 11,
    PL_UNIMPLEMENTED = 12,
    PL_INTERNAL = 13,
    PL_UNAVAILABLE = 14
} pl_code;

/* The outcome of a call. It has nothing to free, and its layout will not change. */
typedef struct {
    pl_code code;
    char message[1020]; /* UTF-8; empty for PL_OK. */
} pl_status;

typedef struct pl_model pl_model;
typedef struct pl_adapter pl_adapter;

/* Returns the library's version, such as "0.1.0". */
PL_API const char *pl_version(void);

/* Models */

typedef struct {
    size_t size;
    const char *device;   /* "auto", "cpu", "cuda", "cuda:1", ... */
    size_t threads;       /* The default and limit is what the affinity mask and cgroup allow. */
    const char *kv_dtype; /* "auto", "f32", "f16", "bf16" or "fp8" */
    size_t kv_tokens;     /* The size of the KV pool. */
    size_t max_rows;      /* The most rows in one forward call. Default: 128. */
    size_t max_tokens;    /* The most tokens in one forward call. Default: 2048. */
    bool no_prefix_cache; /* Compute every token, even where an equal prefix was computed before. */
    const char *quantize; /* "none" or "int8": the base model's weights. */
    size_t max_outputs;   /* The most outputs in one call. Default: 256, or max_rows if more. */

    const char *quantize_activations; /* "none" or "int8": integer weights' inputs, on the CPU. */
    bool no_speculation; /* Generate one token in each pass. The tokens are the same. */
} pl_model_options;

typedef struct {
    size_t size;
    size_t vocab_size;
    size_t max_context;
    size_t max_rows;
    size_t max_tokens;
    size_t page_tokens;
    size_t total_pages;
    size_t free_pages; /* This count includes the pages that only the prefix cache holds. */
    size_t max_outputs;
    size_t hidden_size;
    size_t label_count; /* The outputs of the base model's score head, or 0 if it has none. */
    size_t layer_count;
    size_t expert_count;      /* The experts of one layer, or 0 in a dense model. */
    size_t experts_per_token; /* How many of those a token takes. */

    /*
     * With recurrent layers, each sequence holds `state_pages` besides the pages of its tokens. A
     * row of more than 16 tokens needs up to two times `checkpoint_pages` more, until the next row.
     */
    size_t state_pages;
    size_t checkpoint_pages;
} pl_model_info;

/* `name` is a folder, or a hub name in the Hugging Face cache. `options` may be NULL. */
PL_API pl_status pl_model_load(const char *name, const pl_model_options *options, pl_model **model);

/* Frees a model and its remaining adapters. Accepts NULL. */
PL_API void pl_model_free(pl_model *model);

/* Reports a model's sizes and limits. Set `info->size` first. */
PL_API pl_status pl_model_get_info(pl_model *model, pl_model_info *info);

/* Adapters */

typedef struct {
    size_t size;

    /* A bare file has no config, so it needs one of these two. */
    double alpha;
    bool alpha_is_rank;

    bool allow_other_base; /* Accept an adapter whose config names another model. */
} pl_adapter_options;

/*
 * `path` is a PEFT folder or a bare .safetensors file. `options` may be NULL. Added tokens and end
 * tokens that the folder's files name apply to this adapter's prompts.
 */
PL_API pl_status pl_adapter_load(pl_model *model, const char *path,
                                 const pl_adapter_options *options, pl_adapter **adapter);

/* Frees an adapter. The active adapter stays in use until another is set. Accepts NULL. */
PL_API void pl_adapter_free(pl_adapter *adapter);

/* Sets the adapter that pl_forward uses, or none for NULL. No other function uses it. */
PL_API pl_status pl_set_active_adapter(pl_model *model, pl_adapter *adapter);

/* The labels of an adapter's own score head. For NULL, or an adapter without one, this is 0. */
PL_API size_t pl_adapter_label_count(const pl_adapter *adapter);

/* Forward passes */

/* What each output of a row is. Rows of all kinds share a pass. */
typedef enum {
    PL_KIND_TOKEN = 0,        /* Logits, and a token that is sampled from them. */
    PL_KIND_HIDDEN_STATE = 1, /* `hidden_size` floats: the hidden state after the final norm. */
    PL_KIND_SCORES = 2        /* A raw score for each label of the adapter's head, or the base's. */
} pl_kind;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): fields are only added at the end. */
typedef struct {
    size_t size;
    uint64_t sequence_id; /* You choose the id. The model keeps its KV until you release it. */

    /*
     * Where `tokens` start. 0 begins a sequence, its length appends, and anything between rewinds.
     * A sequence keeps the adapter that it began with.
     */
    size_t position;
    const uint32_t *tokens;
    size_t token_count;

    /*
     * The row's last `output_count` tokens each give an output: logits, and a token sampled from
     * them. Default: 1. Set `no_output` instead for a chunk of a prompt that is not its last. The
     * prefix cache stands in only for tokens before the first output.
     */
    size_t output_count;
    bool no_output;

    /* These sampling settings have the same meaning as in pl_prompt. */
    bool use_seed;
    float temperature;
    uint32_t top_k;
    float top_p;
    float min_p;
    uint64_t seed;

    /* These point to your memory for results, or are NULL. A row that fails writes none. */
    uint32_t *sampled_tokens; /* One for each output. */
    float *next_logprobs;  /* For each output but the last, the logprob of the row's next token. */
    size_t *cached_tokens; /* How many of the row's tokens the prefix cache had. */

    /* An activated LoRA needs this at position 0: see pl_adapter_activation. */
    bool has_activation;
    size_t activation;

    /*
     * A row of hidden states or scores writes them to `values`, output after output, unless that is
     * NULL. It writes no tokens and no logprobs, and its lines of the logits are NaN.
     */
    pl_kind kind;
    float *values;

    /*
     * These receive the row's logits in smaller forms, output after output, with or without the
     * call's `logits`. `bf16_logits`, unless NULL, gets vocab_size bfloat16 values for each output,
     * rounded to nearest with ties to even.
     *
     * A `top_logit_count` from 1 to 1,024, and at most vocab_size, asks for so many of each
     * output's highest logits and their tokens, from the highest down. Of equal logits, that of the
     * lower token is first. It needs both arrays. Where the logits are NaN, the tokens are 0.
     */
    uint16_t *bf16_logits;
    size_t top_logit_count;
    uint32_t *top_tokens;
    float *top_logits;

    /*
     * Unless NULL, this receives the experts that the row's tokens took, from the sequence's
     * position `routed_experts_start` on. The prefix cache does not stand in for those tokens. Each
     * has `experts_per_token` for each of the `layer_count` layers, from the largest router logit
     * down. A dense layer has zeros, and a dense model fails the row.
     */
    uint16_t *routed_experts;
    size_t routed_experts_start;
} pl_row;

/*
 * The first position of a prompt that an adapter applies to. For an activated LoRA that is where
 * its invocation last starts, or UINT32_MAX if it is not there. For any other, and NULL, it is 0.
 */
PL_API size_t pl_adapter_activation(const pl_adapter *adapter, const uint32_t *tokens,
                                    size_t token_count);

/*
 * One forward pass, with adapters[i] for rows[i]. A NULL entry, or a NULL array, is the base model.
 *
 * `logits` receives a line of vocab_size for each output, row by row: by default, one for each row.
 * It may be NULL. A bad row changes nothing and gets NaN in all its lines, the others still run,
 * and the first such failure is returned. `row_statuses`, unless NULL, receives every row's own.
 */
PL_API pl_status pl_forward_with_adapters(pl_model *model, const pl_row *rows,
                                          pl_adapter *const *adapters, size_t row_count,
                                          float *logits, pl_status *row_statuses);

/* Works like pl_forward_with_adapters, with the active adapter for every row. */
PL_API pl_status pl_forward(pl_model *model, const pl_row *rows, size_t row_count, float *logits,
                            pl_status *row_statuses);

/* Frees a sequence's KV pages. An unknown id is fine. */
PL_API pl_status pl_release_sequence(pl_model *model, uint64_t sequence_id);

/* Generation */

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): fields are only added at the end. */
typedef struct {
    size_t size;
    const char *text; /* UTF-8; or NULL, to give tokens. */
    const uint32_t *tokens;
    size_t token_count;
    size_t max_tokens; /* Default: until an end token or the end of the context. */
    const char *const *stops;
    size_t stop_count;

    float temperature; /* Default: greedy. */
    uint32_t top_k;
    float top_p;
    float min_p;
    bool ignore_eos;
    bool use_seed; /* If this is false, `seed` is ignored and draws are random. */
    uint64_t seed;

    /*
     * Until the answer has this many tokens, end and stop tokens are forbidden, and `stops` are
     * ignored.
     */
    size_t min_tokens;
    const uint32_t *stop_tokens; /* More end tokens. They apply under ignore_eos too. */
    size_t stop_token_count;
    const uint32_t *allowed_tokens; /* Sample only these. Default: any. */
    size_t allowed_token_count;
    int64_t truncate_prompt_tokens; /* Use only the last so many; -1 is as many as fit. */
    bool include_stop;              /* The text keeps the string or the token that ended it. */
    bool keep_special_tokens;       /* The text spells out special tokens. */

    /*
     * What the text must be; at most one of these. An answer that is cut off first ends with
     * PL_FINISH_LENGTH. What cannot be enforced is a bad prompt.
     */
    const char *json_schema; /* {"type": "object"} is any JSON object. */
    const char *regex;
    const char *grammar; /* In EBNF, or in Lark's syntax. */
    const char *const *choices;
    size_t choice_count;

    /*
     * Give the experts of each token from position `routed_experts_start` on, but for the answer's
     * last, which is never computed. That position is at most the prompt's length.
     */
    bool return_routed_experts;
    size_t routed_experts_start;
} pl_prompt;

typedef enum {
    PL_FINISH_NONE = 0, /* More follows for this prompt. */
    PL_FINISH_STOP = 1,
    PL_FINISH_LENGTH = 2,
    PL_FINISH_ERROR = 3
} pl_finish;

/*
 * The newest piece of one prompt's answer. The struct and what it points to last until the callback
 * returns. Later releases may add fields at the end.
 */
typedef struct {
    size_t index; /* The prompt's place in the call. */
    const uint32_t *tokens;
    size_t token_count;

    /*
     * The text has whole characters, and by default no part of a stop string. It has no NUL at its
     * end.
     */
    const char *text;
    size_t text_size;
    pl_finish finish;
    const pl_status *status;

    /* If the prompt asks, the experts of its next `routed_token_count` tokens, as in pl_row. */
    const uint16_t *routed_experts;
    size_t routed_token_count;
} pl_output;

/*
 * Runs on the calling thread. Return false to end the whole generation with PL_CANCELLED. Of the
 * model's functions it may call only those for text, below, and pl_adapter_free.
 */
typedef bool (*pl_callback)(void *context, const pl_output *output);

/*
 * Runs the prompts to their end in one batch, with adapters as in pl_forward_with_adapters. A bad
 * prompt fails the call before anything is generated. One that fails later ends alone, with
 * PL_FINISH_ERROR, and the first such failure is returned.
 */
PL_API pl_status pl_generate_with_adapters(pl_model *model, const pl_prompt *prompts,
                                           pl_adapter *const *adapters, size_t prompt_count,
                                           pl_callback callback, void *context);

/*
 * Text. These functions report the room that the result needs, and give PL_OUT_OF_RANGE if
 * `capacity` is less.
 */

PL_API pl_status pl_tokenize(pl_model *model, const char *text, size_t text_size,
                             bool add_special_tokens, uint32_t *tokens, size_t capacity,
                             size_t *token_count);

/* Turns tokens into text. It leaves special tokens out, and writes no NUL. */
PL_API pl_status pl_detokenize(pl_model *model, const uint32_t *tokens, size_t token_count,
                               char *text, size_t capacity, size_t *text_size);

/* These two use an adapter's own tokens. A NULL adapter is the base model. */
PL_API pl_status pl_tokenize_with_adapter(pl_model *model, const pl_adapter *adapter,
                                          const char *text, size_t text_size,
                                          bool add_special_tokens, uint32_t *tokens,
                                          size_t capacity, size_t *token_count);

PL_API pl_status pl_detokenize_with_adapter(pl_model *model, const pl_adapter *adapter,
                                            const uint32_t *tokens, size_t token_count, char *text,
                                            size_t capacity, size_t *text_size);

#ifdef __cplusplus
}
#endif

#endif
