#include "worker/model/prompts.h"

#include <string.h>

#include "common/cancellation.h"
#include "common/hash.h"
#include "common/memory_tracker.h"
#include "common/system.h"
#include "loader/adapter/invocation.h"

Status prompts_create(const Model *model, size_t capacity, Prompts *prompts)
{
    TRY(prompt_check_count(model->engine, capacity));

    *prompts = (Prompts){
        .items = tracked_calloc(capacity, sizeof *prompts->items),
        .storage = tracked_calloc(capacity, sizeof *prompts->storage),
        .arrival = system_seconds(),
    };
    return prompts->items != NULL && prompts->storage != NULL ? success()
                                                              : out_of_memory("the prompts");
}

void prompts_destroy(Prompts *prompts)
{
    answer_rules_destroy(prompts->rules);
    for (size_t index = 0; index < prompts->count; index++) {
        id_list_free(&prompts->storage[index].tokens);
        buffer_free(&prompts->storage[index].adapter);
        buffer_free(&prompts->storage[index].stops);
        text_format_release(prompts->storage[index].format);
    }
    tracked_free(prompts->items);
    tracked_free(prompts->storage);
    memory_untrack(prompts->generation_size);
    *prompts = (Prompts){0};
}

static ChatRequest chat_request(const Model *model, const PromptInput *input)
{
    return (ChatRequest){input->format, input->chat, model->rulebook.call_format,
                         input->shape != NULL && input->shape->tools.choice == TOOLS_NONE};
}

static Status tokenize_within(const Model *model, const PromptInput *input, TokenLimits limits,
                              PromptStorage *storage)
{
    if (input->text != NULL) {
        return text_format_encode_within(input->format, *input->text, !input->omits_special_tokens,
                                         limits, &storage->tokens);
    }
    if (input->chat == NULL) {
        return id_list_extend(&storage->tokens, input->settings->tokens,
                              input->settings->token_count);
    }

    ChatRequest request = chat_request(model, input);
    ChatPrompt prompt = {0};
    Status status = chat_prompt_encode(&request, limits, &prompt);

    storage->tokens = prompt.tokens;
    storage->call_format = prompt.call_format;
    buffer_free(&prompt.text);
    return status;
}

static Status tokenize(const Model *model, const PromptInput *input, PromptStorage *storage)
{
    size_t context = engine_info(model->engine)->max_context;
    size_t most = context + COUNTED_PAST_CONTEXT;
    size_t kept = input->truncation == TRUNCATE_TO_FIT ? context : input->truncation;

    /* One token more than is kept shows that the prompt was truncated. */
    TokenLimits limits = kept > 0 ? (TokenLimits){.last = kept + 1} : (TokenLimits){.most = most};
    Status status = tokenize_within(model, input, limits, storage);

    if (status.code == STATUS_OUT_OF_RANGE) {
        return prompt_too_long(STATUS_OUT_OF_RANGE,
                               "it has more than %zu tokens, and the model's context is %zu", most,
                               context);
    }
    return status;
}

static void truncate_prompt(const Model *model, size_t truncation, Prompt *prompt)
{
    size_t most = truncation == TRUNCATE_TO_FIT ? prompt_room(model->engine, prompt) : truncation;

    if (most > 0 && prompt->token_count > most) {
        prompt->tokens += prompt->token_count - most;
        prompt->token_count = most;
    }
}

/*
 * Counts the tokens whose pages other callers may share. Prompts without a caller share all their
 * pages with each other, but a recurrent model takes a checkpoint there.
 */
static Status count_shared_tokens(const Model *model, const PromptInput *input,
                                  const IdList *tokens, Prompt *prompt)
{
    bool has_caller = !digests_equal(&prompt->scope.user, &(Digest){0});
    bool is_whole = prompt->token_count == tokens->count;
    bool has_checkpoints = engine_info(model->engine)->cache_shape.state_pages > 0;

    if (input->chat == NULL || !(has_caller || has_checkpoints) || !is_whole) {
        return success();
    }

    ChatRequest request = chat_request(model, input);
    return chat_prompt_count_preamble(&request, tokens, &prompt->scope.shared_tokens);
}

Status prompts_add(Prompts *prompts, const Model *model, const PromptInput *input)
{
    PromptStorage *storage = &prompts->storage[prompts->count];
    Prompt *prompt = &prompts->items[prompts->count++];
    const char *adapter = input->settings->adapter;
    const IdList *end_tokens = text_format_end_tokens(input->format);

    storage->format = text_format_share(input->format);
    TRY(buffer_append(&storage->adapter, adapter, strlen(adapter)));
    TRY(cancellation_check());
    if (input->chat != NULL && input->shape != NULL) {
        TRY(tools_check(input->chat->tools, &input->shape->tools));
    }
    TRY(prompts->has_overflow ? success() : tokenize(model, input, storage));

    *prompt = *input->settings;
    prompt->adapter = storage->adapter.data;
    prompt->tokens = storage->tokens.items;
    prompt->token_count = storage->tokens.count;
    prompt->vocabulary = text_format_vocabulary(input->format);
    prompt->stop.end_tokens = (TokenSet){end_tokens->items, end_tokens->count};

    truncate_prompt(model, input->truncation, prompt);
    prompt->scope.activation =
        invocation_find(text_format_invocation(input->format), prompt->tokens, prompt->token_count);
    prompts->has_overflow |= prompt->token_count > engine_info(model->engine)->limits.context;
    if (prompts->has_overflow) {
        return success();
    }

    TRY(count_shared_tokens(model, input, &storage->tokens, prompt));
    if (input->shape == NULL) {
        return success();
    }

    RulesRequest request = {&model->rulebook, input->shape, input->chat,
                            text_format_chat(input->format), storage->call_format};
    return answer_rules_apply(&request, prompt, &prompts->rules);
}

void prompts_add_choice(Prompts *prompts)
{
    size_t index = prompts->count++;
    Prompt *prompt = &prompts->items[index];

    prompts->storage[index].format = text_format_share(prompts->storage[index - 1].format);
    *prompt = prompts->items[index - 1];
    prompt->is_another_choice = true;
    prompt->scores_prompt = false;
    prompt->sampling.seed++;

    /* Each choice computes the prompt's last token anyway. */
    if (prompt->experts.is_wanted) {
        prompt->experts.start = larger(prompt->experts.start, prompt->token_count - 1);
    }
}

Status prompts_charge_generation(Prompts *prompts, const Model *model)
{
    size_t size = generation_size(model->engine, prompts->items, prompts->count);

    if (!memory_track(size)) {
        return out_of_memory("the answers");
    }
    prompts->generation_size = size;
    return success();
}

bool prompts_was_truncated(const Prompts *prompts, size_t index)
{
    return prompts->items[index].token_count < prompts->storage[index].tokens.count;
}

Status prompts_add_stop(Prompts *prompts, Text stop)
{
    Buffer *stops = &prompts->storage[prompts->count - 1].stops;
    Prompt *prompt = &prompts->items[prompts->count - 1];

    TRY(buffer_append(stops, &stop, sizeof stop));
    prompt->stop.strings = (const Text *)stops->data;
    prompt->stop.string_count++;
    return success();
}

Status truncation_of(int64_t truncate_prompt_tokens, size_t *truncation)
{
    if (truncate_prompt_tokens < -1) {
        return status_about("truncate_prompt_tokens",
                            failure(STATUS_INVALID_ARGUMENT,
                                    "truncate_prompt_tokens must be a count of tokens, or -1"));
    }
    *truncation = truncate_prompt_tokens == -1 ? TRUNCATE_TO_FIT : (size_t)truncate_prompt_tokens;
    return success();
}

Status salt_of(Text cache_salt, Digest *salt)
{
    if (cache_salt.size == 0) {
        *salt = (Digest){0};
        return success();
    }

    /* The label keeps a caller from choosing a salt that equals the key of someone else's page. */
    Hash hash = hash_start();
    hash_string(&hash, "polylora salt of the prefix cache");
    hash_bytes(&hash, cache_salt.data, cache_salt.size);
    return hash_finish(&hash, salt);
}

Status scope_set_caller(Scope *scope, const Digest *certificate, Text user)
{
    static const Digest none;

    certificate = certificate != NULL ? certificate : &none;
    if (digests_equal(certificate, &none) && user.size == 0) {
        scope->user = none;
        return success();
    }

    Hash hash = hash_start();
    hash_string(&hash, "polylora user of the prefix cache");
    hash_bytes(&hash, certificate, sizeof *certificate);
    hash_bytes(&hash, user.data, user.size);
    return hash_finish(&hash, &scope->user);
}

GenerationRequest prompts_request(const Prompts *prompts, Listener listen, void *context)
{
    return (GenerationRequest){prompts->items, prompts->count, prompts->arrival, listen, context};
}
