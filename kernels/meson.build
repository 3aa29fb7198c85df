avx2 = ['-mavx2', '-mfma', '-mf16c']
avx512 = ['-mavx512f', '-mavx512bw', '-mavx512dq', '-mavx512vl', '-mfma', '-mf16c']

# A build has its set's own routines if `registers` is its name, and an integer product if it has `dots`.
instruction_sets = {'portable': {'flags': [], 'registers': 'portable', 'dots': 'portable'}}
if host_machine.cpu_family() == 'x86_64'
  instruction_sets += {
    'avx2': {'flags': avx2, 'registers': 'avx2', 'dots': 'avx2'},
    'avxvnni': {'flags': avx2 + ['-mavxvnni'], 'registers': 'avx2', 'dots': 'vnni'},
    'avx512': {'flags': avx512, 'registers': 'avx512'},
    'avx512vnni': {'flags': avx512 + ['-mavx512vnni'], 'registers': 'avx512', 'dots': 'vnni'},
  }
elif host_machine.cpu_family() == 'aarch64'
  instruction_sets += {
    'neon': {'flags': [], 'registers': 'neon', 'dots': 'neon'},
    'neondot': {'flags': ['-march=armv8.2-a+dotprod'], 'registers': 'neon', 'dots': 'neon'},
  }
endif

routine_sources = files(
  'cpu/simd/attend.c',
  'cpu/simd/elementwise.c',
  'cpu/simd/product.c',
  'cpu/simd/recur.c',
  'cpu/simd/round_inputs.c',
  'cpu/simd/sample.c',
  'cpu/simd/shrink.c',
  'cpu/simd/store_kv.c',
  'cpu/simd/table.c',
)

# A loop's speed must not depend on where it lands. On Skylake and its kin, one whose jump crosses a
# 32-byte boundary runs at as little as half speed.
aligned_loops = compiler.get_supported_arguments('-falign-loops=64') + compiler.first_supported_argument(
  '-mbranches-within-32B-boundaries',
  '-Wa,-mbranches-within-32B-boundaries',
)

# Lines alone: tracking variables through the unrolled tiles would take most of the compile time.
line_tables = get_option('debug') ? ['-g1'] : []

simd_libraries = []
foreach name, set : instruction_sets
  flags = set['flags']
  sources = set['registers'] == name ? routine_sources : []
  if 'dots' in set
    sources += files('cpu/simd/integer_product.c')
    flags += '-DDOTS_HEADER="kernels/cpu/simd/dots_@0@.h"'.format(set['dots'])
  endif

  # TSan slows these fifty times. Every set has the same source and the same tasks, so it watches
  # the portable one, and the tests of other things run on the processor's own at full speed.
  if get_option('b_sanitize') == 'thread'
    flags += name == 'portable' ? ['-O2'] : ['-O2', '-fno-sanitize=thread']
  elif get_option('b_sanitize') != 'none'
    # ASan's checks on every copy of an unrolled loop's body would take minutes to compile.
    flags += '-DKEEP_LOOPS'
  endif

  simd_libraries += static_library(
    'simd_' + name,
    sources,
    c_args: flags + aligned_loops + line_tables + [
      '-DINSTRUCTION_SET=' + name,
      '-DREGISTER_HEADER="kernels/cpu/simd/register_@0@.h"'.format(set['registers']),
    ],
    dependencies: common,
    kwargs: internal_library,
  )
endforeach

subdir('cuda')

kernels_library = static_library(
  'kernels',
  [
    'backend.c',
    'cpu/attention.c',
    'cpu/backend.c',
    'cpu/blocks.c',
    'cpu/experts.c',
    'cpu/inputs.c',
    'cpu/instruction_sets.c',
    'cpu/layout.c',
    'cpu/linear.c',
    'cpu/projection.c',
    'cpu/read_out.c',
    'cpu/recurrence.c',
    'cpu/routing.c',
    'cpu/rowwise.c',
  ],
  link_with: simd_libraries + [cuda_host],
  dependencies: common,
  kwargs: internal_library,
)

kernels = declare_dependency(link_with: kernels_library, dependencies: common)
