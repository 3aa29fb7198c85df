#include "worker/serving/pooling/rerank_prompt.h"

#include <string.h>

#include "worker/text/jinja/writing.h"

/* A template is walked once for each document. */
#define MAX_TEMPLATE_SIZE (64 * KIBIBYTE)

#define QUERY "{query}"
#define DOCUMENT "{document}"
#define INSTRUCTION "{instruction}"

/* Qwen3-Reranker was trained with this prompt. */
#define TURN_START "<|im_start|>"
#define USUAL_TEMPLATE                                                                          \
    TURN_START "system\n" USUAL_QUESTION " Note that the answer can only be \"yes\" or \"no\"." \
               "<|im_end|>\n" TURN_START "user\n<Instruct>: " INSTRUCTION "\n<Query>: " QUERY   \
               "\n<Document>: " DOCUMENT "<|im_end|>\n" TURN_START                              \
               "assistant\n<think>\n\n</think>\n\n"

static Text or_default(Text given, const char *fallback)
{
    return given.size > 0 ? given : text_of(fallback);
}

static size_t count_places(Text template, const char *placeholder)
{
    Text wanted = text_of(placeholder);
    size_t count = 0;

    for (size_t offset = 0; offset < template.size; offset++) {
        count += text_starts_with(text_after(template, offset), wanted);
    }
    return count;
}

static Status check_template(const RerankPrompt *prompt)
{
    Text template = prompt->template;

    if (template.size > MAX_TEMPLATE_SIZE) {
        return status_about("prompt_template",
                            failure(STATUS_INVALID_ARGUMENT,
                                    "'prompt_template' is over the limit of %zu KiB",
                                    MAX_TEMPLATE_SIZE / KIBIBYTE));
    }
    if (template.size > 0 &&
        (count_places(template, QUERY) == 0 || count_places(template, DOCUMENT) != 1)) {
        return status_about("prompt_template",
                            failure(STATUS_INVALID_ARGUMENT, "'prompt_template' must have " QUERY
                                                             ", and " DOCUMENT " exactly once"));
    }
    if (prompt->options->instruction.size > 0 && count_places(template, INSTRUCTION) == 0) {
        return status_about(
            "instruction",
            failure(STATUS_INVALID_ARGUMENT,
                    "'instruction' needs a 'prompt_template' that has " INSTRUCTION));
    }
    return success();
}

static Status find_answer_token(const TextFormat *format, const char *field, Text word,
                                uint32_t *token)
{
    IdList tokens = {0};
    Status status = text_format_encode(format, word, false, &tokens);

    if (!failed(status) && tokens.count != 1) {
        status = failure(STATUS_INVALID_ARGUMENT, "\"%.*s\" is %zu tokens, but must be one",
                         (int)smaller(word.size, 64), word.data, tokens.count);
    }
    *token = tokens.count > 0 ? tokens.items[0] : 0;
    id_list_free(&tokens);
    return status_of_field(field, status);
}

static Status choose_yes_or_no(RerankPrompt *prompt, Readout *readout)
{
    const RerankOptions *options = prompt->options;

    if (text_format_classifier(prompt->format)->has_own_question &&
        (options->prompt_template.size == 0 || options->yes_token.size == 0 ||
         options->no_token.size == 0)) {
        return status_about(
            "prompt_template",
            failure(STATUS_FAILED_PRECONDITION,
                    "this CrossEncoder was saved with a prompt and answers of its "
                    "own; send them as 'prompt_template', 'yes_token' and 'no_token'"));
    }
    if (options->prompt_template.size == 0 &&
        !tokenizer_find_added(text_format_tokenizer(prompt->format), text_of(TURN_START),
                              &(uint32_t){0})) {
        return status_about("prompt_template",
                            failure(STATUS_FAILED_PRECONDITION,
                                    "this model has no score head, and no " TURN_START
                                    " for Qwen3-Reranker's prompt; send its 'prompt_template'"));
    }
    prompt->template = or_default(options->prompt_template, USUAL_TEMPLATE);

    readout->kind = OUTPUT_YES_NO;
    TRY(find_answer_token(prompt->format, "yes_token", or_default(options->yes_token, "yes"),
                          &readout->yes_token));
    return find_answer_token(prompt->format, "no_token", or_default(options->no_token, "no"),
                             &readout->no_token);
}

static Status choose_head(const RerankPrompt *prompt, size_t label_count, Readout *readout)
{
    const RerankOptions *options = prompt->options;

    if (label_count != 1) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "this model's score head has %zu labels, and a reranker's must have one",
                       label_count);
    }
    if (options->yes_token.size > 0 || options->no_token.size > 0) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "this model has a score head, so 'yes_token' and 'no_token' do not apply");
    }
    if (prompt->template.size == 0 && text_format_classifier(prompt->format)->formats_pairs) {
        return status_about("prompt_template",
                            failure(STATUS_FAILED_PRECONDITION,
                                    "this CrossEncoder was saved to put each pair through its chat "
                                    "template or after a default prompt; send that whole prompt as "
                                    "'prompt_template'"));
    }
    readout->kind = OUTPUT_SCORES;
    return success();
}

Status rerank_prompt_choose(const PoolingRequest *request, const TextFormat *format,
                            size_t label_count, RerankPrompt *prompt, Readout *readout)
{
    const RerankOptions *options = &request->rerank;

    TRY(text_format_require_tokenizer(format));
    *prompt = (RerankPrompt){options, format, options->prompt_template,
                             or_default(options->instruction, USUAL_INSTRUCTION)};
    TRY(label_count > 0 ? choose_head(prompt, label_count, readout)
                        : choose_yes_or_no(prompt, readout));
    return check_template(prompt);
}

/* Writes the placeholder or the literal text that `rest` starts with, and moves past it. */
static Status write_piece(const RerankPrompt *prompt, Text document, Text *rest, Writing *writing)
{
    const Text placeholders[] = {text_of(QUERY), text_of(DOCUMENT), text_of(INSTRUCTION)};
    const Text values[] = {prompt->options->query, document, prompt->instruction};

    for (size_t index = 0; index < COUNT_OF(placeholders); index++) {
        if (text_starts_with(*rest, placeholders[index])) {
            *rest = text_after(*rest, placeholders[index].size);
            return writing_add(writing, values[index], prompt->options->parses_special_tokens);
        }
    }

    const char *brace = memchr(rest->data + 1, '{', rest->size - 1);
    Text literal = {rest->data, brace != NULL ? (size_t)(brace - rest->data) : rest->size};

    *rest = text_after(*rest, literal.size);
    return writing_add(writing, literal, true);
}

static Status encode_template(const void *context, Text document, TokenLimits limits,
                              IdList *tokens)
{
    const RerankPrompt *prompt = context;
    Writing writing = {0};
    Text rest = prompt->template;
    Status status = success();

    /* The tokenizer refuses a text that has passed its limit. */
    while (rest.size > 0 && writing.text.size <= MAX_TEXT_SIZE && !failed(status)) {
        status = write_piece(prompt, document, &rest, &writing);
    }
    if (!failed(status)) {
        status =
            tokenizer_encode(text_format_tokenizer(prompt->format), text_of_buffer(&writing.text),
                             (EncodingOptions){false, limits, &writing.trusted}, tokens);
    }
    writing_free(&writing);
    return status;
}

/* Appends the tokens of the query or of a document, as one half of a pair. */
static Status encode_half(const RerankPrompt *prompt, Text text, TokenLimits limits, IdList *tokens)
{
    static const Spans nowhere;
    EncodingOptions options = {false, limits,
                               prompt->options->parses_special_tokens ? NULL : &nowhere};

    return tokenizer_encode(text_format_tokenizer(prompt->format), text, options, tokens);
}

static Status surround_pair(const RerankPrompt *prompt, const PairTemplate *pair,
                            TokenLimits limits, Surround *surround)
{
    if (pair->is_unusable) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "the 'pair' of tokenizer.json's post_processor is not a query and then a "
                       "document; send a 'prompt_template'");
    }
    TRY(id_list_extend(&surround->before, pair->before.items, pair->before.count));
    TRY(encode_half(prompt, prompt->options->query, limits, &surround->before));
    TRY(id_list_extend(&surround->before, pair->between.items, pair->between.count));
    return id_list_extend(&surround->after, pair->after.items, pair->after.count);
}

Status rerank_prompt_surround(const RerankPrompt *prompt, bool with_special_tokens,
                              TokenLimits limits, Surround *surround)
{
    const PairTemplate *pair = tokenizer_pair(text_format_tokenizer(prompt->format));

    return prompt->template.size > 0
               ? surround_find(encode_template, prompt, limits, surround)
               : surround_pair(prompt, with_special_tokens ? pair : &(PairTemplate){0}, limits,
                               surround);
}

Status rerank_prompt_encode(const RerankPrompt *prompt, const Surround *surround, Text document,
                            TokenLimits limits, IdList *tokens)
{
    if (prompt->template.size > 0) {
        return encode_template(prompt, document, limits, tokens);
    }
    TRY(id_list_extend(tokens, surround->before.items, surround->before.count));
    TRY(encode_half(prompt, document, limits, tokens));
    return id_list_extend(tokens, surround->after.items, surround->after.count);
}
