forward_library = static_library(
  'forward',
  [
    'attention_block.c',
    'blocks.c',
    'embedding_block.c',
    'experts_block.c',
    'forward.c',
    'layer_embedding_block.c',
    'logits.c',
    'mlp_block.c',
    'output_block.c',
    'pass.c',
    'plan.c',
    'readout.c',
    'recurrent_block.c',
    'sampling.c',
  ],
  dependencies: weights,
  kwargs: internal_library,
)
forward = declare_dependency(link_with: forward_library, dependencies: weights)
