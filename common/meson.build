common_library = static_library(
  'common',
  [
    'buffer.c',
    'cancellation.c',
    'dtype.c',
    'log.c',
    'log_queue.c',
    'memory_tracker.c',
    'status.c',
    'system.c',
    'utf8.c',
  ],
  kwargs: internal_library,
)

common = declare_dependency(
  link_with: common_library,
  include_directories: root,
  dependencies: [dependency('threads'), compiler.find_library('m')],
)
