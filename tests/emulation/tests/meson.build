# That the emulation catches the faults which it is there to catch.
foreach name : ['test_instructions', 'test_overlap', 'test_tma']
  program = executable(
    'emulation-' + name,
    name + '.cpp',
    cpp_args: emulated_kernel_flags,
    dependencies: [cuda_headers, emulated_gpu, support],
    kwargs: emulation_settings,
  )
  test('emulation-' + name, program, suite: 'emulated')
endforeach
