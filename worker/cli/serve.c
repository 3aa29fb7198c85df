/* polylora serve: a worker's life, from listening to its last answer. */
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "common/log.h"
#include "common/log_queue.h"
#include "common/system.h"
#include "common/utf8.h"
#include "worker/cli/commands.h"
#include "worker/cli/exit_timer.h"
#include "worker/cli/serve_settings.h"
#include "worker/http/routes.h"
#include "worker/http/server/server.h"
#include "worker/rpc/calls/library_log.h"
#include "worker/rpc/controller/controller.h"
#include "worker/rpc/methods/service.h"
#include "worker/serving/catalogue/reloader.h"
#include "worker/serving/drain.h"

/* Tells the main thread of a directive, or of a device that has failed. */
#define NEWS_SIGNAL SIGUSR1

#define DRAIN_POLL_NANOSECONDS 20000000
#define LAST_WORDS_SECONDS 1.0 /* The time allowed for sending a timed-out drain's errors. */

typedef struct {
    ServeSettings settings;
    Model model;
    Serving serving;
    Budgets budgets;

    Server *server;
    Server *health_server;
    HttpServer *http_server;
    Reloader *reloader;
    Controller *controller;
    double closing_time; /* Answers that are on their way may be sent until this time. */

    /* The strings that `serving` and `controller` point to. */
    char worker_id[MAX_HOST_SIZE + 16];
    AddressText address;
    AddressText controller_address;
    Path model_name;
} Worker;

static void describe_worker(Worker *worker)
{
    const ServeSettings *settings = &worker->settings;
    Address reachable = address_for_others(
        address_is_given(&settings->advertised) ? &settings->advertised : &settings->grpc);
    Address named = address_with_host_name(&settings->grpc);

    worker->address = address_text(&reachable);
    worker->controller_address = address_text(&settings->controller);
    snprintf(worker->worker_id, sizeof worker->worker_id, "%s",
             settings->worker_id != NULL ? settings->worker_id : address_text(&named).text);
    snprintf(worker->model_name.text, PATH_MAX, "%s",
             settings->model_name != NULL ? settings->model_name : settings->startup.options.name);
    utf8_scrub(worker->worker_id);
    utf8_scrub(worker->model_name.text);

    Serving *serving = &worker->serving;
    serving->model = &worker->model;
    serving->returns_routed_experts = settings->returns_routed_experts;
    serving->epoch = system_random() | 1;
    serving->start_time = time(NULL);
    serving->worker_id = worker->worker_id;
    serving->address = worker->address.text;
    serving->model_name = worker->model_name.text;
}

static void wake_main_thread(void)
{
    kill(getpid(), NEWS_SIGNAL);
}

static Status create_budgets(Worker *worker)
{
    const SizingOptions *options = &worker->settings.sizing;
    MemoryRoom memory = system_memory_room();

    TRY(sizing_limit_connections(options, memory, system_allow_descriptors(), &worker->budgets));
    sizing_share_memory(options, memory, &worker->budgets);
    return success();
}

/* Divides the memory that the model and its KV pool leave between requests and adapters. */
static Status share_memory(Worker *worker)
{
    Engine *engine = worker->model.engine;
    const SizingOptions *options = &worker->settings.sizing;
    MemoryRoom memory = system_memory_room();

    if (backend_stages_adapters(worker->model.backend)) {
        engine_set_adapter_host_budget(engine,
                                       sizing_share_with_images(options, memory, &worker->budgets));
        return engine_set_adapter_budget(engine, options->adapter_bytes);
    }

    /* The pool is mapped, but takes its pages only as it fills. */
    memory.resident -= smaller(memory.resident, engine_info(engine)->kv.memory.size);
    return engine_set_adapter_budget(engine,
                                     sizing_share_memory(options, memory, &worker->budgets));
}

static void log_sizes(const Worker *worker)
{
    const Engine *engine = worker->model.engine;
    const EngineInfo *info = engine_info(engine);
    const KvPool *kv = &info->kv;
    const Budgets *budgets = &worker->budgets;

    log_info("device %s, KV pool of %zu tokens in %s (%zu MiB), %zu MiB for adapters",
             worker->model.backend->name, info->total_pages * PAGE_TOKENS, kv_type_name(kv),
             divide_up(kv->memory.size, MEBIBYTE),
             divide_up(engine_load(engine).adapter_budget, MEBIBYTE));
    if (info->longest_sequence > info->total_pages * PAGE_TOKENS) {
        log_info("sliding layers keep only their windows, so the pool holds up to %zu tokens of "
                 "long contexts",
                 info->longest_sequence);
    }
    if (info->cache_shape.state_pages > 0) {
        size_t pages = pages_of_a_state(&info->cache_shape);

        log_info("each sequence's recurrent state takes %zu tokens of the pool (%zu MiB), and each "
                 "cached checkpoint %zu",
                 pages * PAGE_TOKENS, divide_up(pages * kv->page_size, MEBIBYTE),
                 info->cache_shape.state_pages * PAGE_TOKENS);
    }
    if (backend_stages_adapters(worker->model.backend)) {
        log_info("up to %zu MiB of pinned host memory for adapters' images",
                 divide_up(engine_load(engine).host_image_budget, MEBIBYTE));
    }
    log_info("budgets of %zu MiB for requests, %zu HTTP connections, %zu gRPC connections and %zu "
             "gRPC calls",
             divide_up(budgets->request_bytes.limit, MEBIBYTE), budgets->http_connections.limit,
             budgets->grpc_connections.limit, budgets->grpc_calls.limit);
}

/* A port of 0 in the settings becomes the one that was taken. */
static Status start_listening(Worker *worker)
{
    ServeSettings *settings = &worker->settings;
    const Security *security = worker->serving.security = settings->security;

    TRY(security_watch(settings->security));
    TRY(create_budgets(worker));
    worker->serving.budgets = &worker->budgets;
    worker->serving.has_public_adapter_metrics = settings->has_public_adapter_metrics;
    TRY(usage_create(&settings->usage_table, &worker->serving.usage_table));
    TRY(server_start(&(ServerOptions){settings->grpc.host, settings->grpc.port, &whole_service,
                                      &worker->serving, settings->grpc_connection_age},
                     &worker->server));
    settings->grpc.port = server_port(worker->server);
    log_info("listening on %s", address_text(&settings->grpc).text);

    if (address_is_given(&settings->health)) {
        TRY(server_start(&(ServerOptions){settings->health.host, settings->health.port,
                                          &health_service, &worker->serving},
                         &worker->health_server));
        settings->health.port = server_port(worker->health_server);
        log_info("answering probes on %s", address_text(&settings->health).text);
    }
    if (address_is_given(&settings->http)) {
        HttpOptions options = {&worker->serving,
                               routes_handle,
                               routes_is_probe,
                               (unsigned)ceilf(settings->http_idle_timeout),
                               {settings->cors_origins.items, settings->cors_origins.count}};

        TRY(http_server_start(settings->http.host, settings->http.port, &options,
                              &worker->http_server));
        settings->http.port = http_server_port(worker->http_server);
        log_info("serving http%s://%s", security_has_tls(security) ? "s" : "",
                 address_text(&settings->http).text);
    }
    return success();
}

static void announce_health(Worker *worker)
{
    server_wake_calls(worker->server);
    server_wake_calls(worker->health_server);
    controller_send_news(worker->controller);
}

static Status start_serving(Worker *worker)
{
    const ServeSettings *settings = &worker->settings;
    Serving *serving = &worker->serving;

    TRY(startup_open_model(&settings->startup, &worker->model));
    if (settings->returns_routed_experts) {
        TRY(status_within("--enable-return-routed-experts",
                          check_has_experts(&engine_info(worker->model.engine)->model.config)));
    }
    TRY(share_memory(worker));
    TRY(startup_load_adapters(&settings->startup, &worker->model, &serving->catalogue));
    log_sizes(worker);

    worker->model.backend->on_fault = wake_main_thread;
    TRY(loop_start(worker->model.engine,
                   &(LoopOptions){settings->sequence_ttl, settings->stall_timeout},
                   &serving->loop));
    TRY(reloader_start(&worker->model, &settings->startup.adapter_roots, serving->loop,
                       &worker->reloader));
    catalogue_use_loop(serving->catalogue, serving->loop);

    describe_worker(worker);
    atomic_store(&serving->is_ready, true);
    announce_health(worker);
    log_info("ready");

    return address_is_given(&settings->controller)
               ? controller_start(serving, worker->controller_address.text, wake_main_thread,
                                  &worker->controller)
               : success();
}

/* Returns when the worker is to stop. */
static void supervise(Worker *worker, const sigset_t *signals)
{
    static const struct timespec poll_time = {.tv_nsec = DRAIN_POLL_NANOSECONDS};
    Drain drain = {worker->serving.loop, worker->settings.drain_timeout};
    bool is_terminating = false;

    while (!is_terminating || !drain.is_complete) {
        int number =
            sigtimedwait(signals, NULL, drain.is_on && !drain.is_complete ? &poll_time : NULL);
        if (number == SIGINT) {
            return;
        }

        if (number == SIGTERM) {
            is_terminating = true;
            exit_timer_note_signal();
        }
        if (drain_switch(&drain, is_terminating || controller_wants_drain(worker->controller)) ||
            number == NEWS_SIGNAL) {
            atomic_store(&worker->serving.drain_deadline, drain.is_on ? drain.deadline : 0);
            announce_health(worker);
        }
        if (drain.is_on && !drain.is_complete) {
            drain_check(&drain);
        }
    }
    worker->closing_time = fmax(drain.deadline, system_seconds() + LAST_WORDS_SECONDS);
}

static Status run_worker(Worker *worker)
{
    sigset_t signals;

    /* Block these before any thread starts, so that only sigtimedwait receives them. */
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, NEWS_SIGNAL);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    TRY(exit_timer_start(worker->settings.drain_timeout));

    /* Listen first: a busy port fails at once, and health can answer during the load. */
    TRY(start_listening(worker));
    TRY(start_serving(worker));

    supervise(worker, &signals);
    log_info("stopping");
    return success();
}

static void stop_worker(Worker *worker)
{
    controller_stop(worker->controller);
    http_server_stop(worker->http_server, worker->closing_time);
    server_stop(worker->server, worker->closing_time);
    server_stop(worker->health_server, 0);

    reloader_stop(worker->reloader);
    loop_stop(worker->serving.loop);
    catalogue_destroy(worker->serving.catalogue);
    usage_destroy(worker->serving.usage_table);
    model_close(&worker->model);
    serve_settings_free(&worker->settings);
}

Status command_serve(int count, char **arguments)
{
    Worker worker = {0};

    log_enable(LOG_EVERYTHING);
    TRY(log_queue_start());
    library_log_capture();

    Status status = serve_settings_read(count, arguments, &worker.settings);
    if (!failed(status)) {
        status = run_worker(&worker);
    }
    stop_worker(&worker);
    return status;
}
