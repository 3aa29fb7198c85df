cuda_kernels += [
  'attention/attend_any',
  'attention/attend_decode',
  'attention/attend_prefill',
  'attention/fold_spans',
  'attention/store_kv',
]
