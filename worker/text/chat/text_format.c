#include "worker/text/chat/text_format.h"

#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "common/log.h"
#include "worker/text/chat/chat_encoding.h"
#include "worker/text/chat/end_tokens.h"

struct TextFormat {
    Tokenizer *tokenizer; /* NULL if the model has none. */
    ChatFormat chat;
    IdList end_tokens;
    EmbeddingSettings embedding;
    ClassifierSettings classifier;
    Digest behaviour; /* A hash of what the fields above do, however the files spell it. */

    /* A format with an invocation borrows all of the above from `plain`, and is in no list. */
    IdList invocation;
    TextFormat *plain;

    TextFormat *model; /* A model's format points to itself. */
    Digest files_digest;
    Digest heads_digest;     /* A hash of `embedding` and `classifier`. */
    Digest folder_behaviour; /* The model's `behaviour` with the template of its own folder. */

    /* The model's mutex guards these, in every format of that model. */
    size_t users;
    LIST_ENTRY(TextFormat) link;
    LIST_HEAD(, TextFormat) formats; /* In the model's: all that have users, itself too. */
    pthread_mutex_t mutex;
};

/* A folder's small files, parsed. */
typedef struct {
    TokenizerConfigFiles tokenizer_files;
    TokenizerConfig tokenizer;
    json_t *processor_template;
    EndTokens end_tokens;
} Configs;

static Status parse_tokenizer_config(const TextFiles *files, Configs *configs)
{
    TokenizerConfigFiles *parsed = &configs->tokenizer_files;

    TRY(text_files_parse(files, TEXT_FILE_TOKENIZER_CONFIG, &parsed->tokenizer_config));
    TRY(text_files_parse(files, TEXT_FILE_SPECIAL_TOKENS, &parsed->special_tokens_map));
    TRY(text_files_parse(files, TEXT_FILE_ADDED_TOKENS, &parsed->added_tokens));

    return tokenizer_config_parse(parsed, &configs->tokenizer);
}

static void free_configs(Configs *configs)
{
    json_decref(configs->tokenizer_files.tokenizer_config);
    json_decref(configs->tokenizer_files.special_tokens_map);
    json_decref(configs->tokenizer_files.added_tokens);
    json_decref(configs->processor_template);
    tokenizer_config_free(&configs->tokenizer);
    id_list_free(&configs->end_tokens.ids);
}

/* NULL in a model's own format. */
static const TextFormat *fallback_of(const TextFormat *format)
{
    return format->model != format ? format->model : NULL;
}

static Status build_tokenizer(const TextFiles *files, const Configs *configs, TextFormat *format)
{
    const TextFormat *model = fallback_of(format);
    json_t *file = NULL;

    if (model != NULL ? model->tokenizer == NULL : !text_files_has(files, TEXT_FILE_TOKENIZER)) {
        return success();
    }

    TRY(text_files_parse(files, TEXT_FILE_TOKENIZER, &file));
    Status status = model != NULL ? tokenizer_derive(model->tokenizer, file, &configs->tokenizer,
                                                     &format->tokenizer)
                                  : tokenizer_parse(file, &configs->tokenizer, &format->tokenizer);
    if (file != NULL) {
        /* Without the trim, each thread that has parsed one would hold on to tens of megabytes. */
        json_decref(file);
        malloc_trim(0);
    }
    return status_within(text_file_name(TEXT_FILE_TOKENIZER), status);
}

static Status end_as_template_does(TextFormat *format)
{
    return format->tokenizer != NULL
               ? end_tokens_follow_template(chat_format_source(&format->chat, true),
                                            tokenizer_vocabulary(format->tokenizer),
                                            &format->end_tokens)
               : success();
}

static Status gather_end_tokens(const EndTokens *own, TextFormat *format)
{
    const TextFormat *model = fallback_of(format);
    uint32_t token = 0;

    if (model != NULL && !own->is_complete) {
        TRY(end_tokens_add(&format->end_tokens, model->end_tokens.items, model->end_tokens.count));
    }
    TRY(end_tokens_add(&format->end_tokens, own->ids.items, own->ids.count));

    bool has_eos_token =
        format->tokenizer != NULL &&
        tokenizer_find_added(format->tokenizer, chat_end_token(&format->chat), &token);
    TRY(end_tokens_add(&format->end_tokens, &token, has_eos_token));
    return end_as_template_does(format);
}

/* A failed copy leaves an empty file. Another template in its place would give wrong prompts. */
static Status check_template_files(const TextFiles *files)
{
    for (TextFile file = TEXT_FILE_TEMPLATE; file <= TEXT_FILE_TOOL_TEMPLATE; file++) {
        TRY(files->faults[file]);
        if (text_files_has(files, file) && files->contents[file].size == 0) {
            return failure(STATUS_INVALID_ARGUMENT, "%s: empty, where a template was expected",
                           text_file_name(file));
        }
    }
    return success();
}

static Status create_chat(Text template, Text tool_template, const Configs *configs,
                          const ChatFormat *model, ChatFormat *chat)
{
    ChatFormatFiles files = {template, tool_template, configs->tokenizer_files.tokenizer_config,
                             configs->tokenizer.named, configs->processor_template};

    return chat_format_create(&files, model, chat);
}

/* Mistral Small 3.1 has its template only in the file of its processor of images. */
static Status parse_processor_template(const TextFiles *files, Configs *configs)
{
    bool is_needed =
        !text_files_has(files, TEXT_FILE_TEMPLATE) &&
        json_is_unset(json_field(configs->tokenizer_files.tokenizer_config, "chat_template"));

    return is_needed
               ? text_files_parse(files, TEXT_FILE_PROCESSOR_TEMPLATE, &configs->processor_template)
               : success();
}

static Status build_chat(const TextFiles *files, Configs *configs, TextFormat *format)
{
    const TextFormat *model = fallback_of(format);
    ChatFormat *chat = &format->chat;

    Status parsed = parse_processor_template(files, configs);
    Status created = create_chat(text_of_buffer(&files->contents[TEXT_FILE_TEMPLATE]),
                                 text_of_buffer(&files->contents[TEXT_FILE_TOOL_TEMPLATE]), configs,
                                 model != NULL ? &model->chat : NULL, chat);
    Status status = failed(created)  ? created
                    : failed(parsed) ? parsed
                                     : check_template_files(files);

    if (model != NULL) {
        TRY(status);
        return status_within("the adapter's chat template", chat_format_check(chat));
    }

    /* A model whose template is at fault still gives right answers to plain prompts. */
    chat->fault = status;
    return is_file_fault(status) ? success() : status;
}

/* The end tokens are a set, so they are hashed in ascending order. */
static void hash_end_tokens(const IdList *tokens, Hash *hash)
{
    for (size_t lowest = 0; lowest != SIZE_MAX;) {
        size_t next = SIZE_MAX;

        for (size_t index = 0; index < tokens->count; index++) {
            next = tokens->items[index] >= lowest ? smaller(next, tokens->items[index]) : next;
        }
        hash_size(hash, next);
        lowest = next + (next != SIZE_MAX);
    }
}

static Status hash_behaviour(const TextFormat *format, Digest *digest)
{
    Hash hash = hash_start();

    if (format->tokenizer != NULL) {
        hash_bytes(&hash, tokenizer_digest(format->tokenizer), sizeof(Digest));
    }
    hash_end_tokens(&format->end_tokens, &hash);
    chat_format_hash(&format->chat, &hash);

    /* Only an adapter that changes the model's settings for heads is told apart by them. */
    if (!digests_equal(&format->heads_digest, &format->model->heads_digest)) {
        hash_bytes(&hash, &format->heads_digest, sizeof(Digest));
    }
    return hash_finish(&hash, digest);
}

/* The format then differs from its files, so no adapter that has the same files may share it. */
static Status replace_template(Text template, const Configs *configs, TextFormat *format)
{
    chat_format_free(&format->chat);
    format->chat = (ChatFormat){0};
    format->files_digest = (Digest){0};

    TRY(create_chat(template, text_of(""), configs, NULL, &format->chat));
    TRY(end_as_template_does(format));
    return hash_behaviour(format, &format->behaviour);
}

/*
 * A fault in the embedding settings refuses only embeddings. But an adapter's malformed or missing
 * file fails its load, so that a version which is half copied does not replace one that works.
 */
static Status read_head_settings(const TextFiles *files, TextFormat *format)
{
    const TextFormat *model = fallback_of(format);

    Status status = embedding_settings_read(files, model != NULL ? &model->embedding : NULL,
                                            &format->embedding);
    if (status.code != STATUS_UNIMPLEMENTED && !(model == NULL && is_file_fault(status))) {
        TRY(status);
    }
    TRY(classifier_settings_read(files, model != NULL ? &model->classifier : NULL,
                                 &format->classifier));

    Hash hash = hash_start();
    classifier_settings_hash(&format->classifier, &hash);
    status = embedding_settings_hash(&format->embedding, &hash);
    TRY(hash_finish(&hash, &format->heads_digest));
    return status;
}

static Status build_parts(const TextFiles *files, Text template, Configs *configs,
                          TextFormat *format)
{
    TRY(parse_tokenizer_config(files, configs));
    TRY(build_chat(files, configs, format));
    TRY(end_tokens_read(files, &configs->end_tokens));
    TRY(build_tokenizer(files, configs, format));
    TRY(gather_end_tokens(&configs->end_tokens, format));
    TRY(read_head_settings(files, format));

    TRY(hash_behaviour(format, &format->behaviour));
    format->folder_behaviour = format->behaviour;
    return template.size > 0 ? replace_template(template, configs, format) : success();
}

static void destroy(TextFormat *format)
{
    tokenizer_destroy(format->tokenizer);
    chat_format_free(&format->chat);
    id_list_free(&format->end_tokens);
    embedding_settings_free(&format->embedding);
    classifier_settings_free(&format->classifier);
    free(format);
}

static Status build(TextFormat *model, const TextFiles *files, Text template, const Digest *digest,
                    TextFormat **built)
{
    TextFormat *format = malloc(sizeof *format);
    if (format == NULL) {
        return out_of_memory("the tokenizer");
    }
    model = model != NULL ? model : format;
    *format = (TextFormat){
        .model = model, .files_digest = *digest, .users = 1, .mutex = PTHREAD_MUTEX_INITIALIZER};

    Configs configs = {0};
    Status status = build_parts(files, template, &configs, format);
    free_configs(&configs);
    if (failed(status)) {
        destroy(format);
        return status;
    }

    pthread_mutex_lock(&model->mutex);
    LIST_INSERT_HEAD(&model->formats, format, link);
    pthread_mutex_unlock(&model->mutex);
    *built = format;
    return success();
}

static Status read_model(const char *folder, Text chat_template, TextFiles *files,
                         TextFormat **format)
{
    PinnedFolder pinned = {0};
    Digest digest;

    TRY(path_join("", folder, &pinned.path));
    TRY(text_files_read(&pinned, files));
    TRY(text_files_digest(files, &digest));
    return status_within(folder, build(NULL, files, chat_template, &digest, format));
}

Status text_format_of_model(const char *folder, Text chat_template, TextFormat **format)
{
    TextFiles files = {0};
    Status status = read_model(folder, chat_template, &files, format);

    text_files_free(&files);
    return status;
}

/* NULL if no format in use was made from such files. */
static TextFormat *share_equal(TextFormat *model, const Digest *digest)
{
    TextFormat *format = NULL;

    pthread_mutex_lock(&model->mutex);
    LIST_FOREACH (format, &model->formats, link) {
        if (digests_equal(&format->files_digest, digest)) {
            format->users++;
            break;
        }
    }
    pthread_mutex_unlock(&model->mutex);
    return format;
}

Status text_format_of_adapter(TextFormat *model, const TextFiles *files, TextFormat **format)
{
    bool has_files = false;
    Digest digest;

    for (TextFile file = 0; file < TEXT_FILE_COUNT; file++) {
        has_files = has_files || text_files_has(files, file);
    }
    TRY(text_files_digest(files, &digest));

    *format = has_files ? share_equal(model, &digest) : text_format_share(model);
    return *format != NULL ? success() : build(model, files, text_of(""), &digest, format);
}

Status text_format_add_invocation(TextFormat **format, IdList *invocation)
{
    TextFormat *plain = *format;
    TextFormat *activated = malloc(sizeof *activated);
    if (activated == NULL) {
        return out_of_memory("an adapter's invocation");
    }

    *activated =
        (TextFormat){plain->tokenizer,  plain->chat,      plain->end_tokens, plain->embedding,
                     plain->classifier, plain->behaviour, *invocation,       plain,
                     plain->model,      .users = 1};
    *invocation = (IdList){0};
    *format = activated;
    return success();
}

void text_format_warn(const TextFormat *format, const char *place)
{
    if (failed(format->chat.fault)) {
        log_warning("%s: %s; chats are refused", place, format->chat.fault.message);
    }
    if (failed(format->embedding.fault)) {
        log_warning("%s: %s; embeddings are refused", place, format->embedding.fault.message);
    }
}

TextFormat *text_format_share(TextFormat *format)
{
    if (format != NULL) {
        pthread_mutex_lock(&format->model->mutex);
        format->users++;
        pthread_mutex_unlock(&format->model->mutex);
    }
    return format;
}

/* Says whether that was its last user. */
static bool drop_user(TextFormat *format)
{
    pthread_mutex_lock(&format->model->mutex);
    bool is_unused = --format->users == 0;
    if (is_unused && format->plain == NULL) {
        LIST_REMOVE(format, link);
    }
    pthread_mutex_unlock(&format->model->mutex);
    return is_unused;
}

void text_format_release(TextFormat *format)
{
    if (format == NULL || !drop_user(format)) {
        return;
    }

    TextFormat *plain = format->plain;
    if (plain == NULL) {
        destroy(format);
        return;
    }

    id_list_free(&format->invocation);
    free(format);
    if (drop_user(plain)) {
        destroy(plain);
    }
}

Status text_format_require_tokenizer(const TextFormat *format)
{
    if (format->tokenizer == NULL) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "the model has no tokenizer.json, so it serves token ids only");
    }
    return success();
}

Status text_format_encode(const TextFormat *format, Text text, bool with_template, IdList *tokens)
{
    return text_format_encode_within(format, text, with_template, (TokenLimits){0}, tokens);
}

Status text_format_encode_within(const TextFormat *format, Text text, bool with_template,
                                 TokenLimits limits, IdList *tokens)
{
    TRY(text_format_require_tokenizer(format));
    return tokenizer_encode(format->tokenizer, text, (EncodingOptions){with_template, limits},
                            tokens);
}

Status text_format_encode_chat(const TextFormat *format, const Chat *chat, TokenLimits limits,
                               Buffer *text, IdList *tokens)
{
    ChatEncoder encoder = {&format->chat, format->tokenizer, &format->invocation};

    TRY(text_format_require_tokenizer(format));
    return chat_encode(&encoder, chat, limits, text, tokens);
}

const Digest *text_format_behaviour(const TextFormat *format)
{
    return &format->behaviour;
}

const Digest *text_format_digest(const TextFormat *format)
{
    return digests_equal(&format->behaviour, &format->model->folder_behaviour) ? NULL
                                                                               : &format->behaviour;
}

const Tokenizer *text_format_tokenizer(const TextFormat *format)
{
    return format->tokenizer;
}

const Vocabulary *text_format_vocabulary(const TextFormat *format)
{
    return format->tokenizer != NULL ? tokenizer_vocabulary(format->tokenizer) : NULL;
}

const ChatFormat *text_format_chat(const TextFormat *format)
{
    return &format->chat;
}

const IdList *text_format_end_tokens(const TextFormat *format)
{
    return &format->end_tokens;
}

const IdList *text_format_invocation(const TextFormat *format)
{
    return &format->invocation;
}

const EmbeddingSettings *text_format_embedding(const TextFormat *format)
{
    return &format->embedding;
}

const ClassifierSettings *text_format_classifier(const TextFormat *format)
{
    return &format->classifier;
}
