model_library = static_library(
  'model',
  ['model/model.c', 'model/prompts.c', 'model/report.c'],
  dependencies: [engine, loader],
  kwargs: internal_library,
)
model = declare_dependency(link_with: model_library, dependencies: [engine, loader])

polylora_library = shared_library(
  'polylora',
  [
    'library/adapters.c',
    'library/forward.c',
    'library/generate.c',
    'library/library.c',
    'library/text.c',
  ],
  dependencies: [model, gpu],
  soversion: 0,
  version: meson.project_version(),
  install: true,
  kwargs: internal_library,
)
install_headers('include/polylora.h')
import('pkgconfig').generate(
  name: 'polylora',
  description: 'One resident model, and a LoRA adapter for each row of a batch',
  libraries: ['-L${libdir}', '-lpolylora'],
)
libpolylora = declare_dependency(
  link_with: polylora_library,
  include_directories: include_directories('include'),
)

serving_library = static_library(
  'serving',
  [
    'serving/catalogue.c',
    'serving/drain.c',
    'serving/exchange.c',
    'serving/names.c',
    'serving/reloader.c',
    'serving/security.c',
  ],
  dependencies: model,
  kwargs: internal_library,
)
serving = declare_dependency(link_with: serving_library, dependencies: model)

http_dependencies = [serving, dependency('gnutls'), dependency('libmicrohttpd', version: '>=0.9.71')]
http_library = static_library(
  'http',
  [
    'http/completion.c',
    'http/completion_objects.c',
    'http/inputs.c',
    'http/json.c',
    'http/logprobs.c',
    'http/metrics.c',
    'http/models.c',
    'http/parameters.c',
    'http/request.c',
    'http/routes.c',
    'http/server.c',
    'http/tokenizer.c',
  ],
  dependencies: http_dependencies,
  kwargs: internal_library,
)

rpc_dependencies = [serving, wire, dependency('grpc'), dependency('gpr')]
rpc_library = static_library(
  'rpc',
  [
    'rpc/adapters.c',
    'rpc/call.c',
    'rpc/chat.c',
    'rpc/controller.c',
    'rpc/generate.c',
    'rpc/health.c',
    'rpc/info.c',
    'rpc/logprobs.c',
    'rpc/messages.c',
    'rpc/reflection.c',
    'rpc/registration.c',
    'rpc/server.c',
    'rpc/service.c',
    'rpc/step.c',
    'rpc/text.c',
    'rpc/wire.c',
  ],
  dependencies: rpc_dependencies,
  kwargs: internal_library,
)

cli_dependencies = http_dependencies + rpc_dependencies
cli_library = static_library(
  'cli',
  [
    'cli/address.c',
    'cli/flags.c',
    'cli/generate.c',
    'cli/inspect.c',
    'cli/main.c',
    'cli/serve.c',
    'cli/serve_settings.c',
    'cli/startup.c',
  ],
  link_with: [http_library, rpc_library],
  dependencies: cli_dependencies,
  kwargs: internal_library,
)
cli = declare_dependency(link_whole: cli_library, dependencies: cli_dependencies)
