weights_dependencies = [kernels, model_table, scheduler]

weights_library = static_library(
  'weights',
  [
    'adapter_image.c',
    'adapter_weights.c',
    'arena.c',
    'blend.c',
    'derived.c',
    'image_cache.c',
    'model_weights.c',
    'placement.c',
    'quantize.c',
  ],
  dependencies: weights_dependencies,
  kwargs: internal_library,
)
weights = declare_dependency(link_with: weights_library, dependencies: weights_dependencies)
