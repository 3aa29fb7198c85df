#include "worker/http/parameters.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "worker/http/shape.h"

static Status read_number(const json_t *body, const char *name, double lowest, double highest,
                          float *value)
{
    const json_t *field = json_field(body, name);
    char expected[64];

    if (field == NULL) {
        return success();
    }
    if (json_is_number(field) && json_number_value(field) >= lowest &&
        json_number_value(field) <= highest) {
        *value = (float)json_number_value(field);
        return success();
    }

    snprintf(expected, sizeof expected, "a number from %g to %g", lowest, highest);
    return json_wrong_field(body, name, expected);
}

static Status read_integer(const json_t *body, const char *name, double lowest, double highest,
                           double *value)
{
    const json_t *field = json_field(body, name);
    double number = json_number_value(field);
    char expected[64];

    if (field == NULL) {
        return success();
    }
    if (json_is_number(field) && number >= lowest && number <= highest && number == floor(number)) {
        *value = number;
        return success();
    }

    snprintf(expected, sizeof expected, "a whole number from %.0f to %.0f", lowest, highest);
    return json_wrong_field(body, name, expected);
}

static Status read_sampling(const json_t *body, Sampling *sampling)
{
    const json_t *seed = json_field(body, "seed");
    double top_k = 0;

    *sampling = (Sampling){.temperature = 1, .top_p = 1};
    TRY(read_number(body, "temperature", 0, 1e6, &sampling->temperature));
    TRY(read_number(body, "top_p", 0, 1, &sampling->top_p));
    TRY(read_number(body, "min_p", 0, 1, &sampling->min_p));
    TRY(read_integer(body, "top_k", -1, UINT32_MAX, &top_k));
    if (seed != NULL && !json_is_integer(seed)) {
        return json_wrong_field(body, "seed", "a whole number from -2^63 to 2^63 - 1");
    }

    /* Here a top_p of zero keeps the likeliest token alone, and a top_k of -1 is off. */
    sampling->top_p = fmaxf(sampling->top_p, FLT_MIN);
    sampling->top_k = (uint32_t)fmax(top_k, 0);
    sampling->has_seed = seed != NULL;
    sampling->seed = (uint64_t)json_integer_value(seed);
    return success();
}

static Status read_biases(const json_t *body, Buffer *biases)
{
    json_t *object = json_field(body, "logit_bias");
    const char *key = NULL;
    json_t *value = NULL;

    if (object != NULL && !json_is_object(object)) {
        return json_wrong_field(body, "logit_bias", "an object");
    }

    json_object_foreach (object, key, value) {
        size_t digits = strspn(key, "0123456789");
        if (digits == 0 || digits > 9 || key[digits] != '\0' || !json_is_number(value) ||
            fabs(json_number_value(value)) > 100) {
            return json_wrong_field(body, "logit_bias", "token ids with numbers from -100 to 100");
        }

        TokenBias bias = {(uint32_t)strtoul(key, NULL, 10), (float)json_number_value(value)};
        TRY(buffer_append(biases, &bias, sizeof bias));
    }
    return success();
}

static Status read_penalties(const json_t *body, Parameters *parameters)
{
    Penalties *penalties = &parameters->common.penalties;

    TRY(read_number(body, "presence_penalty", -2, 2, &penalties->presence));
    TRY(read_number(body, "frequency_penalty", -2, 2, &penalties->frequency));
    TRY(read_number(body, "repetition_penalty", 1e-6, 1e6, &penalties->repetition));
    TRY(read_biases(body, &parameters->biases));

    penalties->biases = (const TokenBias *)parameters->biases.data;
    penalties->bias_count = parameters->biases.size / sizeof(TokenBias);
    return success();
}

static Status read_stop_strings(const json_t *body, Parameters *parameters)
{
    const char *name = json_field(body, "stop_sequences") != NULL ? "stop_sequences" : "stop";
    const json_t *stop = json_field(body, name);
    size_t count = json_is_array(stop) ? json_array_size(stop) : stop != NULL;
    StopRules *rules = &parameters->common.stop;

    rules->strings = parameters->stops;
    for (size_t index = 0; index < count; index++) {
        const json_t *string = json_is_array(stop) ? json_array_get(stop, index) : stop;

        if (index == MAX_STOP_STRINGS || !json_is_string(string)) {
            return json_wrong_field(body, name, "a string, or a list of up to 64");
        }
        if (json_string_length(string) > 0) {
            parameters->stops[rules->string_count++] = json_text(string);
        }
    }
    return success();
}

static Status read_token_set(const json_t *body, const char *name, IdList *storage, TokenSet *set)
{
    if (!json_is_unset(json_field(body, name))) {
        TRY(read_ids(body, name, json_field(body, name), "a list of token ids", storage));
    }
    *set = (TokenSet){storage->items, storage->count};
    return success();
}

static Status read_stop_rules(const json_t *body, Parameters *parameters)
{
    StopRules *rules = &parameters->common.stop;
    bool skips_special_tokens = true;
    double min_tokens = 0;

    TRY(read_stop_strings(body, parameters));
    TRY(read_token_set(body, "stop_token_ids", &parameters->stop_tokens, &rules->stop_tokens));
    TRY(json_get_bool(body, "ignore_eos", &rules->ignores_end_tokens));
    TRY(json_get_bool(body, "include_stop_str_in_output", &rules->includes_stop));
    TRY(json_get_bool(body, "skip_special_tokens", &skips_special_tokens));
    TRY(read_integer(body, "min_tokens", 0, UINT32_MAX, &min_tokens));

    rules->min_tokens = (size_t)min_tokens;
    parameters->common.special_tokens = skips_special_tokens ? SPECIAL_SKIP : SPECIAL_KEEP;
    return success();
}

static Status read_allowed_tokens(const json_t *body, Parameters *parameters)
{
    const char *name = "allowed_token_ids";

    /* An empty list could mean all tokens or none. */
    if (json_field(body, name) != NULL && json_array_size(json_field(body, name)) == 0) {
        return json_wrong_field(body, name, "a list of at least one token id");
    }
    return read_token_set(body, name, &parameters->allowed_tokens,
                          &parameters->common.allowed_tokens);
}

Status parameters_read_truncation(const json_t *body, size_t *truncation)
{
    const char *name = "truncate_prompt_tokens";
    double count = 0;

    TRY(read_integer(body, name, -1, UINT32_MAX, &count));
    if (json_field(body, name) != NULL && count == 0) {
        return json_wrong_field(body, name, "at least 1, or -1 for as many as fit");
    }
    return truncation_of((int64_t)count, truncation);
}

Status parameters_read_top_count(const json_t *body, const char *name, size_t *count)
{
    double number = 0;

    TRY(read_integer(body, name, 0, MAX_TOP_LOGPROBS, &number));
    *count = (size_t)number;
    return success();
}

static Status read_streaming(const json_t *body, Parameters *parameters)
{
    const json_t *options = json_field(body, "stream_options");
    bool includes_usage = true;

    if (options != NULL && !json_is_object(options)) {
        return json_wrong_field(body, "stream_options", "an object");
    }
    TRY(json_get_bool(options, "include_usage", &includes_usage));
    TRY(json_get_bool(options, "continuous_usage_stats", &parameters->has_running_usage));

    if (json_field(options, "include_usage") != NULL) {
        parameters->usage_place = includes_usage ? USAGE_IN_OWN_CHUNK : USAGE_NOWHERE;
        parameters->has_running_usage &= includes_usage;
    }
    return json_get_bool(body, "stream", &parameters->streams);
}

/* `echo` with `logprobs` and `prompt_logprobs` show the same scores in two shapes. */
static Status read_scoring(const json_t *body, Parameters *parameters)
{
    Prompt *prompt = &parameters->common;

    TRY(parameters_read_top_count(body, "prompt_logprobs", &parameters->prompt_top_count));
    parameters->wants_prompt_logprobs = json_field(body, "prompt_logprobs") != NULL;

    if (parameters->wants_prompt_logprobs && parameters->streams) {
        return json_unsupported_field(body, "prompt_logprobs",
                                      "leave out 'stream', or use 'echo' with 'logprobs'");
    }

    bool echoes_logprobs = parameters->echoes && parameters->common.wants_logprobs;
    prompt->scores_prompt = echoes_logprobs || parameters->wants_prompt_logprobs;
    prompt->prompt_top_count =
        larger(parameters->prompt_top_count, echoes_logprobs ? prompt->top_count : 0);
    return success();
}

/* vLLM has only a flag and the first name for the start. SGLang has the other two fields. */
Status parameters_read_experts(const json_t *body, Parameters *parameters)
{
    const char *vllm_name = "routed_experts_prompt_start";
    const char *sglang_name = "routed_experts_start_len";
    ExpertsRequest *experts = &parameters->common.experts;
    double vllm_start = 0;
    double sglang_start = 0;

    experts->is_wanted = parameters->returns_experts_by_default;
    TRY(json_get_bool(body, "return_routed_experts", &experts->is_wanted));
    parameters->returns_sglext = json_is_true(json_field(body, "return_routed_experts"));

    TRY(read_integer(body, vllm_name, 0, UINT32_MAX, &vllm_start));
    TRY(read_integer(body, sglang_name, 0, UINT32_MAX, &sglang_start));
    experts->start = (size_t)fmax(vllm_start, sglang_start);

    if (vllm_start > 0 && sglang_start > 0 && vllm_start != sglang_start) {
        return json_wrong_field(body, sglang_name, "equal to 'routed_experts_prompt_start'");
    }
    if (experts->start > 0 && !experts->is_wanted) {
        return json_unsupported_field(body, vllm_start > 0 ? vllm_name : sglang_name,
                                      "also set 'return_routed_experts', or start the worker with "
                                      "--enable-return-routed-experts");
    }
    return success();
}

/* Zero makes sense only where the response says something of the prompt. */
static Status read_max_tokens(const json_t *body, uint32_t default_count, Parameters *parameters)
{
    double fewest = parameters->echoes || parameters->wants_prompt_logprobs ? 0 : 1;
    double count = default_count;

    TRY(read_integer(body, "max_tokens", fewest, UINT32_MAX, &count));
    TRY(read_integer(body, "max_completion_tokens", fewest, UINT32_MAX, &count));
    TRY(read_integer(body, "max_output_tokens", fewest, UINT32_MAX, &count));
    parameters->common.stop.max_tokens = (size_t)count;
    parameters->common.readout.kind = count == 0 ? OUTPUT_NONE : OUTPUT_TOKEN;
    return success();
}

static Status read_salt(const json_t *body, Digest *salt)
{
    const json_t *field = json_field(body, "cache_salt");

    /* An empty one is more likely a lost secret than a wish to share. */
    if (field != NULL && json_string_length(field) == 0) {
        return json_wrong_field(body, "cache_salt", "a string that is not empty");
    }
    return salt_of(json_text(field), salt);
}

/* Some clients send a user's number. */
static Status append_user(const json_t *body, const char *name, Buffer *user)
{
    const json_t *field = json_field(body, name);

    if (json_is_integer(field)) {
        char digits[24];

        snprintf(digits, sizeof digits, "%" JSON_INTEGER_FORMAT, json_integer_value(field));
        return buffer_append_string(user, digits);
    }
    if (field != NULL && !json_is_string(field)) {
        return json_wrong_field(body, name, "a string");
    }
    return buffer_append(user, json_text(field).data, json_text(field).size);
}

/* OpenAI has renamed the field, so one name in either or both is one user. Two names are a pair. */
static Status join_users(const json_t *body, Buffer *user)
{
    const json_t *first = json_field(body, "user");
    const json_t *second = json_field(body, "safety_identifier");

    TRY(append_user(body, "user", user));
    if (json_is_unset(second) || json_equal(first, second)) {
        return success();
    }
    TRY(buffer_append(user, "\xFF", user->size > 0)); /* No UTF-8 has this byte. */
    return append_user(body, "safety_identifier", user);
}

static Status read_caller(const json_t *body, const Digest *certificate, Scope *scope)
{
    Buffer user = {0};
    Status status = join_users(body, &user);

    if (!failed(status)) {
        status = scope_set_caller(scope, certificate, text_of_buffer(&user));
    }
    buffer_free(&user);
    return status;
}

Status parameters_read_scheduling(const json_t *body, const Digest *certificate, Prompt *prompt)
{
    double priority = 0;

    TRY(read_integer(body, "priority", INT32_MIN, INT32_MAX, &priority));
    prompt->priority = (int32_t)priority;

    TRY(read_salt(body, &prompt->scope.salt));
    return read_caller(body, certificate, &prompt->scope);
}

Status parameters_read(const json_t *body, uint32_t default_max_tokens, Parameters *parameters)
{
    Prompt *prompt = &parameters->common;

    parameters->choices = 1;

    TRY(read_name(body, "model", &parameters->model));
    TRY(json_get_size(body, "n", MAX_CHOICES, &parameters->choices));
    TRY(json_get_bool(body, "return_token_ids", &parameters->returns_token_ids));
    TRY(parameters_read_scheduling(body, &parameters->certificate, prompt));
    TRY(read_sampling(body, &prompt->sampling));
    TRY(read_penalties(body, parameters));
    TRY(read_allowed_tokens(body, parameters));
    TRY(read_stop_rules(body, parameters));
    TRY(parameters_read_truncation(body, &parameters->truncation));
    TRY(read_streaming(body, parameters));
    TRY(read_scoring(body, parameters));
    TRY(shape_read_format(body, &parameters->shape.format));
    return read_max_tokens(body, default_max_tokens, parameters);
}

void parameters_free(Parameters *parameters)
{
    output_format_free(&parameters->shape.format);
    tool_use_free(&parameters->shape.tools);
    buffer_free(&parameters->biases);
    id_list_free(&parameters->stop_tokens);
    id_list_free(&parameters->allowed_tokens);
}
