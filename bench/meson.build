executable('machine', 'machine.c', c_args: aligned_loops, dependencies: [kernels, gpu])

if not get_option('engine_only')
  executable('polylora-stand-in', 'stand_in.c', dependencies: cli)
endif

if has_cuda
  gpu_decode = declare_dependency(
    sources: files('gpu/decode.c', 'gpu/weights.c'),
    dependencies: [rig, cuda_headers],
  )
  read_kernel = custom_target(input: 'gpu/read.cu', kwargs: nvcc_target)
  executable('gpu-decode', read_kernel, dependencies: [gpu_decode, gpu])
endif
