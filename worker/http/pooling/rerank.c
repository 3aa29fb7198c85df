/* vLLM's /v1/rerank, which Jina's and Cohere's clients also speak. */
#include "worker/http/fields.h"
#include "worker/http/pooling/pooling_call.h"

#define APPLIED                                                                             \
    POOLING_FIELDS "query documents top_n return_documents max_tokens_per_doc instruction " \
                   "prompt_template yes_token no_token parse_special_tokens"

/* A document is a string, or an object whose `text` is one. NULL for anything else. */
static json_t *find_document(const json_t *body, size_t index)
{
    json_t *documents = json_field(body, "documents");
    json_t *document = json_is_array(documents) ? json_array_get(documents, index) : documents;
    json_t *text = json_object_size(document) == 1 ? json_field(document, "text") : document;

    return json_is_string(text) ? text : NULL;
}

static Status read_document(const void *body, size_t index, PoolingInput *input)
{
    const json_t *document = find_document(body, index);

    if (document == NULL) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "a document must be a string, or an object with only a 'text'");
    }
    *input = (PoolingInput){INPUT_TEXT, json_text(document)};
    return success();
}

static Status read_count(const json_t *body, const char *field, size_t *count)
{
    const json_t *value = json_field(body, field);

    return value == NULL || json_as_index(value, UINT32_MAX, count)
               ? success()
               : json_wrong_field(body, field, "a whole number, or 0 for no limit");
}

static Status read_options(const json_t *body, RerankOptions *options)
{
    if (!json_is_string(json_field(body, "query"))) {
        return json_wrong_field(body, "query", "a string");
    }
    options->query = json_text(json_field(body, "query"));

    TRY(read_text(body, "instruction", &options->instruction));
    TRY(read_text(body, "prompt_template", &options->prompt_template));
    TRY(read_text(body, "yes_token", &options->yes_token));
    TRY(read_text(body, "no_token", &options->no_token));
    TRY(read_count(body, "top_n", &options->top_n));
    TRY(read_count(body, "max_tokens_per_doc", &options->max_tokens_per_doc));
    return json_get_bool(body, "parse_special_tokens", &options->parses_special_tokens);
}

static Status read_fields(PoolingCall *call)
{
    const json_t *documents = json_field(call->body, "documents");
    bool returns_documents = true;

    TRY(fields_refuse_others(call->body, APPLIED));
    TRY(read_options(call->body, &call->pooling.rerank));
    TRY(json_get_bool(call->body, "return_documents", &returns_documents));
    if (!json_is_array(documents) && !json_is_string(documents)) {
        return json_wrong_field(call->body, "documents", "a list of strings");
    }

    call->omits_documents = !returns_documents;
    call->pooling.inputs =
        (PoolingInputs){json_is_array(documents) ? json_array_size(documents) : 1, read_document,
                        call->body, "documents"};
    return success();
}

static Status append_item(const PoolingCall *call, size_t index, Buffer *body)
{
    RankedDocument ranked = call->results.ranking[index];
    json_t *item = json_pack("{sI sf}", "index", (json_int_t)ranked.index, "relevance_score",
                             (double)ranked.score);

    if (!call->omits_documents) {
        json_object_put(&item, text_of("document"),
                        json_pack("{sO}", "text", find_document(call->body, ranked.index)));
    }
    return append_json(body, item);
}

const PoolingDialect rerank_dialect = {TASK_RERANK, "rerank-", "results", read_fields, append_item};
