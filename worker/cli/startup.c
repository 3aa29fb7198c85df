#include "worker/cli/startup.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/utf8.h"
#include "worker/cli/progress.h"
#include "worker/cli/template.h"
#include "worker/download/download.h"

static size_t name_size(const char *pair)
{
    return strcspn(pair, "=");
}

static const char *value_of(const char *pair)
{
    return pair + name_size(pair) + 1;
}

static Status parse_pair(const char *value, void *target)
{
    size_t size = name_size(value);

    if (size == 0 || size > MAX_ADAPTER_NAME || utf8_valid_prefix(value, size) < size ||
        value[size] != '=' || value[size + 1] == '\0') {
        return failure(STATUS_INVALID_ARGUMENT, "'%s' must be an adapter's NAME, '=' and a value",
                       value);
    }
    return parse_strings(value, target);
}

static Status parse_is_off(const char *value, void *target)
{
    *(bool *)target = strcmp(value, "off") == 0;
    return name_in(value, "on off")
               ? success()
               : failure(STATUS_INVALID_ARGUMENT, "'%s' is neither on nor off", value);
}

/* Returns a suffix's multiplier, or zero if it is invalid. Only k and m allow a fraction. */
static double size_of_unit(const char *suffix, bool has_fraction)
{
    static const struct {
        const char *suffix;
        double size;
        bool takes_fraction;
    } units[] = {{"", 1}, {"k", 1e3, true}, {"m", 1e6, true}, {"K", 0x1p10}, {"M", 0x1p20}};

    for (size_t index = 0; index < COUNT_OF(units); index++) {
        if (strcmp(suffix, units[index].suffix) == 0) {
            return has_fraction && !units[index].takes_fraction ? 0 : units[index].size;
        }
    }
    return 0;
}

/* Parses a length as vLLM does: 32k is 32,000 and 32K is 32,768. */
static Status parse_context(const char *value, void *target)
{
    if (strcmp(value, "-1") == 0 || strcasecmp(value, "auto") == 0) {
        *(size_t *)target = 0;
        return success();
    }

    char *suffix = NULL;
    double number = strtod(value, &suffix);
    double tokens = number * size_of_unit(suffix, strchr(value, '.') != NULL);

    if (suffix != value + strspn(value, "0123456789.") || tokens < 1 || tokens > UINT32_MAX) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "'%s' is not a length such as 4096, 25.6k, 32K or auto", value);
    }
    *(size_t *)target = (size_t)tokens;
    return success();
}

Flag alpha_is_rank_flag(AdapterOptions *options)
{
    return (Flag){"alpha-is-rank", NULL,
                  "A bare file whose alpha is not stated has its rank\nfor one. Default: it is "
                  "refused.",
                  parse_switch, &options->alpha_is_rank};
}

Flag allow_other_base_flag(AdapterOptions *options)
{
    return (Flag){"allow-other-base", NULL,
                  "Accept adapters whose config names another model.\nDefault: they are refused.",
                  parse_switch, &options->allows_other_base};
}

FlagGroup startup_flags(Startup *startup)
{
    ModelOptions *options = &startup->options;
    const Flag flags[] = {
        {"model", "DIR_OR_HUB_NAME",
         "A Hugging Face model folder, or a hub name, which\nis downloaded unless it is cached. "
         "Required.",
         parse_string, &options->name},
        {"revision", "REVISION", "The hub name's branch, tag or commit.\nDefault: main.",
         parse_string, &startup->revision},
        {"adapter", "NAME=PATH",
         "Load a PEFT folder, a bare .safetensors file, or a\nhub's "
         "OWNER/NAME[/SUBFOLDER][@REVISION]. Repeatable.",
         parse_pair, &startup->adapters, .is_list = true},
        {"adapter-alpha", "NAME=ALPHA", "The alpha of a bare file.", parse_pair, &startup->alphas,
         .is_list = true},
        alpha_is_rank_flag(&startup->policy.defaults),
        allow_other_base_flag(&startup->policy.defaults),
        {"max-model-len", "N",
         "The most tokens of a prompt and its answer, such as\n4096 or 32K. Default: the model's "
         "own; with\nLongRoPE, its original one.",
         parse_context, &options->engine.context},
        {"chat-template", "FILE_OR_TEXT", "Jinja to use in place of the model's chat template.",
         parse_string, &startup->chat_template},
        {"device", "DEVICE",
         "auto (default) takes a GPU if one is usable. Or\ncuda, cuda:N, cpu, or cpu: and avx512, "
         "avxvnni,\navx2, neondot, neon or portable.",
         parse_string, &options->device},
        {"threads", "N",
         "The default, and the most, is what the affinity\nmask and the cgroup quota allow.",
         parse_count, &options->threads},
        {"quantize", "none|int8", "Round the base model's weights as they load.\nDefault: none.",
         parse_string, &options->engine.quantize},
        {"quantize-activations", "none|int8",
         "On the CPU, round the inputs of integer weights too,\nand multiply in integers. Default: "
         "none.",
         parse_string, &options->engine.quantize_activations},
        {"kv-dtype", "TYPE",
         "auto, f32, f16, bf16 or fp8. auto (default) is the\nmodel's type, but f16 for bf16 on "
         "the CPU.",
         parse_string, &options->engine.kv_dtype},
        {"kv-tokens", "N",
         "Size of the KV pool. Default: 3/4 of a GPU's free\nmemory; on the CPU 65536, or half the "
         "free memory.",
         parse_count, &options->engine.kv_tokens},
        {"prefix-cache", "on|off", "Reuse the KV pages of equal prefixes. Default: on.",
         parse_is_off, &options->lacks_prefix_cache},
        {"speculate", "on|off",
         "Guess an answer's next tokens, and check them in\none pass. No token changes. Default: "
         "on.",
         parse_is_off, &options->engine.never_speculates},
        {"max-step-rows", "N", "Rows in one forward pass. Default: 128.", parse_count,
         &options->engine.step_rows},
        {"max-step-tokens", "N", "Tokens in one forward pass. Default: 2048.", parse_count,
         &options->engine.step_tokens},
        {"max-step-outputs", "N",
         "Positions whose logits one pass computes.\nDefault: 256, or --max-step-rows if that is "
         "more.",
         parse_count, &options->engine.step_outputs},
        {"prefill-tokens", "N",
         "Tokens of prompts in one pass, beside the running\nanswers. Default: 256, or "
         "--max-step-tokens on a GPU.",
         parse_count, &options->engine.prefill_tokens},
        {0},
    };

    _Static_assert(sizeof flags == sizeof startup->flags, "Startup has room for just these");
    memcpy(startup->flags, flags, sizeof flags);
    return (FlagGroup){"Model", startup->flags};
}

void startup_free(Startup *startup)
{
    strings_free(&startup->adapters);
    strings_free(&startup->alphas);
    adapter_roots_free(&startup->adapter_roots);
}

/* The first entry of `pairs` that has the name of `pair`, or NULL. */
static const char *find_pair(const Strings *pairs, const char *pair)
{
    for (size_t index = 0; index < pairs->count; index++) {
        if (strncmp(pairs->items[index], pair, name_size(pair) + 1) == 0) {
            return pairs->items[index];
        }
    }
    return NULL;
}

Status startup_check(const Startup *startup)
{
    if (startup->options.name == NULL) {
        return failure(STATUS_INVALID_ARGUMENT, "--model is required; see --help");
    }

    for (size_t index = 0; index < startup->adapters.count; index++) {
        const char *pair = startup->adapters.items[index];
        if (strcmp(find_pair(&startup->adapters, pair), pair) != 0) {
            return failure(STATUS_INVALID_ARGUMENT, "--adapter %s: that name is taken", pair);
        }
    }
    for (size_t index = 0; index < startup->alphas.count; index++) {
        const char *pair = startup->alphas.items[index];
        if (find_pair(&startup->adapters, pair) == NULL) {
            return failure(STATUS_INVALID_ARGUMENT,
                           "--adapter-alpha %s: no --adapter has that name", pair);
        }
    }
    return success();
}

static Status find_folder(DownloadKind kind, const char *name, const char *revision,
                          FoundFolder *folder)
{
    ProgressBar bar = {0};
    Status status = download_if_needed(kind, name, revision, progress_of_download(&bar), folder);

    progress_erase(&bar);
    return status;
}

static Status load_adapter(const Startup *startup, Catalogue *catalogue, const char *pair)
{
    char name[MAX_ADAPTER_NAME + 1];
    FoundFolder folder;
    Supply supply = {folder.path.text};
    const char *alpha = find_pair(&startup->alphas, pair);

    snprintf(name, sizeof name, "%.*s", (int)name_size(pair), pair);
    if (alpha != NULL) {
        TRY(status_within("--adapter-alpha", parse_number(value_of(alpha), &supply.options.alpha)));
    }
    TRY(find_folder(DOWNLOAD_ADAPTER, value_of(pair), NULL, &folder));
    supply.is_snapshot = strcmp(folder.path.text, value_of(pair)) != 0;
    TRY(catalogue_add_flag(catalogue, name, &supply));
    return check_signals();
}

Status startup_open_model(const Startup *startup, Model *model)
{
    ProgressBar bar = {0};
    ModelOptions options = startup->options;
    Buffer template = {0};
    FoundFolder folder;

    TRY(status_within("--chat-template", template_read(startup->chat_template, &template)));
    options.chat_template = text_of_buffer(&template);
    options.progress = progress_of_loading(&bar);
    options.name = folder.path.text;

    Status status = find_folder(DOWNLOAD_MODEL, startup->options.name, startup->revision, &folder);
    if (!failed(status)) {
        status = model_open(&options, model);
        model->embedding_fault = folder.embedding_fault;
    }
    progress_erase(&bar);
    if (!failed(status) && template.size > 0) {
        template_try(text_format_chat(model->format));
    }
    buffer_free(&template);
    return status;
}

Status startup_load_adapters(const Startup *startup, const Model *model, Catalogue **catalogue)
{
    TRY(catalogue_create(model, &startup->adapter_roots, catalogue));
    catalogue_set_policy(*catalogue, &startup->policy);

    for (size_t index = 0; index < startup->adapters.count; index++) {
        TRY(load_adapter(startup, *catalogue, startup->adapters.items[index]));
    }
    return success();
}
