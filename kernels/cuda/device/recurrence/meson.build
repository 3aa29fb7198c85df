cuda_kernels += ['recurrence/finish', 'recurrence/recur']
