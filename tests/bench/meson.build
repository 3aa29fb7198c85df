decode = executable('gpu-decode-emulated', dependencies: [gpu_decode, emulated_gpu])
foreach model : ['tiny', 'tiny-int4', 'tiny-experts']
  test('gpu-decode-' + model, decode, args: model, suite: 'emulated', timeout: 900)
endforeach

reports = executable('test_gpu_reports', 'test_gpu_reports.c', dependencies: [gpu_bench, support])
test('test_gpu_reports', reports)
