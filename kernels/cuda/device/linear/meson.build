cuda_kernels += [
  'linear/agreement',
  'linear/expand',
  'linear/extras',
  'linear/float_lora',
  'linear/shrink',
  'linear/unpack',
]
