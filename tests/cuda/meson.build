# The CUDA back end on the emulation.
in_both_orders = {'gpu-check': executable('gpu-check-emulated', dependencies: [gpu_check, emulated_gpu])}
foreach name : kernel_suites
  layers = [kernels, emulated_gpu, support]
  in_both_orders += {name: executable(name + '-emulated', '../kernels' / name + '.c', dependencies: layers)}
endforeach

# The second order finds missing barriers, which takes no sanitizer.
orders = get_option('b_sanitize') == 'none' ? ['forward', 'reverse'] : ['forward']

foreach name, program : in_both_orders
  foreach order : orders
    environment = {'TEST_DEVICE': 'cuda', 'EMULATION_ORDER': order}
    test(
      name + '-' + order,
      program,
      args: '--tiny',
      env: environment,
      suite: ['emulated'] + (name in kernel_suites ? ['kernels'] : []),
      timeout: 900,
      priority: name == 'gpu-check' ? 2 : 1,
    )
  endforeach
endforeach

# The longest tests start first, so that no core is left waiting for one of them at the end.
same_bits = executable(
  'test_same_bits-emulated',
  '../engine/test_same_bits.c',
  dependencies: [rig, hash, emulated_gpu, support],
)
test('test_same_bits-cuda', same_bits, env: {'TEST_DEVICE': 'cuda'}, suite: 'emulated', timeout: 900, priority: 2)

# Cards before sm_90 fill the product's ring in another way. The emulation checks its bounds.
foreach order : get_option('b_sanitize') == 'none' ? orders : []
  environment = {'TEST_DEVICE': 'cuda', 'EMULATION_ORDER': order, 'EMULATION_MACHINE': 'sm80'}
  program = in_both_orders['test_linear']
  test('test_linear-sm80-' + order, program, env: environment, suite: ['emulated', 'kernels'], timeout: 900)
endforeach

foreach name : ['calls', 'key_reads', 'lora_tiles', 'warm_up']
  program = executable('test_cuda_' + name, 'test_' + name + '.c', dependencies: [rig, cuda_headers, emulated_gpu, support])
  test('test_cuda_' + name, program, suite: 'emulated', timeout: 900, priority: name == 'calls' ? 2 : 0)
endforeach

output_kinds = executable(
  'test_output_kinds-emulated',
  '../engine/test_output_kinds.c',
  dependencies: [rig, hash, emulated_gpu, support],
)
test('test_output_kinds-cuda', output_kinds, env: {'TEST_DEVICE': 'cuda'}, suite: 'emulated', timeout: 900)

in_flight = executable(
  'test_in_flight-emulated',
  '../engine/test_in_flight.c',
  dependencies: [rig, emulated_gpu, support],
)
test('test_in_flight-cuda', in_flight, env: {'TEST_DEVICE': 'cuda'}, suite: 'emulated', timeout: 900)
