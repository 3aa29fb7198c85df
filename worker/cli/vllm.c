#include "worker/cli/vllm.h"

#include <stdlib.h>

#include "common/log.h"
#include "common/sizes.h"

#define USE_TOKEN "use --token-file FILE, or put the key in POLYLORA_TOKEN"
#define USE_ADAPTER_DIR "use --adapter-dir DIR (POLYLORA_ADAPTER_DIR)"

const ForeignFlags vllm_flags[] = {
    {"host port uds", "use --http HOST:PORT (POLYLORA_HTTP), such as --http 127.0.0.1:8000"},
    {"grpc-port", "use --grpc HOST:PORT (POLYLORA_GRPC)"},
    {"api-key token", USE_TOKEN},
    {"ssl-certfile", "use --tls-cert FILE (POLYLORA_TLS_CERT)"},
    {"ssl-keyfile", "use --tls-key FILE (POLYLORA_TLS_KEY)"},
    {"ssl-ca-certs ssl-cert-reqs", "use --tls-client-ca FILE (POLYLORA_TLS_CLIENT_CA)"},
    {"allowed-origins", "use --cors-origin ORIGIN (POLYLORA_CORS_ORIGIN), once for each origin"},
    {"allowed-methods allowed-headers allow-credentials",
     "leave it out: a --cors-origin may send any header, and the worker reads no cookie"},
    {"shutdown-timeout", "use --drain-timeout SECONDS (POLYLORA_DRAIN_TIMEOUT)"},
    {"config", "there is no file of settings, but each flag has a variable; see --help"},

    {"lora-modules", "use --adapter NAME=PATH (POLYLORA_ADAPTER), once for each adapter"},
    {"max-loras", "use --adapter-memory MIB (POLYLORA_ADAPTER_MEMORY)"},
    {"max-cpu-loras", "use --adapter-host-memory MIB (POLYLORA_ADAPTER_HOST_MEMORY) on a GPU, and "
                      "--adapter-memory MIB on the CPU"},
    {"max-lora-rank lora-dtype lora-extra-vocab-size lora-target-modules",
     "leave it out: each adapter has its own rank, type and targets"},

    {"gpu-memory-utilization device-memory-utilization kv-cache-memory-bytes "
     "num-gpu-blocks-override",
     "use --kv-tokens N (POLYLORA_KV_TOKENS) and --adapter-memory MIB"},
    {"kv-cache-dtype", "use --kv-dtype auto|f32|f16|bf16|fp8 (POLYLORA_KV_DTYPE)"},
    {"block-size", "leave it out: a page has 16 tokens"},
    {"no-enable-prefix-caching disable-prefix-caching",
     "use --prefix-cache off (POLYLORA_PREFIX_CACHE)"},
    {"max-num-seqs", "use --max-step-rows N (POLYLORA_MAX_STEP_ROWS)"},
    {"max-num-batched-tokens",
     "use --max-step-tokens N (POLYLORA_MAX_STEP_TOKENS) and --prefill-tokens N"},
    {"long-prefill-token-threshold", "use --prefill-tokens N (POLYLORA_PREFILL_TOKENS)"},
    {"max-num-queued-reqs", "use --max-prompts N (POLYLORA_MAX_PROMPTS)"},

    {"quantization q", "leave it out for a model that is saved quantised; for another, use "
                       "--quantize int8 (POLYLORA_QUANTIZE)"},
    {"dtype", "leave it out: weights stay in the type that they are saved in"},
    {"device-ids", "use --device cuda:N (POLYLORA_DEVICE)"},
    {"tensor-parallel-size tp pipeline-parallel-size pp data-parallel-size dp",
     "a worker has one device; run one for each, with --device cuda:N"},
    {"download-dir", "set HF_HUB_CACHE"},
    {"hf-token", "set HF_TOKEN"},
    {"tokenizer tokenizer-mode tokenizer-revision",
     "leave it out: the tokenizer is the tokenizer.json in the model's folder"},

    {"generation-config override-generation-config seed temperature top-k top-p",
     "each request has its own sampling, and generation_config.json sets no defaults"},
    {"default-chat-template-kwargs", "send chat_template_kwargs with each request"},

    {"enable-lora enable-prefix-caching enable-chunked-prefill enable-prompt-tokens-details "
     "enable-tokenizer-info-endpoint scheduling-policy",
     "leave it out: adapters, the prefix cache, chunked prefill, priorities, the count of cached "
     "tokens and /tokenizer_info need no flag"},
    {"enable-auto-tool-choice structured-outputs-config guided-decoding-backend",
     "leave it out: tools and structured outputs need no flag"},
    {"speculative-config", "leave it out: drafts come from the prompt and the grammar, unless "
                           "--speculate is off (POLYLORA_SPECULATE)"},
    {"trust-remote-code", "leave it out: no code from a model's folder is ever run"},
    {"enable-log-requests", "use --log-requests (POLYLORA_LOG_REQUESTS)"},
    {"uvicorn-log-level", "use --log-level info|warning|error (POLYLORA_LOG_LEVEL)"},
    {"disable-log-requests no-enable-log-requests disable-log-stats disable-uvicorn-access-log",
     "leave it out: only requests that fail are logged"},
    {"enable-request-id-headers", "leave it out: every response has X-Request-Id"},
    {"enforce-eager swap-space cpu-offload-gb load-format",
     "leave it out: it tunes a part of vLLM that has no counterpart"},
    {0},
};

void vllm_check_variables(void)
{
    static const ForeignFlags variables[] = {
        {"VLLM_API_KEY", USE_TOKEN},
        {"VLLM_ALLOW_RUNTIME_LORA_UPDATING", USE_ADAPTER_DIR},
        {"VLLM_LORA_RESOLVER_CACHE_DIR", USE_ADAPTER_DIR},
        {"VLLM_HTTP_TIMEOUT_KEEP_ALIVE",
         "use --http-idle-timeout SECONDS (POLYLORA_HTTP_IDLE_TIMEOUT)"},
    };

    for (size_t index = 0; index < COUNT_OF(variables); index++) {
        if (getenv(variables[index].names) != NULL) {
            log_warning("%s is ignored; %s", variables[index].names, variables[index].advice);
        }
    }
}
