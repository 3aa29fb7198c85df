executable('machine', 'machine.c', c_args: aligned_loops, dependencies: [kernels, gpu])

if not get_option('engine_only')
  executable('polylora-stand-in', 'stand_in.c', dependencies: cli)
endif

if not has_cuda
  subdir_done()
endif

# CUPTI is loaded at run time. Some toolkits keep it in a folder of its own, and some lack it.
cupti_flags = ['-isystem', toolkit / 'extras/CUPTI/include']
has_cupti = compiler.has_type(
  'CUpti_ActivityKernel9',
  prefix: '#include <cupti_activity.h>',
  args: cupti_flags,
  dependencies: cuda_headers,
)
cupti_flags += '-DCUPTI_FOLDERS="@0@/","@1@/"'.format(toolkit_libraries[0], toolkit / 'extras/CUPTI/lib64')

gpu_bench_library = static_library(
  'gpu_bench',
  [
    'gpu/attention.c',
    'gpu/bench.c',
    'gpu/decode.c',
    'gpu/ideas.c',
    'gpu/layer.c',
    'gpu/long_context.c',
    'gpu/prefill.c',
    'gpu/repeats.c',
    'gpu/sampling.c',
    'gpu/sharing.c',
    'gpu/swap_ins.c',
    'gpu/timeline.c',
    'gpu/timing.c',
    has_cupti ? 'gpu/trace.c' : 'gpu/trace_absent.c',
    'gpu/verdicts.c',
    'gpu/weights.c',
    'gpu/workloads.c',
  ],
  c_args: cupti_flags,
  dependencies: [rig, cuda_headers, compiler.find_library('dl')],
  kwargs: internal_library,
)
gpu_bench = declare_dependency(link_with: gpu_bench_library, dependencies: [rig, cuda_headers])

gpu_decode = declare_dependency(sources: files('gpu/main.c'), dependencies: gpu_bench)
read_kernel = custom_target(input: 'gpu/read.cu', kwargs: nvcc_target)
executable('gpu-decode', read_kernel, dependencies: [gpu_decode, gpu])
