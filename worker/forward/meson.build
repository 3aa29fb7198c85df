forward_library = static_library(
  'forward',
  ['forward.c', 'pass.c', 'plan.c', 'sampling.c'],
  dependencies: weights,
  kwargs: internal_library,
)
forward = declare_dependency(link_with: forward_library, dependencies: weights)
