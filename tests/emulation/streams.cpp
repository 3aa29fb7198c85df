/* Streams, graphs and launches. */
#include <list>
#include <thread>
#include <utility>
#include <vector>

#include "tests/emulation/machine.h"

using namespace emulation;

/* Each piece of work holds a copy of its arguments, as they were when it was enqueued. */
struct CUgraph_st {
    std::vector<Work> work;
    int device = current_device;
};

struct CUgraphExec_st : CUgraph_st {
};

struct CUstream_st : CUgraph_st {
    bool is_capturing = false;
    std::thread::id capturer;
    std::vector<Work> captured;
};

namespace
{

/* The live objects of one kind. */
template <typename Object> struct Registry {
    std::list<Object> objects;

    Object *create()
    {
        counts.live_objects++;
        return &objects.emplace_back();
    }

    Object &get(const Object *handle)
    {
        for (Object &object : objects) {
            if (&object == handle) {
                return object;
            }
        }
        violation("a handle is null or destroyed; the default stream is not to be used either");
    }

    cudaError_t destroy(const Object *handle)
    {
        Call call;

        if (sticky_error == cudaSuccess) {
            get(handle);
            objects.remove_if([=](const Object &object) { return &object == handle; });
            counts.live_objects--;
        }
        return call.error;
    }
};

Registry<CUstream_st> streams;
Registry<CUgraph_st> graphs;
Registry<CUgraphExec_st> executables;

void drain(CUstream_st &stream)
{
    int callers_device = std::exchange(current_device, stream.device);
    DeviceAccess access;

    for (const Work &work : std::exchange(stream.work, {})) {
        work();
    }
    current_device = callers_device;
}

void check_shape(const cudaLaunchConfig_t &config)
{
    dim3 grid = config.gridDim;
    dim3 block = config.blockDim;

    require(grid.x > 0 && grid.y > 0 && grid.z > 0, "a grid is empty");
    require(grid.x <= INT32_MAX && grid.y <= 65535 && grid.z <= 65535, "a grid is too large");
    require(block.x > 0 && block.x <= 1024, "a block is empty or too large");
    require(block.x % WARP_SIZE == 0 && block.y == 1 && block.z == 1 &&
                config.dynamicSmemBytes == 0 && config.numAttrs == 0,
            "this kind of launch is not emulated");
}

/* No count or pair of counts is as large as an address. */
void check_pointers(const void *arguments, size_t size)
{
    require(size <= 4096, "a kernel's arguments are too large");

    for (size_t offset = 0; offset + sizeof(void *) <= size; offset += sizeof(void *)) {
        const void *word = nullptr;

        memcpy(&word, (const char *)arguments + offset, sizeof word);
        require((uintptr_t)word >> 44 == 0 || !is_host_memory(word),
                "a kernel is given a host pointer");
    }
}

} // namespace

namespace emulation
{

bool is_capturing(cudaStream_t stream)
{
    return streams.get(stream).is_capturing;
}

void enqueue(cudaStream_t handle, Work work, size_t &count)
{
    CUstream_st &stream = streams.get(handle);

    require(stream.device == current_device, "a stream is not the current device's");
    (stream.is_capturing ? stream.captured : stream.work).push_back(std::move(work));
    count += !stream.is_capturing;
}

void require_no_capture()
{
    for (const CUstream_st &stream : streams.objects) {
        require(!stream.is_capturing, "memory is allocated or freed during a capture");
    }
}

void synchronize_device()
{
    require_no_capture();
    for (CUstream_st &stream : streams.objects) {
        drain(stream);
    }
    counts.waits++;
}

void reset_streams()
{
    streams.objects.clear();
    graphs.objects.clear();
    executables.objects.clear();
}

cudaError_t launch(const cudaLaunchConfig_t &config, const void *arguments, size_t size,
                   const Work &kernel)
{
    Call call;
    if (call.error != cudaSuccess) {
        return call.error;
    }

    check_shape(config);
    check_pointers(arguments, size);

    auto run = [=] {
        if (poll_fault() == cudaSuccess) {

            run_grid(config.gridDim, config.blockDim, kernel);
        }
    };
    enqueue(config.stream, run, counts.kernels);
    return cudaSuccess;
}

} // namespace emulation

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
    Call call;

    require(flags == cudaStreamNonBlocking, "blocking streams are not emulated");
    if (call.error == cudaSuccess) {
        *stream = streams.create();
    }
    return call.error;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    return streams.destroy(stream);
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle)
{
    Call call;
    CUstream_st &stream = streams.get(handle);

    require(!stream.is_capturing, "a stream is waited for while it captures");
    for (const CUstream_st &other : streams.objects) {
        require(!other.is_capturing || other.capturer != std::this_thread::get_id(),
                "a thread waits during its own capture");
    }

    /* A failed wait has still waited. After a sticky error, nothing more runs. */
    if (sticky_error != cudaSuccess) {
        stream.work.clear();
    }
    drain(stream);
    counts.waits++;
    return call.error != cudaSuccess ? call.error : sticky_error;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode)
{
    Call call;
    CUstream_st &stream = streams.get(handle);

    require(!stream.is_capturing, "a capture begins twice");
    require(mode == cudaStreamCaptureModeThreadLocal, "this mode of capture is not emulated");
    stream.is_capturing = call.error == cudaSuccess;
    stream.capturer = std::this_thread::get_id();
    return call.error;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t *graph)
{
    Call call(cudaErrorStreamCaptureInvalidated);
    CUstream_st &stream = streams.get(handle);
    std::vector<Work> captured = std::exchange(stream.captured, {});

    require(stream.is_capturing && stream.capturer == std::this_thread::get_id(),
            "a capture is ended by a thread that did not begin it");
    stream.is_capturing = false;

    *graph = nullptr;
    if (call.error == cudaSuccess) {
        *graph = graphs.create();
        (*graph)->work = std::move(captured);
        counts.captures++;
    }
    return call.error;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *executable, cudaGraph_t graph,
                                          unsigned long long flags)
{
    Call call(cudaErrorMemoryAllocation);

    require(flags == 0, "graph flags are not emulated");
    if (call.error == cudaSuccess) {
        *executable = executables.create();
        (*executable)->work = graphs.get(graph).work;
    }
    return call.error;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream)
{
    Call call;
    if (call.error != cudaSuccess) {
        return call.error;
    }

    auto replay = [all = executables.get(executable).work] {
        for (const Work &work : all) {
            work();
        }
    };
    require(!is_capturing(stream), "a graph is launched during a capture");
    enqueue(stream, replay, counts.graph_launches);
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    return graphs.destroy(graph);
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable)
{
    return executables.destroy(executable);
}

cudaError_t cudaFuncSetAttribute(const void *, cudaFuncAttribute, int)
{
    violation("dynamic shared memory is not emulated");
}
