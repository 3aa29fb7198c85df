cuda_kernels += ['attention/attend_any', 'attention/attend_tiled', 'attention/store_kv']
