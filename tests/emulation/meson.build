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
  'shared.cpp',
  'streams.cpp',
  'threads.cpp',
  'warps.cpp',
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
emulation_flags += '-Wno-missing-field-initializers'
if get_option('b_sanitize') == 'none'
  emulation_flags += ['-fsanitize=alignment', '-fsanitize-undefined-trap-on-error']
endif

# Under cuBLAS's name, the back end's own dlopen finds it. So no shipped line differs.
emulation_library = shared_library(
  'cublas',
  emulation_sources + emulated_kernels,
  soversion: compiler.get_define(
    'CUBLAS_VER_MAJOR',
    prefix: '#include <cublas_v2.h>',
    dependencies: cuda_headers,
  ),
  cpp_args: emulation_flags,
  override_options: ['cpp_std=c++17'],
  include_directories: root,
  implicit_include_directories: false,
  dependencies: [cuda_headers, dependency('threads')],
)

emulated_gpu = declare_dependency(link_with: emulation_library)
