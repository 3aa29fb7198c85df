forward_library = static_library(
  'forward',
  ['forward.c', 'plan.c'],
  dependencies: weights,
  kwargs: internal_library,
)
forward = declare_dependency(link_with: forward_library, dependencies: weights)
