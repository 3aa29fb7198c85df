/* vLLM's /tokenize, /detokenize and /tokenizer_info. None needs the engine's thread. */
#include "worker/http/tokenizer_routes.h"

#include "worker/http/fields.h"
#include "worker/http/inputs.h"
#include "worker/http/routes.h"
#include "worker/http/server/meter.h"

#define APPLIED "model return_token_strs "
#define APPLIED_TO_TEXT APPLIED "prompt add_special_tokens"
#define APPLIED_TO_CHAT APPLIED CHAT_INPUTS

/* Twice a context of a million. Each takes about 40 bytes, or 130 with its name, until the response
 * is sent. */
enum {
    MAX_LISTED_TOKENS = 1 << 21
};

static json_int_t longest_sequence(const Model *model)
{
    return (json_int_t)engine_info(model->engine)->limits.context;
}

static Status encode_text(const TextFormat *format, json_t *body, IdList *tokens)
{
    bool adds_special_tokens = true;

    TRY(fields_refuse_others(body, APPLIED_TO_TEXT));
    TRY(json_get_bool(body, "add_special_tokens", &adds_special_tokens));
    if (!json_is_string(json_field(body, "prompt"))) {
        return json_wrong_field(body, "prompt", "a string, unless there are 'messages'");
    }
    return text_format_encode(format, json_text(json_field(body, "prompt")), adds_special_tokens,
                              tokens);
}

Status tokenizer_encode_chat(const HttpRequest *request, const TextFormat *format, json_t *body,
                             IdList *tokens)
{
    Chat chat;
    ChatRequest wanted = {format, &chat, request->serving->model->rulebook.call_format,
                          json_field_is(body, "tool_choice", "none")};
    ChatPrompt prompt = {0};

    TRY(fields_refuse_others(body, APPLIED_TO_CHAT));
    TRY(inputs_read_chat(body, request->long_numbers, &chat));

    Status status = chat_prompt_encode(&wanted, (TokenLimits){0}, &prompt);
    *tokens = prompt.tokens;
    buffer_free(&prompt.text);
    return status;
}

/* The tokens' ids, or with a vocabulary their names. NULL for no memory. */
static json_t *list_tokens(const IdList *tokens, const Vocabulary *vocabulary)
{
    json_t *list = json_array();

    for (size_t index = 0; index < tokens->count; index++) {
        uint32_t token = tokens->items[index];
        Text name = vocabulary != NULL ? vocabulary_name(vocabulary, token) : text_of("");

        json_list_append(&list, vocabulary != NULL ? json_stringn(name.data, name.size)
                                                   : json_integer(token));
    }
    return list;
}

Status tokenizer_answer_tokenize(HttpRequest *request, const TextFormat *format, json_t *body,
                                 json_t **response)
{
    bool wants_names = false;
    IdList tokens = {0};

    TRY(json_get_bool(body, "return_token_strs", &wants_names));
    meter_start(request);
    Status status = json_field(body, "messages") != NULL
                        ? tokenizer_encode_chat(request, format, body, &tokens)
                        : encode_text(format, body, &tokens);
    if (!failed(status) && tokens.count > MAX_LISTED_TOKENS) {
        status = failure(STATUS_INVALID_ARGUMENT,
                         "%zu tokens is over the limit of %d in one response; send less text",
                         tokens.count, MAX_LISTED_TOKENS);
    }

    if (!failed(status)) {
        *response = json_pack("{sI sI so so}", "count", (json_int_t)tokens.count, "max_model_len",
                              longest_sequence(request->serving->model), "tokens",
                              list_tokens(&tokens, NULL), "token_strs",
                              wants_names ? list_tokens(&tokens, text_format_vocabulary(format))
                                          : json_null());
    }
    id_list_free(&tokens);
    return status;
}

Status tokenizer_answer_detokenize(HttpRequest *request, const TextFormat *format, json_t *body,
                                   json_t **response)
{
    bool skips_special_tokens = false;
    IdList tokens = {0};
    Buffer text = {0};

    TRY(fields_refuse_others(body, "model tokens skip_special_tokens"));
    TRY(json_get_bool(body, "skip_special_tokens", &skips_special_tokens));
    meter_start(request);

    Status status =
        read_ids(body, "tokens", json_field(body, "tokens"), "a list of token ids", &tokens);
    if (!failed(status)) {
        status =
            model_decode(request->serving->model, format, (TokenSet){tokens.items, tokens.count},
                         skips_special_tokens ? SPECIAL_SKIP : SPECIAL_KEEP, &text);
    }
    if (!failed(status)) {
        *response = json_pack("{ss%}", "prompt", text.data, text.size);
    }
    id_list_free(&tokens);
    buffer_free(&text);
    return status;
}

Status tokenizer_run_route(HttpRequest *request, json_t *body, TokenizerAnswer *answer)
{
    const Serving *serving = request->serving;
    const char *name = "";
    TextFormat *format = NULL;
    json_t *response = NULL;

    TRY(read_name(body, "model", &name));
    TRY(catalogue_find(serving->catalogue, adapter_of_model(serving, name), &format));
    Status status = answer(request, format, body, &response);
    text_format_release(format);

    return failed(status) ? status_of_input(status) : respond_with_json(request, response);
}

Status route_tokenize(const Serving *serving, HttpRequest *request, json_t *body)
{
    (void)serving;
    return tokenizer_run_route(request, body, tokenizer_answer_tokenize);
}

Status route_detokenize(const Serving *serving, HttpRequest *request, json_t *body)
{
    (void)serving;
    return tokenizer_run_route(request, body, tokenizer_answer_detokenize);
}

Status route_tokenizer_info(const Serving *serving, HttpRequest *request, json_t *body)
{
    json_t *config = NULL;
    (void)body;

    TRY(text_format_require_tokenizer(serving->model->format));
    TRY(chat_format_describe(text_format_chat(serving->model->format), &config));

    if (json_object_set_new(config, "model_max_length",
                            json_integer(longest_sequence(serving->model))) != 0) {
        json_decref(config);
        return out_of_memory("a response");
    }
    return respond_with_json(request, config);
}
