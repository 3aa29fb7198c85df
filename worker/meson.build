subdir('text/tokenizer')
subdir('text/jinja')
subdir('text/chat')
subdir('cli')
subdir('constraints')
subdir('download')
subdir('http')
subdir('library')
subdir('model')
subdir('rpc')
subdir('serving')

model_library = static_library(
  'model',
  model_sources,
  dependencies: constraints,
  kwargs: internal_library,
)
model = declare_dependency(link_with: model_library, dependencies: constraints)

polylora_library = shared_library(
  'polylora',
  library_sources,
  dependencies: [model, gpu],
  link_args: '-Wl,--exclude-libs,ALL', # C++'s templates ignore the visibility that is asked for.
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
  serving_sources,
  dependencies: model,
  kwargs: internal_library,
)
serving = declare_dependency(link_with: serving_library, dependencies: model)

http_dependencies = [serving, dependency('gnutls'), dependency('libmicrohttpd', version: '>=0.9.75')]
http_library = static_library(
  'http',
  http_sources,
  dependencies: http_dependencies,
  kwargs: internal_library,
)

grpc = dependency('grpc')
assert(
  compiler.has_function('grpc_insecure_server_credentials_create', dependencies: grpc),
  'gRPC is too old; 1.51 is the oldest that is tested',
)

rpc_dependencies = [serving, wire, grpc, dependency('gpr'), dependency('libssl'), dependency('zlib')]
has_log_hook = compiler.has_function('gpr_set_log_function', dependencies: dependency('gpr'))
rpc_library = static_library(
  'rpc',
  rpc_sources,
  c_args: has_log_hook ? '-DHAVE_GPR_SET_LOG_FUNCTION' : [],
  dependencies: rpc_dependencies,
  kwargs: internal_library,
)

cli_dependencies = http_dependencies + rpc_dependencies + dependency('libcurl', version: '>=7.85')
cli_library = static_library(
  'cli',
  cli_sources,
  download_sources,
  link_with: [http_library, rpc_library],
  dependencies: cli_dependencies,
  kwargs: internal_library,
)
cli = declare_dependency(link_whole: cli_library, dependencies: cli_dependencies)
