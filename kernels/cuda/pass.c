/* A pass is one upload, its kernels or their graph, one download, and one wait. */
#include "kernels/cuda/state.h"

static Status issue_operations(Cuda *cuda, const Pass *pass)
{
    cuda->issued = success();
    cuda->narrowed_from = NULL;
    pass->issue(pass->context);
    return cuda->issued;
}

static Status record(Cuda *cuda, const Pass *pass, cudaGraph_t *graph)
{
    /* Thread-local, so that other threads may go on copying adapters. */
    TRY(cuda_status(cudaStreamBeginCapture(cuda->pass_stream, cudaStreamCaptureModeThreadLocal),
                    "starting a capture"));

    Status issued = issue_operations(cuda, pass);
    Status ended = cuda_status(cudaStreamEndCapture(cuda->pass_stream, graph), "ending a capture");
    return failed(issued) ? issued : ended;
}

/* A graph only saves time, so passes go on without one that cannot be made. */
static void capture(Cuda *cuda, const Pass *pass, Graph *graph)
{
    cudaGraph_t recorded = NULL;
    cudaGraphExec_t executable = NULL;

    pthread_mutex_lock(&cuda->capture_mutex);
    Status status = record(cuda, pass, &recorded);
    pthread_mutex_unlock(&cuda->capture_mutex);

    if (!failed(status)) {
        status = cuda_status(cudaGraphInstantiateWithFlags(&executable, recorded, 0),
                             "instantiating a graph");
    }
    *graph = (Graph){failed(status) ? NULL : executable, .was_attempted = true};

    if (recorded != NULL) {
        Status destroyed = cuda_status(cudaGraphDestroy(recorded), "freeing a capture");
        status = failed(status) ? status : destroyed;
    }
    cuda_warn(cuda, cuda_leave(cuda, status_within("making a graph", status)));
}

static Status enqueue(Cuda *cuda, const Pass *pass, const Graph *graph)
{
    cudaStream_t stream = cuda->pass_stream;
    size_t chosen_size = pass->plan->outputs.count * sizeof(Sampled);

    TRY(cuda_status(cudaMemcpyAsync(cuda->device_plan, cuda->host_plan, cuda->plan.size,
                                    cudaMemcpyHostToDevice, stream),
                    "uploading the plan"));

    if (graph->executable != NULL) {
        TRY(cuda_status(cudaGraphLaunch(graph->executable, stream), "launching a graph"));
    } else {
        TRY(issue_operations(cuda, pass));
    }

    if (chosen_size == 0) {
        return success();
    }
    return cuda_status(cudaMemcpyAsync(cuda->host_sampled, cuda->sampled, chosen_size,
                                       cudaMemcpyDeviceToHost, stream),
                       "downloading the tokens");
}

Status cuda_run(Backend *backend, const Pass *pass, Sampled *sampled)
{
    Cuda *cuda = cuda_of(backend);
    TRY(cuda_enter(cuda));

    cuda->source = pass->plan;
    cuda->plan = device_plan_write(pass->plan, &cuda->limits, pass->is_routine, cuda->host_plan,
                                   cuda->device_plan);

    Graph *graph = &cuda->graphs[cuda->plan.bucket][cuda->plan.adaptation];
    Status status = enqueue(cuda, pass, graph);

    /* Also after a failure: what was enqueued reads memory that the caller may then free. */
    Status waited = cuda_status(cudaStreamSynchronize(cuda->pass_stream), "running a pass");
    TRY(cuda_leave(cuda, failed(waited) ? waited : status));

    for (size_t index = 0; index < pass->plan->outputs.count; index++) {
        sampled[index] = cuda->host_sampled[index];
    }

    /* After a plain run, so that every kernel is loaded and cuBLAS has set itself up. */
    if (cuda->plan.bucket > 0 && !graph->was_attempted) {
        capture(cuda, pass, graph);
    }
    return success();
}
