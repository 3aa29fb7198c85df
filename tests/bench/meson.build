decode = executable('gpu-decode-emulated', dependencies: [gpu_decode, emulated_gpu])
test('gpu-decode', decode, args: '--tiny', suite: 'emulated', timeout: 900)

reports = executable('test_gpu_reports', 'test_gpu_reports.c', dependencies: [gpu_bench, support])
test('test_gpu_reports', reports)
