cuda_kernels += ['product/product']
