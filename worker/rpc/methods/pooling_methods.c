/* Embed, Classify and Rerank. */
#include <math.h>

#include "worker/rpc/methods/chat.h"
#include "worker/rpc/methods/methods.h"
#include "worker/rpc/methods/wire.h"
#include "worker/serving/pooling/pooling.h"

/* What the three methods' requests share, and how the method sends its results. */
typedef struct {
    ProtobufCBinaryData adapter;
    const Wire__InputOptions *options; /* Or NULL. */
    Status (*reply)(Call *call, const PoolingResults *results, Wire__Usage *usage);
} PoolingMethod;

typedef struct {
    Wire__Input *const *items;
    const Wire__InputOptions *options; /* Or NULL. */
} WireInputs;

static Status read_input(const void *context, size_t index, PoolingInput *input)
{
    const WireInputs *inputs = context;
    const Wire__Input *wire = inputs->items[index];

    switch (wire->input_case) {
    case WIRE__INPUT__INPUT_TEXT:
        *input = (PoolingInput){INPUT_TEXT, text_from_wire(wire->text)};
        return success();
    case WIRE__INPUT__INPUT_TOKENS:
        input->kind = INPUT_TOKENS;
        return id_list_extend(&input->tokens, wire->tokens->ids, wire->tokens->n_ids);
    case WIRE__INPUT__INPUT_CHAT:
        input->kind = INPUT_CHAT;
        TRY(chat_from_wire(wire->chat, &input->chat));
        input->chat.omits_generation_prompt |=
            inputs->options == NULL || !inputs->options->add_generation_prompt;
        return success();
    default:
        return failure(STATUS_INVALID_ARGUMENT, "it has no 'text', 'tokens' or 'chat'");
    }
}

static Status read_document(const void *documents, size_t index, PoolingInput *input)
{
    *input =
        (PoolingInput){INPUT_TEXT, text_from_wire(((const ProtobufCBinaryData *)documents)[index])};
    return success();
}

static Status read_options(const Call *call, const Wire__InputOptions *wire,
                           PoolingRequest *request)
{
    static const Wire__InputOptions defaults = WIRE__INPUT_OPTIONS__INIT;
    Scope *scope = &request->settings.scope;

    wire = wire != NULL ? wire : &defaults;
    request->settings.priority = wire->priority;
    request->truncates_left = wire->truncate_left;
    request->omits_special_tokens = wire->omit_special_tokens;

    TRY(salt_of(text_from_wire(wire->cache_salt), &scope->salt));
    TRY(scope_set_caller(scope, call_certificate(call), text_from_wire(wire->user)));
    return truncation_of(wire->truncate_prompt_tokens, &request->truncation);
}

static Status wait_for_results(void *call)
{
    return call_wait(call, INFINITY);
}

static void wake(void *call)
{
    call_wake(call);
}

static Status serve(const Serving *serving, Call *call, const PoolingMethod *method,
                    PoolingRequest request)
{
    char adapter[MAX_ADAPTER_NAME + 1];
    MemoryAccount memory;
    PoolingCaller caller = {&call->record, &memory, wait_for_results, wake, call};
    PoolingResults results = {0};

    TRY(string_from_wire(method->adapter, "adapter", MAX_ADAPTER_NAME, adapter));
    record_name_adapter(&call->record, adapter);
    request.settings.adapter = adapter;
    TRY(read_options(call, method->options, &request));

    charge_start_account(&memory, &call->bill);
    Status status = pooling_run(serving, &request, &caller, &results);
    if (!failed(status)) {
        Wire__Usage usage = WIRE__USAGE__INIT;

        usage.prompt_tokens = (uint32_t)results.prompt_tokens;
        usage.cached_tokens = (uint32_t)results.cached_tokens;
        status = method->reply(call, &results, &usage);
    }
    pooling_results_free(&results);
    status = memory_account_stop(status);
    memory_account_close(&memory);
    return status;
}

/*
 * Makes the value of a repeated field: pointers to `count` empty messages. The messages follow the
 * pointers in one block, for tracked_free. NULL for no memory.
 */
static void *new_messages(const ProtobufCMessageDescriptor *type, size_t count)
{
    void **pointers = tracked_calloc(count, sizeof(void *) + type->sizeof_message);

    for (size_t index = 0; pointers != NULL && index < count; index++) {
        pointers[index] = (char *)(pointers + count) + index * type->sizeof_message;
        protobuf_c_message_init(type, pointers[index]);
    }
    return pointers;
}

static Status reply_with_embeddings(Call *call, const PoolingResults *results, Wire__Usage *usage)
{
    Wire__EmbedResponse response = WIRE__EMBED_RESPONSE__INIT;

    response.embeddings = new_messages(&wire__embedding__descriptor, results->count);
    if (response.embeddings == NULL) {
        return out_of_memory("a response");
    }
    for (size_t index = 0; index < results->count; index++) {
        response.embeddings[index]->n_values = results->width;
        response.embeddings[index]->values = (float *)pooling_values(results, index);
    }
    response.n_embeddings = results->count;
    response.usage = usage;
    response.system_fingerprint = string_to_wire(results->fingerprint.text);

    Status status = call_reply(call, &response.base);
    tracked_free(response.embeddings);
    return status;
}

static Status reply_with_labels(Call *call, const PoolingResults *results, Wire__Usage *usage)
{
    Wire__ClassifyResponse response = WIRE__CLASSIFY_RESPONSE__INIT;
    DefaultLabel *names = tracked_calloc(results->count, sizeof *names);
    Status status = out_of_memory("a response");

    response.classifications = new_messages(&wire__classification__descriptor, results->count);
    if (names != NULL && response.classifications != NULL) {
        for (size_t index = 0; index < results->count; index++) {
            Wire__Classification *item = response.classifications[index];

            item->n_probs = results->width;
            item->probs = (float *)pooling_values(results, index);
            item->label_index = (uint32_t)results->best_labels[index];
            item->label = string_to_wire(pooling_label(results, index, &names[index]));
        }
        response.n_classifications = results->count;
        response.usage = usage;
        response.system_fingerprint = string_to_wire(results->fingerprint.text);
        status = call_reply(call, &response.base);
    }
    tracked_free(response.classifications);
    tracked_free(names);
    return status;
}

static Status reply_with_ranking(Call *call, const PoolingResults *results, Wire__Usage *usage)
{
    Wire__RerankResponse response = WIRE__RERANK_RESPONSE__INIT;

    response.results = new_messages(&wire__rerank_result__descriptor, results->count);
    if (response.results == NULL) {
        return out_of_memory("a response");
    }
    for (size_t index = 0; index < results->count; index++) {
        response.results[index]->index = (uint32_t)results->ranking[index].index;
        response.results[index]->relevance_score = results->ranking[index].score;
    }
    response.n_results = results->count;
    response.usage = usage;
    response.system_fingerprint = string_to_wire(results->fingerprint.text);

    Status status = call_reply(call, &response.base);
    tracked_free(response.results);
    return status;
}

Status handle_embed(const Serving *serving, Call *call, const void *message)
{
    const Wire__EmbedRequest *wire = message;
    WireInputs inputs = {wire->inputs, wire->options};
    PoolingRequest request = {
        .task = TASK_EMBED,
        .inputs = {wire->n_inputs, read_input, &inputs, "inputs"},
        .embed.dimensions = wire->dimensions,
    };

    if (wire->normalizing_case == WIRE__EMBED_REQUEST__NORMALIZING_NORMALIZE) {
        request.embed.normalizing = wire->normalize ? NORMALIZE_ALWAYS : NORMALIZE_NEVER;
    }
    if (wire->prompting_case == WIRE__EMBED_REQUEST__PROMPTING_PROMPT_NAME) {
        request.embed.has_prompt_name = true;
        request.embed.prompt_name = text_from_wire(wire->prompt_name);
    }
    return serve(serving, call,
                 &(PoolingMethod){wire->adapter, wire->options, reply_with_embeddings}, request);
}

Status handle_classify(const Serving *serving, Call *call, const void *message)
{
    const Wire__ClassifyRequest *wire = message;
    WireInputs inputs = {wire->inputs, wire->options};
    PoolingRequest request = {
        .task = TASK_CLASSIFY,
        .inputs = {wire->n_inputs, read_input, &inputs, "inputs"},
        .wants_raw_scores = wire->raw_scores,
    };

    return serve(serving, call, &(PoolingMethod){wire->adapter, wire->options, reply_with_labels},
                 request);
}

Status handle_rerank(const Serving *serving, Call *call, const void *message)
{
    const Wire__RerankRequest *wire = message;
    PoolingRequest request = {
        .task = TASK_RERANK,
        .inputs = {wire->n_documents, read_document, wire->documents, "documents"},
        .wants_raw_scores = wire->raw_scores,
        .rerank = {.query = text_from_wire(wire->query),
                   .instruction = text_from_wire(wire->instruction),
                   .prompt_template = text_from_wire(wire->prompt_template),
                   .yes_token = text_from_wire(wire->yes_token),
                   .no_token = text_from_wire(wire->no_token),
                   .top_n = wire->top_n,
                   .max_tokens_per_doc = wire->max_tokens_per_doc,
                   .parses_special_tokens = wire->parse_special_tokens},
    };

    return serve(serving, call, &(PoolingMethod){wire->adapter, wire->options, reply_with_ranking},
                 request);
}
