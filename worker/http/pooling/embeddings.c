/* OpenAI's /v1/embeddings, with vLLM's extra fields. */
#include "worker/http/fields.h"
#include "worker/http/pooling/floats.h"
#include "worker/http/pooling/input_field.h"

#define OWN_FIELDS \
    "dimensions encoding_format embed_dtype endianness normalize prompt_name model_token_ids"

static Status check_word(const json_t *body, const char *field, const char *words,
                         const char *remedy)
{
    const json_t *value = json_field(body, field);

    return value == NULL || name_in(json_text(value).data, words)
               ? success()
               : json_unsupported_field(body, field, remedy);
}

static Status read_encoding(PoolingCall *call)
{
    TRY(check_word(call->body, "encoding_format", "float base64", "use \"float\" or \"base64\""));
    TRY(check_word(call->body, "embed_dtype", "float32", "use \"float32\""));
    TRY(check_word(call->body, "endianness", "native little", "use \"little\""));
    call->sends_base64 = json_field_is(call->body, "encoding_format", "base64");
    return success();
}

/* vLLM has renamed `normalize` to `use_activation`. */
static Status read_normalizing(const json_t *body, Normalizing *normalizing)
{
    const char *field = json_field(body, "normalize") != NULL ? "normalize" : "use_activation";
    bool normalizes = true;

    TRY(json_get_bool(body, field, &normalizes));
    if (json_field(body, field) != NULL) {
        *normalizing = normalizes ? NORMALIZE_ALWAYS : NORMALIZE_NEVER;
    }
    return success();
}

/*
 * By default LangChain tokenizes with tiktoken, and sends a list of lists of ids. A large
 * vocabulary has all those ids too, so only the shape of the input shows that the embeddings may
 * be of other text.
 */
static Status refuse_tiktoken_ids(const json_t *body)
{
    bool has_model_ids = false;

    TRY(json_get_bool(body, "model_token_ids", &has_model_ids));
    if (json_is_array(json_array_get(json_field(body, "input"), 0)) && !has_model_ids) {
        return status_about(
            "input", failure(STATUS_INVALID_ARGUMENT,
                             "'input' has lists of token ids, which may be tiktoken's and would "
                             "mean other text to this model. LangChain's OpenAIEmbeddings sends "
                             "those unless it has check_embedding_ctx_length=False. If the ids are "
                             "from this model's own tokenizer, set 'model_token_ids' to true"));
    }
    return success();
}

static Status read_fields(PoolingCall *call)
{
    EmbedOptions *options = &call->pooling.embed;
    json_t *body = call->body;

    TRY(fields_refuse_others(body, APPLIED_WITH_INPUT(body, OWN_FIELDS)));
    TRY(read_encoding(call));
    TRY(json_get_size(body, "dimensions", UINT32_MAX, &options->dimensions));
    TRY(read_normalizing(body, &options->normalizing));
    TRY(read_text(body, "prompt_name", &options->prompt_name));
    options->has_prompt_name = json_field(body, "prompt_name") != NULL;
    TRY(refuse_tiktoken_ids(body));
    return input_field_read(call);
}

static Status append_item(const PoolingCall *call, size_t index, Buffer *body)
{
    const float *values = pooling_values(&call->results, index);
    json_t *item = json_pack("{ss sI}", "object", "embedding", "index", (json_int_t)index);

    TRY(append_open_object(body, item, "embedding"));
    TRY(call->sends_base64 ? append_float_base64(body, values, call->results.width)
                           : append_float_list(body, values, call->results.width));
    return buffer_append_string(body, "}");
}

const PoolingDialect embeddings_dialect = {TASK_EMBED, "embd-", "data", read_fields, append_item};
