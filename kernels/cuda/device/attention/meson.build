cuda_kernels += [
  'attention/attend_any',
  'attention/attend_decode',
  'attention/attend_prefill',
  'attention/fold_spans',
  'attention/gate_heads',
  'attention/store_kv',
]
