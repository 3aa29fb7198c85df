scheduler_library = static_library(
  'scheduler',
  [
    'adapter_registry.c',
    'admission.c',
    'batcher.c',
    'checkpoints.c',
    'extension.c',
    'invariants.c',
    'owners.c',
    'page_keys.c',
    'pages.c',
    'preemption.c',
    'prefill.c',
    'prefix_cache.c',
    'queue.c',
    'residency.c',
    'round_robin.c',
    'sequence.c',
    'states.c',
    'window.c',
  ],
  dependencies: common,
  kwargs: internal_library,
)

scheduler = declare_dependency(link_with: scheduler_library, dependencies: common)
