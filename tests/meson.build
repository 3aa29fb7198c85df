fixtures = '-DFIXTURES="@0@"'.format(meson.current_source_dir() / 'fixtures')

gpu_check = declare_dependency(
  sources: files('gpu/check.c', 'gpu/probe.c', 'gpu/route_by_token.c', 'gpu/script.c'),
  dependencies: rig,
)
test('gpu-check', executable('gpu-check', dependencies: [gpu_check, gpu]), suite: 'gpu', timeout: 900)

if not get_option('engine_only')
  subdir('emulation')
  subdir('fuzz')

  executable(
    'render-templates',
    'text/render_templates.c',
    dependencies: chat,
    link_args: '-Wl,--wrap=time',
  )

  executable('match-texts', 'constraints/match_texts.c', dependencies: matching)
  number_notation = declare_dependency(sources: files('constraints/number_notation.c'), dependencies: numbers)
  executable('query-numbers', 'constraints/query_numbers.c', dependencies: number_notation)

  if has_emulation
    executable('polylora-cuda-emulated', dependencies: [cli, emulated_gpu])
  endif
endif

check = dependency('check', required: false)
if not check.found()
  subdir_done()
endif

support_library = static_library(
  'support',
  ['harness/attention.c', 'harness/device.c', 'harness/products.c', 'harness/suite.c'],
  dependencies: [check, common],
  kwargs: internal_library,
)
support = declare_dependency(link_with: [support_library, rig_library], dependencies: check)

hash = declare_dependency(
  sources: files('../common/hash.c'),
  dependencies: dependency('libcrypto', required: false, disabler: true),
)

kernel_suites = [
  'test_attention',
  'test_experts',
  'test_linear',
  'test_read_out',
  'test_recurrence',
  'test_rowwise',
  'test_sample',
]

# Each suite names only the layer that it tests.
suites = {
  'kernels/test_integer_product': [kernels, gpu],
  'engine/test_output_kinds': [engine, hash, gpu],
  'engine/test_same_bits': [engine, hash, gpu],
}
foreach name : kernel_suites
  suites += {'kernels' / name: [kernels, gpu]}
endforeach

if not get_option('engine_only')
  scheduler_resources = declare_dependency(sources: files('scheduler/resources.c'), dependencies: [scheduler, plumbing])
  jobs = declare_dependency(sources: files('scheduler/jobs.c'), dependencies: scheduler_resources)

  failing = declare_dependency(sources: files('harness/failing.c'))
  foreach name : ['calloc', 'malloc', 'open64', 'posix_memalign', 'pread64', 'realloc', 'reallocarray', 'strdup', 'tsearch']
    failing = declare_dependency(dependencies: failing, link_args: '-Wl,--wrap=' + name)
  endforeach

  suites += {
    'common/test_common': [common],
    'common/test_parallel': [common],
    'constraints/test_cache': [cache],
    'constraints/test_number_rule': [number_notation],
    'constraints/test_pattern_properties': [regular],
    'constraints/test_patterns': [regular],
    'constraints/test_slots': [grammars],
    'constraints/test_string_formats': [regular],
    'constraints/test_xgrammar': [grammars],
    'engine/test_arena': [engine, gpu],
    'engine/test_engine_thread': [engine, gpu],
    'engine/test_grammar_workers': [engine, gpu],
    'engine/test_history': [engine],
    'engine/test_in_flight': [engine, gpu],
    'engine/test_logits': [engine],
    'engine/test_mask_shares': [engine, declare_dependency(link_args: '-Wl,--wrap=system_thread_seconds')],
    'engine/test_quantize': [engine],
    'engine/test_windows': [engine, hash, gpu],
    'engine/test_swap_in': [engine, gpu, failing, loader],
    'library/test_library': [libpolylora, chat],
    'library/test_library_constraints': [libpolylora, constraints],
    'library/test_library_experts': [libpolylora, chat],
    'library/test_library_heads': [libpolylora, chat],
    'library/test_library_tokens': [libpolylora, chat],
    'loader/test_changes': [loader],
    'loader/test_reader': [loader, declare_dependency(link_args: '-Wl,--wrap=pread64')],
    'scheduler/test_batcher': [jobs],
    'scheduler/test_registry': [scheduler_resources],
    'scheduler/test_sequences': [scheduler_resources],
    'scheduler/test_shares': [jobs],
    'scheduler/test_states': [scheduler_resources],
    'serving/test_cancellation': [serving, gpu],
    'serving/test_failures': [serving, gpu, failing],
    'serving/test_secrets': [serving],
    'serving/test_sizing': [serving],
    'serving/test_usage': [serving],
    'text/test_call_formats': [text_output],
    'text/test_channels': [reply_rig],
    'text/test_reply': [reply_rig],
    'text/test_text_stream': [text_output],
    'text/test_token_limit': [chat],
  }
endif

# TSan runs these suites, and the kernels' suites on the portable instruction set.
thread_suites = [
  'test_arena',
  'test_cache',
  'test_cancellation',
  'test_common',
  'test_engine_thread',
  'test_grammar_workers',
  'test_in_flight',
  'test_library',
  'test_library_constraints',
  'test_parallel',
  'test_patterns',
  'test_reader',
  'test_secrets',
  'test_slots',
  'test_swap_in',
  'test_usage',
]

# Each instruction set of this architecture, with the integer dot products that go with it.
instruction_sets = {'portable': ['portable']} + {
  'x86_64': {'avx512': ['avx512'], 'avx2': ['avx2', 'avxvnni']},
  'aarch64': {'neon': ['neon', 'neondot']},
}.get(host_machine.cpu_family(), {})

arguments = [fixtures]
if meson.is_cross_build()
  arguments += '-DCROSS_BUILD'
endif

foreach path, layers : suites
  name = path.split('/')[1]
  program = executable(
    name,
    path + '.c',
    c_args: arguments,
    dependencies: layers + [support],
  )

  labels = name in thread_suites ? ['threads'] : []

  # Each variant is a test of its own, so that one which this machine cannot run shows as a skip.
  if name in kernel_suites + ['test_integer_product', 'test_same_bits']
    foreach set, dot_products : instruction_sets
      labels = [set] + (name == 'test_same_bits' ? [] : ['kernels'])
      labels += set == 'portable' ? ['threads'] : []

      foreach variant : name == 'test_integer_product' ? dot_products : [set]
        environment = {'TEST_DEVICE': 'cpu:' + variant}
        test(name + '-' + variant, program, env: environment, suite: labels, timeout: 900)
      endforeach
    endforeach
  elif name == 'test_in_flight'
    test(name, program, env: {'TEST_DEVICE': 'cpu:portable'}, suite: labels, timeout: 900)
  elif name == 'test_reader'
    foreach method : ['io_uring', 'pread']
      test(name + '-' + method, program, env: {'TEST_READER': method}, suite: labels, timeout: 900)
    endforeach
  else
    test(name, program, env: {'CUDA_VISIBLE_DEVICES': ''}, suite: labels, timeout: 900)
  endif
endforeach

if get_option('engine_only') or not has_emulation
  subdir_done()
endif

subdir('cuda')
subdir('emulation/tests')
subdir('bench')

images = executable('test_images', 'engine/test_images.c', dependencies: [rig, emulated_gpu, support])
test('test_images', images, suite: 'emulated', timeout: 900)
