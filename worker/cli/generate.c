/* polylora generate */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/log.h"
#include "common/utf8.h"
#include "loader/files/file.h"
#include "worker/cli/commands.h"
#include "worker/cli/startup.h"
#include "worker/model/prompts.h"
#include "worker/text/output/reply.h"

static const char summary[] =
    "Usage: polylora generate --model DIR_OR_HUB_NAME [FLAGS] [--use NAME] PROMPT...\n"
    "\n"
    "Completes all the prompts in one batch, and prints the answers in order. A prompt is\n"
    "taken as it is, unless --chat or --system makes it a user's message.\n"
    "\n"
    "  polylora generate --model HuggingFaceTB/SmolLM2-135M-Instruct \\\n"
    "      --adapter sql=adapters/sql 'To the base model' --use sql 'To the adapter'\n";

typedef struct {
    Startup startup;
    const char *current_adapter;
    Strings texts;
    Strings adapters; /* One for each text. */
    Strings stops;
    bool is_chat;
    const char *system;
    bool parses_special_tokens;
    Prompt common;
    size_t top_k;
    AnswerShape shape;
} Settings;

typedef struct {
    Model model;
    Catalogue *catalogue;
    Prompts prompts;
} Job;

/* Answers are printed in order, so each waits here until those before it have finished. */
typedef struct {
    Buffer text;
    Reply reply;
    bool is_finished;
} Answer;

typedef struct {
    const Prompts *prompts;
    Answer *answers;
    size_t current;
    bool has_heading;
    Status status;
} Printer;

static Status parse_prompt(const char *value, void *target)
{
    Settings *settings = target;

    TRY(parse_strings(value, &settings->texts));
    return parse_strings(settings->current_adapter, &settings->adapters);
}

static Status parse_seed(const char *value, void *target)
{
    Sampling *sampling = target;
    size_t seed = 0;

    TRY(parse_whole(value, &seed));
    sampling->has_seed = true;
    sampling->seed = seed;
    return success();
}

static Status read_format_file(const char *path, FormatKind kind, const char *flag,
                               OutputFormat *format)
{
    Buffer contents = {0};
    Status status = file_read_all(path, MAX_CONFIG_SIZE, &contents);
    Text text = text_of_buffer(&contents);

    if (!failed(status)) {
        status = status_within(path, skip_byte_order_mark(&text));
    }
    if (!failed(status)) {
        status = output_format_read(format, kind, flag, text);
    }
    buffer_free(&contents);
    return status;
}

static Status parse_schema(const char *value, void *format)
{
    return value[strspn(value, " \n")] == '{'
               ? output_format_read(format, FORMAT_SCHEMA, "--json-schema", text_of(value))
               : read_format_file(value, FORMAT_SCHEMA, "--json-schema", format);
}

static Status parse_grammar(const char *value, void *format)
{
    return read_format_file(value, FORMAT_GRAMMAR, "--grammar", format);
}

static Status parse_regex(const char *value, void *format)
{
    return output_format_read(format, FORMAT_REGEX, "--regex", text_of(value));
}

static Status parse_choice(const char *value, void *format)
{
    return output_format_read(format, FORMAT_CHOICE, "--choice", text_of(value));
}

static Status read_settings(int count, char **arguments, Settings *settings)
{
    Sampling *sampling = &settings->common.sampling;
    const Flag flags[] = {
        {"", "PROMPT", "", parse_prompt, settings},
        {"prompt", "TEXT", "A prompt, even one that starts with a dash.", parse_prompt, settings},
        {"use", "NAME", "The adapter for the prompts that follow.\n'' goes back to the base model.",
         parse_string, &settings->current_adapter},
        {"chat", NULL, "Put each prompt through the chat template.", parse_switch,
         &settings->is_chat},
        {"system", "TEXT", "A system message before each prompt. Implies --chat.", parse_string,
         &settings->system},
        {"parse-special-tokens", NULL,
         "A special token that a chat spells out becomes\nthat token. Default: it stays text.",
         parse_switch, &settings->parses_special_tokens},
        {"max-tokens", "N", "For each answer. Default: 256. 0 is no limit.", parse_whole,
         &settings->common.stop.max_tokens},
        {"stop", "TEXT", "End an answer before this text. Repeatable.", parse_strings,
         &settings->stops},
        {"ignore-eos", NULL, "Go on past end tokens.", parse_switch,
         &settings->common.stop.ignores_end_tokens},
        {"temperature", "T", "Default: 0, which is greedy.", parse_number, &sampling->temperature},
        {"top-k", "K", "Sample among the K likeliest tokens.", parse_whole, &settings->top_k},
        {"top-p", "P", "Sample among the likeliest that add up to P.", parse_number,
         &sampling->top_p},
        {"min-p", "P", "Drop tokens below P times the likeliest.", parse_number, &sampling->min_p},
        {"seed", "N", "Make sampling repeatable.", parse_seed, sampling},
        {0},
    };
    OutputFormat *format = &settings->shape.format;
    const Flag constraints[] = {
        {"json-schema", "FILE_OR_JSON", "Each answer is JSON that is valid under this.",
         parse_schema, format},
        {"regex", "PATTERN", "Each answer matches this, as a whole.", parse_regex, format},
        {"choice", "TEXT", "Each answer is one of these. Repeatable.", parse_choice, format},
        {"grammar", "FILE", "Each answer follows this EBNF or Lark grammar.", parse_grammar,
         format},
        {0},
    };
    const FlagGroup groups[] = {
        startup_flags(&settings->startup), {"Prompts", flags}, {"Constraints", constraints}};

    TRY(flags_parse(&(Usage){summary, groups, COUNT_OF(groups)}, count, arguments));
    TRY(startup_check(&settings->startup));

    size_t prompt_count = settings->texts.count;
    if (prompt_count == 0) {
        return failure(STATUS_INVALID_ARGUMENT, "there is no prompt; see --help");
    }
    if (settings->adapters.items[prompt_count - 1] != settings->current_adapter) {
        return failure(STATUS_INVALID_ARGUMENT, "--use %s must come before the prompts it is for",
                       settings->current_adapter);
    }

    settings->startup.options.engine.prompts = prompt_count;
    sampling->top_k = (uint32_t)smaller(settings->top_k, UINT32_MAX);
    return sampling_check(sampling);
}

static void print_what_is_due(Printer *printer)
{
    size_t count = printer->prompts->count;

    for (; printer->current < count; printer->current++) {
        Answer *answer = &printer->answers[printer->current];
        const char *adapter = printer->prompts->items[printer->current].adapter;

        if (count > 1 && !printer->has_heading) {
            printf("%s[%zu: %s]\n", printer->current > 0 ? "\n" : "", printer->current,
                   adapter[0] != '\0' ? adapter : "base model");
            printer->has_heading = true;
        }
        fwrite(text_of_buffer(&answer->text).data, 1, answer->text.size, stdout);
        buffer_free(&answer->text);

        if (!answer->is_finished) {
            break;
        }
        putchar('\n');
        printer->has_heading = false;
    }
}

/* Only a constrained answer in Harmony is parsed, so that its text is printed without the rest. */
static Status take_text(const Prompt *prompt, const Output *output, Answer *answer)
{
    if (!prompt_is_parsed(prompt)) {
        return buffer_append(&answer->text, output->text.data, output->text.size);
    }

    answer->reply.syntax = prompt->syntax;
    TRY(reply_push(&answer->reply, output->text, &(IdList){0}, output->finish != FINISH_NONE));
    for (PartDelta delta; reply_take_delta(&answer->reply, &delta);) {
        TRY(delta.part->kind == PART_TEXT
                ? buffer_append(&answer->text, delta.text.data, delta.text.size)
                : success());
    }
    return success();
}

static bool print_output(void *context, const Output *output)
{
    Printer *printer = context;
    Answer *answer = &printer->answers[output->index];
    Status status = take_text(&printer->prompts->items[output->index], output, answer);

    answer->is_finished = output->finish != FINISH_NONE;
    print_what_is_due(printer);
    if (fflush(stdout) != 0) {
        status = status_from_errno(errno, "standard output");
    }

    if (!failed(printer->status)) {
        printer->status =
            failed(status) ? status : status_of_prompt(output->index, *output->status);
    }
    if (output->finish == FINISH_LENGTH &&
        printer->prompts->items[output->index].constraint != NULL) {
        log_warning("answer %zu was cut off, and may not meet its constraint", output->index);
    }
    return !failed(status);
}

static Status write_chat(const Settings *settings, Text text, Chat *chat)
{
    if (settings->system != NULL) {
        TRY(chat_add_message(chat, text_of("system"), text_of(settings->system)));
    }
    return chat_add_message(chat, text_of("user"), text);
}

static Status add_prompt(const Settings *settings, size_t index, Job *job)
{
    Prompt prompt = settings->common;
    Text text = text_of(settings->texts.items[index]);
    Chat chat = {.parses_special_tokens = settings->parses_special_tokens};
    bool is_chat = settings->is_chat || settings->system != NULL;
    PromptInput input = {&prompt, .text = is_chat ? NULL : &text, .chat = is_chat ? &chat : NULL,
                         .shape = &settings->shape};

    prompt.adapter = settings->adapters.items[index];
    TRY(catalogue_find(job->catalogue, prompt.adapter, &input.format));

    Status status = is_chat ? write_chat(settings, text, &chat) : success();
    if (!failed(status)) {
        status = prompts_add(&job->prompts, &job->model, &input);
    }
    chat_free(&chat);
    text_format_release(input.format);
    return status;
}

static Status gather_prompts(const Settings *settings, Job *job)
{
    TRY(prompts_create(&job->model, settings->texts.count, &job->prompts));

    for (size_t index = 0; index < settings->texts.count; index++) {
        TRY(status_of_prompt(index, add_prompt(settings, index, job)));
        for (size_t stop = 0; stop < settings->stops.count; stop++) {
            TRY(prompts_add_stop(&job->prompts, text_of(settings->stops.items[stop])));
        }
    }
    return success();
}

static Status answer_prompts(const Model *model, const Prompts *prompts)
{
    Printer printer = {prompts, calloc(prompts->count, sizeof(Answer))};
    if (printer.answers == NULL) {
        return out_of_memory("the answers");
    }

    GenerationRequest request = prompts_request(prompts, print_output, &printer);
    Status status = generation_run(model->engine, &request);

    for (size_t index = 0; index < prompts->count; index++) {
        buffer_free(&printer.answers[index].text);
        reply_free(&printer.answers[index].reply);
    }
    free(printer.answers);
    return failed(printer.status) ? printer.status : status;
}

static Status run(int count, char **arguments, Settings *settings, Job *job)
{
    log_enable(LOG_WARNINGS);

    TRY(read_settings(count, arguments, settings));
    TRY(startup_open_model(&settings->startup, &job->model));
    TRY(startup_load_adapters(&settings->startup, &job->model, &job->catalogue));
    TRY(gather_prompts(settings, job));
    return answer_prompts(&job->model, &job->prompts);
}

Status command_generate(int count, char **arguments)
{
    Settings settings = {
        .current_adapter = "", .common.stop.max_tokens = 256, .shape.is_verbatim = true};
    Job job = {0};

    Status status = run(count, arguments, &settings, &job);

    prompts_destroy(&job.prompts);
    catalogue_destroy(job.catalogue);
    model_close(&job.model);
    strings_free(&settings.texts);
    strings_free(&settings.adapters);
    strings_free(&settings.stops);
    output_format_free(&settings.shape.format);
    startup_free(&settings.startup);
    return status;
}
