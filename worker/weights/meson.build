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
  dependencies: [kernels, scheduler],
  kwargs: internal_library,
)
weights = declare_dependency(link_with: weights_library, dependencies: [kernels, scheduler])
