common_library = static_library(
  'common',
  [
    'buffer.c',
    'cancellation.c',
    'dtype.c',
    'log.c',
    'log_queue.c',
    'memory_tracker.c',
    'parallel.c',
    'status.c',
    'system.c',
    'thread_pool.c',
    'utf8.c',
  ],
  kwargs: internal_library,
)

common = declare_dependency(
  link_with: common_library,
  include_directories: root,
  dependencies: [dependency('threads'), compiler.find_library('m')],
)

# The rest needs libraries, which the engine alone does without.
if get_option('engine_only')
  subdir_done()
endif

plumbing_dependencies = [
  common,
  dependency('jansson', version: '>=2.14'),
  dependency('libcrypto'),
  dependency('libpcre2-8'),
  dependency('libutf8proc'),
]
plumbing = declare_dependency(
  link_with: static_library(
    'plumbing',
    [
      'characters.c',
      'hash.c',
      'json/exact_json.c',
      'json/json.c',
      'json/json_hash.c',
      'json/json_memory.c',
      'json/long_numbers.c',
      'regex.c',
    ],
    dependencies: plumbing_dependencies,
    kwargs: internal_library,
  ),
  dependencies: plumbing_dependencies,
)
