# The engine takes plain data, so it links without the loader and its libraries.
engine_library = static_library(
  'engine',
  [
    'adapters.c',
    'answer.c',
    'arrival.c',
    'blending.c',
    'courier.c',
    'drafter.c',
    'engine.c',
    'generation.c',
    'history.c',
    'invariants.c',
    'loop.c',
    'mailbox.c',
    'mask.c',
    'masker.c',
    'penalties.c',
    'prompt.c',
    'returns.c',
    'speculation.c',
    'statistics.c',
    'step.c',
  ],
  dependencies: [forward, text],
  kwargs: internal_library,
)
engine = declare_dependency(link_with: engine_library, dependencies: [forward, text])
