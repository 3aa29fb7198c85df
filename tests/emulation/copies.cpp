/* Copies and fills. */
#include "tests/emulation/machine.h"

using namespace emulation;

namespace
{

void count_transfer(bool is_upload, bool uses_pinned, size_t size)
{
    (is_upload ? counts.uploads : counts.downloads)++;
    (is_upload ? counts.pinned_uploads : counts.pinned_downloads) += uses_pinned;
    (is_upload ? counts.uploaded_bytes : counts.downloaded_bytes) += size;
}

} // namespace

cudaError_t cudaMemcpy2DAsync(void *target, size_t target_pitch, const void *source,
                              size_t source_pitch, size_t width, size_t height, cudaMemcpyKind kind,
                              cudaStream_t stream)
{
    Call call;
    if (call.error != cudaSuccess || width == 0 || height == 0) {
        return call.error;
    }

    auto copy = [=] {
        for (size_t row = 0; row < height; row++) {
            memcpy((char *)target + row * target_pitch, (const char *)source + row * source_pitch,
                   width);
        }
    };

    if (kind == cudaMemcpyDeviceToDevice) {
        require(height == 1, "this kind of copy is not emulated");
        require(is_device_memory(source, width) && is_device_memory(target, width),
                "a copy's device side is no device memory");
        enqueue_in_turn(stream, copy);
        return cudaSuccess;
    }

    bool is_upload = kind == cudaMemcpyHostToDevice;
    const void *device = is_upload ? target : source;
    const void *host = is_upload ? source : target;
    size_t device_size = (height - 1) * (is_upload ? target_pitch : source_pitch) + width;
    bool uses_pinned = is_pinned(host, width);

    require(is_upload || kind == cudaMemcpyDeviceToHost, "this kind of copy is not emulated");
    require(width <= target_pitch && width <= source_pitch, "a copy's width is over its pitch");
    require(is_device_memory(device, device_size), "a copy's device side is no device memory");
    require(is_host_memory(host), "a copy's host side is no host memory");
    require(uses_pinned || !is_capturing(stream), "a copy of pageable memory is captured");

    enqueue_in_turn(stream, copy);
    if (!is_capturing(stream)) {
        count_transfer(is_upload, uses_pinned, width * height);
    }
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *target, const void *source, size_t size, cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    return cudaMemcpy2DAsync(target, size, source, size, size, 1, kind, stream);
}

cudaError_t cudaMemsetAsync(void *target, int value, size_t size, cudaStream_t stream)
{
    Call call;
    if (call.error != cudaSuccess || size == 0) {
        return call.error;
    }

    require(is_device_memory(target, size), "a fill is not within device memory");
    enqueue_in_turn(stream, [=] { memset(target, value, size); });
    return cudaSuccess;
}
