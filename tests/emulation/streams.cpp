/* Streams and graphs. */
#include <deque>
#include <thread>
#include <utility>

#include "tests/emulation/registry.h"

using namespace emulation;

/* Each piece of work holds a copy of its arguments, as they were when it was enqueued. */
struct CUgraph_st {
    std::deque<Work> work;
    int device = current_device;
};

struct CUgraphExec_st : CUgraph_st {
};

struct CUstream_st : CUgraph_st {
    bool is_capturing = false;
    std::thread::id capturer;
    std::deque<Work> captured;
};

namespace
{

Registry<CUstream_st> streams;
Registry<CUgraph_st> graphs;
Registry<CUgraphExec_st> executables;

void drain(CUstream_st &stream)
{
    drain_until(&stream, [] { return false; });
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

void enqueue_in_turn(cudaStream_t stream, const Work &work)
{
    size_t uncounted = 0;
    auto in_turn = [=] {
        end_chain();
        work();
    };

    enqueue(stream, in_turn, uncounted);
}

void drain_until(cudaStream_t handle, const std::function<bool()> &is_enough)
{
    CUstream_st &stream = streams.get(handle);

    if (sticky_error != cudaSuccess) {
        stream.work.clear(); /* Nothing more runs. */
    }
    if (stream.work.empty()) {
        return;
    }

    int callers_device = std::exchange(current_device, stream.device);
    DeviceAccess access;

    while (!stream.work.empty() && !is_enough()) {
        stream.work.front()();
        stream.work.pop_front();
    }
    end_chain();
    current_device = callers_device;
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

    drain(stream); /* A failed wait has still waited. */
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
    std::deque<Work> captured = std::exchange(stream.captured, {});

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

cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t stream)
{
    Call call;

    if (call.error == cudaSuccess) {
        executables.get(executable);
        require(!is_capturing(stream), "a graph is uploaded during a capture");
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
        end_chain();
        for (const Work &work : all) {
            work();
        }
        end_chain();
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
