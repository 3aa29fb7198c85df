decode = executable('gpu-decode-emulated', dependencies: [gpu_decode, emulated_gpu])
test('gpu-decode', decode, args: '--tiny', suite: 'emulated', timeout: 900)
