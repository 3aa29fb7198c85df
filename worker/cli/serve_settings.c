#include "worker/cli/serve_settings.h"

#include <math.h>
#include <stdlib.h>

#include "common/log.h"
#include "worker/cli/vllm.h"
#include "worker/http/server/cors.h"

#define LONGEST_SECONDS 1e9F

static const char summary[] =
    "Usage: polylora serve --model DIR_OR_HUB_NAME [FLAGS]\n"
    "\n"
    "Serves polylora.v1.Worker, health and reflection over gRPC, and with --http OpenAI's\n"
    "and Anthropic's APIs and metrics. SIGTERM drains it and then ends it; SIGINT ends it at\n"
    "once.\n"
    "\n"
    "  polylora serve --model HuggingFaceTB/SmolLM2-135M-Instruct \\\n"
    "      --adapter sql=adapters/sql --adapter-dir adapters\n";

static Status parse_root(const char *value, void *roots)
{
    return adapter_roots_add(roots, value);
}

static Status parse_origin(const char *value, void *origins)
{
    TRY(cors_check_origin(value));
    return parse_strings(value, origins);
}

static Status parse_seconds(const char *value, void *target)
{
    TRY(parse_number(value, target));
    return *(float *)target <= LONGEST_SECONDS
               ? success()
               : failure(STATUS_INVALID_ARGUMENT, "that is too long");
}

static Status parse_mebibytes(const char *value, void *bytes)
{
    float mebibytes = 0;

    TRY(parse_positive(value, &mebibytes));
    *(size_t *)bytes = (size_t)fmin(fmax((double)mebibytes * MEBIBYTE, 1), 0x1p62);
    return success();
}

static Status parse_host_memory(const char *value, void *target)
{
    SizingOptions *sizing = target;
    float mebibytes = 0;

    TRY(parse_number(value, &mebibytes));
    sizing->keeps_no_images = mebibytes == 0;
    sizing->adapter_host_bytes = 0;
    return mebibytes > 0 ? parse_mebibytes(value, &sizing->adapter_host_bytes) : success();
}

static Status parse_call_format(const char *value, void *format)
{
    return call_format_find(value, format);
}

/*
 * vLLM has a parser for each family. Here all names mean the same: the template gives the format.
 */
static Status parse_reasoning(const char *value, void *separates)
{
    *(bool *)separates = true;
    return name_in(value, "think qwen3 deepseek_r1 mistral gemma4 openai_gptoss")
               ? success()
               : failure(STATUS_INVALID_ARGUMENT,
                         "'%s' is not think, qwen3, deepseek_r1, mistral, gemma4 or openai_gptoss",
                         value);
}

/* The two log flags apply as they are parsed, since later flags may have something to log. */
static Status parse_log_level(const char *value, void *unused)
{
    (void)unused;

    if (!name_in(value, "info warning error")) {
        return failure(STATUS_INVALID_ARGUMENT, "'%s' is not info, warning or error", value);
    }
    log_enable(name_in(value, "info")      ? LOG_EVERYTHING
               : name_in(value, "warning") ? LOG_WARNINGS
                                           : LOG_NOTHING);
    return success();
}

static Status parse_log_format(const char *value, void *unused)
{
    (void)unused;

    log_use_json(name_in(value, "json"));
    return name_in(value, "text json")
               ? success()
               : failure(STATUS_INVALID_ARGUMENT, "'%s' is neither text nor json", value);
}

static Status parse_flags(int count, char **arguments, ServeSettings *settings,
                          SecurityOptions *secrets)
{
    const Flag serving[] = {
        {"grpc", "HOST:PORT",
         "Where to listen. Default: 127.0.0.1:50051.\nPort 0 takes a free one.", parse_address,
         &settings->grpc},
        {"http", "HOST:PORT", "Also serve OpenAI's and Anthropic's APIs, /metrics\nand /health.",
         parse_address, &settings->http},
        {"health", "HOST:PORT", "Also serve gRPC health alone, without TLS, for probes.",
         parse_address, &settings->health},
        {"grpc-connection-age", "SECONDS",
         "Tell a client to connect again after this long.\nIts calls run on. Default: 0, which is "
         "never.",
         parse_seconds, &settings->grpc_connection_age},
        {"http-idle-timeout", "SECONDS",
         "Close a connection that is idle this long.\nDefault: 620. 0 is never.", parse_seconds,
         &settings->http_idle_timeout},
        {"stall-timeout", "SECONDS",
         "Fail liveness if the engine makes no progress\nfor this long. Default: 60. 0 is never.",
         parse_seconds, &settings->stall_timeout},
        {"served-model-name", "NAME", "What clients call the base model. Default: --model.",
         parse_string, &settings->model_name},
        {"tool-call-parser", "FORMAT",
         "hermes, qwen3_xml, phi4_mini_json, granite, gemma4,\nmistral_args, mistral, "
         "llama3_json or harmony.\n"
         "Default: what each chat template writes.",
         parse_call_format, &settings->startup.options.call_format},
        {"reasoning-parser", "think",
         "Split the reasoning off every chat's answer.\nDefault: it stays in the text.",
         parse_reasoning, &settings->startup.options.separates_reasoning},
        {"enable-return-routed-experts", NULL,
         "Give each completion and chat the experts that its\ntokens took. Default: only those "
         "that ask.",
         parse_switch, &settings->returns_routed_experts},
        {"adapter-dir", "DIR",
         "A folder that requests may load adapters from, also\nby just using a name. Repeatable.",
         parse_root, &settings->startup.adapter_roots, .is_list = true},
        {"temporary-replace", NULL,
         "Let the API replace a name that a flag or a folder\nsupplies, though a restart undoes "
         "it.",
         parse_switch, &settings->startup.policy.allows_temporary_replace},
        {"adapter-memory", "MIB",
         "For resident adapters; others are evicted. Default:\nup to half of what the model and "
         "the KV "
         "pool leave,\nor 3/4 on a GPU.",
         parse_mebibytes, &settings->sizing.adapter_bytes},
        {"adapter-host-memory", "MIB",
         "On a GPU, pinned memory from which evicted adapters\n"
         "return without their files. Default: up to a quarter\nof the host's. 0 is none.",
         parse_host_memory, &settings->sizing},
        {"sequence-ttl", "SECONDS",
         "Free a Step sequence that is idle this long.\nDefault: 600. 0 is never.", parse_seconds,
         &settings->sequence_ttl},
        {"max-prompts", "N",
         "Prompts, running and queued. If one adapter fills it,\nothers may add as many again. "
         "Default: 2048.",
         parse_count, &settings->startup.options.engine.prompts},
        {"request-memory", "MIB",
         "For all that requests make the worker hold.\nDefault: 1024, or what memory allows.",
         parse_mebibytes, &settings->sizing.request_bytes},
        {"max-http-connections", "N",
         "Default: 4096, or what memory and the limit on\nopen files allow.", parse_count,
         &settings->sizing.http_connections},
        {"max-grpc-connections", "N", "The same for gRPC.", parse_count,
         &settings->sizing.grpc_connections},
        {"max-grpc-calls", "N", "Calls at once. Default: 2048, or what memory allows.", parse_count,
         &settings->sizing.grpc_calls},
        {0},
    };
    const Flag reporting[] = {
        {"log-level", "LEVEL", "info, warning or error. Default: info.", parse_log_level},
        {"log-format", "text|json", "Default: text.", parse_log_format},
        {"log-requests", NULL,
         "Log a line for every request, never its text.\nDefault: for failures.", parse_switch,
         &settings->usage_table.logs_requests},
        {"max-adapter-labels", "N", "Adapters that have metrics of their own.\nDefault: 100.",
         parse_count, &settings->usage_table.most_adapters},
        {"public-adapter-metrics", NULL,
         "Name adapters in /metrics even to callers that\nlack the token.", parse_switch,
         &settings->has_public_adapter_metrics},
        {0},
    };
    const Flag mesh[] = {
        {"controller", "HOST:PORT", "Register there, and send heartbeats.", parse_address,
         &settings->controller},
        {"worker-id", "ID", "Default: the host's name and the port.", parse_string,
         &settings->worker_id},
        {"advertise", "HOST:PORT", "Where others reach this worker. Default: --grpc.",
         parse_address, &settings->advertised},
        {"drain-timeout", "SECONDS", "How long live sequences may run on in a drain.\nDefault: 30.",
         parse_seconds, &settings->drain_timeout},
        {0},
    };
    const Flag security[] = {
        {"token-file", "FILE",
         "Callers must send this bearer token. Or put the\ntoken itself in POLYLORA_TOKEN.",
         parse_string, &secrets->token_file},
        {"tls-cert", "FILE", "Serve gRPC and HTTP over TLS, with this PEM chain.", parse_string,
         &secrets->certificate},
        {"tls-key", "FILE", "Its private key.", parse_string, &secrets->key},
        {"tls-client-ca", "FILE", "Callers need a certificate that this has signed.", parse_string,
         &secrets->client_authority},
        {"controller-ca", "FILE", "Use TLS to the controller, which this has signed.", parse_string,
         &secrets->controller_authority},
        {"cors-origin", "ORIGIN",
         "Let web pages of this origin use --http, such as\nhttps://example.com. Repeatable. "
         "Default: none.",
         parse_origin, &settings->cors_origins, .is_list = true},
        {"insecure", NULL,
         "Allow listening beyond loopback with neither a token\nnor client certificates.",
         parse_switch, &settings->is_insecure},
        {0},
    };
    const FlagGroup groups[] = {startup_flags(&settings->startup),
                                {"Serving", serving},
                                {"Logs and metrics", reporting},
                                {"Mesh", mesh},
                                {"Security", security}};
    const Usage usage = {summary, groups, COUNT_OF(groups), vllm_flags, .owns_environment = true};

    TRY(flags_parse(&usage, count, arguments));
    vllm_check_variables();
    return success();
}

static bool is_exposed(const ServeSettings *settings, const Address *address)
{
    return address_is_given(address) && !address_is_loopback(address) && !settings->is_insecure;
}

static Status check_listener(const ServeSettings *settings, const char *flag,
                             const Address *listener)
{
    const Secrets *secrets = security_share(settings->security);
    bool is_guarded = secrets->authorization.data != NULL || secrets->client_authority.data != NULL;

    secrets_release(secrets);
    if (is_exposed(settings, listener) && !is_guarded) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "%s %s would let anyone who can reach it use the worker; give --token-file "
                       "or --tls-client-ca, or add --insecure if that is meant",
                       flag, address_text(listener).text);
    }
    return success();
}

Status serve_settings_read(int count, char **arguments, ServeSettings *settings)
{
    SecurityOptions secrets = {.token = getenv("POLYLORA_TOKEN")};

    *settings = (ServeSettings){
        .grpc = {"127.0.0.1", 50051},
        .http_idle_timeout = 620, /* A balancer must close first, and some wait for 600 s. */
        .sequence_ttl = 600,
        .stall_timeout = 60,
        .drain_timeout = 30,
        .usage_table.most_adapters = 100,
    };
    TRY(parse_flags(count, arguments, settings, &secrets));
    settings->sizing.has_http = address_is_given(&settings->http);
    TRY(startup_check(&settings->startup));
    TRY(security_load(&secrets, &settings->security));

    if (settings->worker_id != NULL && text_of(settings->worker_id).size > MAX_HOST_SIZE) {
        return failure(STATUS_INVALID_ARGUMENT, "--worker-id is over %d bytes", MAX_HOST_SIZE);
    }
    if (is_exposed(settings, &settings->controller) && secrets.certificate != NULL &&
        secrets.controller_authority == NULL) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "the worker has TLS, but would talk to its controller without; give "
                       "--controller-ca, or add --insecure if that is meant");
    }
    TRY(check_listener(settings, "--grpc", &settings->grpc));
    return check_listener(settings, "--http", &settings->http);
}

void serve_settings_free(ServeSettings *settings)
{
    startup_free(&settings->startup);
    strings_free(&settings->cors_origins);
    security_destroy(settings->security);
}
