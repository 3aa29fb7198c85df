# The fibers are written for x86-64, and TSan cannot follow them.
has_emulation = (
  has_cuda
  and host_machine.cpu_family() == 'x86_64'
  and not get_option('b_sanitize').contains('thread')
  and add_languages('cpp', native: false, required: get_option('cuda'))
)
if not has_emulation
  subdir_done()
endif

emulation_sources = files(
  'copies.cpp',
  'cublas.cpp',
  'devices.cpp',
  'events.cpp',
  'fresh.cpp',
  'launches.cpp',
  'memory.cpp',
  'overlap.cpp',
  'shared.cpp',
  'streams.cpp',
  'tma.cpp',
)

# Meson picks a compiler by the file's name, so each kernel is included from a .cpp file.
emulated_kernels = []
foreach path : cuda_kernel_paths + ['bench/gpu/read.cu']
  emulated_kernels += configure_file(
    input: 'kernel.cpp.in',
    output: path.underscorify() + '.cpp',
    configuration: {'KERNEL': path},
  )
endforeach

emulation_flags = ['-O2', '-fno-strict-aliasing', '-Wno-unknown-pragmas', '-Wshadow']
emulation_flags += ['-Wno-missing-field-initializers', '-Wno-psabi', '-fno-semantic-interposition']
if get_option('b_sanitize') == 'none'
  emulation_flags += ['-fsanitize=alignment', '-fsanitize-undefined-trap-on-error']
endif

# So overlap.cpp sees each load and store. The last flag is for clang-tidy.
emulated_kernel_flags = emulation_flags
if get_option('b_sanitize') == 'none' and meson.get_compiler('cpp').get_id() == 'gcc'
  emulated_kernel_flags += [
    '-fsanitize=thread',
    '--param=tsan-instrument-func-entry-exit=0',
    '-Wno-unused-command-line-argument',
  ]
endif

emulation_settings = {
  'override_options': ['cpp_std=c++17'],
  'include_directories': root,
  'implicit_include_directories': false,
}

emulated_kernel_library = static_library(
  'emulated_kernels',
  emulated_kernels,
  cpp_args: emulated_kernel_flags,
  dependencies: cuda_headers,
  kwargs: emulation_settings,
)

# A kernel spends much of its time in these, which touch only their own data and its operands.
emulated_warp_library = static_library(
  'emulated_warps',
  ['pairs.cpp', 'threads.cpp', 'warps.cpp'],
  cpp_args: emulation_flags + ['-fno-sanitize=all'],
  dependencies: cuda_headers,
  kwargs: emulation_settings,
)

# Under cuBLAS's name, the back end's own dlopen finds it. So no shipped line differs.
emulation_library = shared_library(
  'cublas',
  emulation_sources,
  soversion: compiler.get_define(
    'CUBLAS_VER_MAJOR',
    prefix: '#include <cublas_v2.h>',
    dependencies: cuda_headers,
  ),
  cpp_args: emulation_flags,
  link_whole: [emulated_kernel_library, emulated_warp_library],
  link_args: '-Wl,-Bsymbolic-functions', # Direct calls, of which kernels make a great many.
  dependencies: [cuda_headers, dependency('threads')],
  kwargs: emulation_settings,
)

emulated_gpu = declare_dependency(link_with: emulation_library)
