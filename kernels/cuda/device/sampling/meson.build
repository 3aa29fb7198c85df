cuda_kernels += ['sampling/sample']
