cuda_kernels += ['experts/float_experts', 'experts/routing']
