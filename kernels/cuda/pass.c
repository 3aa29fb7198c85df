/* Launching enqueues one upload, the kernels or their graph, and downloads. Collecting waits. */
#include "kernels/cuda/state.h"

static Status issue_operations(Cuda *cuda)
{
    cuda->issued = success();
    cuda->narrowed = (Narrowed){0};
    cuda->computation.issue(cuda->computation.context);
    return cuda->issued;
}

static Status record(Cuda *cuda, cudaGraph_t *graph)
{
    /* Since the launch, the thread's host program may have made another GPU the current one. */
    TRY(cuda_enter(cuda));

    /* The capture is thread-local, so that other threads may go on copying adapters. */
    TRY(cuda_status(cudaStreamBeginCapture(cuda->pass_stream, cudaStreamCaptureModeThreadLocal),
                    "starting a capture"));

    Status issued = issue_operations(cuda);
    Status ended = cuda_status(cudaStreamEndCapture(cuda->pass_stream, graph), "ending a capture");
    return failed(issued) ? issued : ended;
}

static void destroy_graph(const Cuda *cuda, Graph *graph)
{
    if (graph->executable != NULL) {
        cuda_warn(cuda, cuda_status(cudaGraphExecDestroy(graph->executable), "destroying a graph"));
    }
}

/* A graph only saves time, so passes go on without one that cannot be made. */
static void capture(Cuda *cuda, Graph *graph)
{
    cudaGraph_t recorded = NULL;
    cudaGraphExec_t executable = NULL;

    pthread_mutex_lock(&cuda->capture_mutex);
    Status status = record(cuda, &recorded);
    pthread_mutex_unlock(&cuda->capture_mutex);

    if (!failed(status)) {
        status = cuda_status(cudaGraphInstantiateWithFlags(&executable, recorded, 0),
                             "instantiating a graph");
    }
    destroy_graph(cuda, graph);
    graph->executable = failed(status) ? NULL : executable;

    /* Without the upload, the graph's first launch would take that time. */
    if (!failed(status)) {
        status = cuda_status(cudaGraphUpload(executable, cuda->pass_stream), "uploading a graph");
    }
    if (recorded != NULL) {
        Status destroyed = cuda_status(cudaGraphDestroy(recorded), "freeing a capture");
        status = failed(status) ? status : destroyed;
    }
    cuda_warn(cuda, cuda_leave(cuda, status_within("making a graph", status)));
}

void cuda_forget_graphs(Cuda *cuda)
{
    for (size_t index = 0; index < cuda->graphs.count; index++) {
        destroy_graph(cuda, &cuda->graphs.entries[index]);
    }
    cuda->graphs = (Graphs){0};
}

static void capture_if_new(Cuda *cuda)
{
    PassKind kind = cuda->plan.kind;

    if (kind.bucket > 0 && cuda->tuning.replays_graphs &&
        graphs_find(&cuda->graphs, kind) == NULL) {
        capture(cuda, graphs_claim(&cuda->graphs, kind));
    }
}

static void begin_pass(Cuda *cuda, const Computation *computation)
{
    cuda->computation = *computation;
    cuda->plan = device_plan_write(computation->plan, &cuda->limits, computation->is_whole_model,
                                   cuda->host_plan, cuda->device_plan);
}

void cuda_capture_ahead(Cuda *cuda, const Computation *computation)
{
    begin_pass(cuda, computation);
    capture_if_new(cuda);
}

static Status enqueue_download(Cuda *cuda, void *host, const void *device, size_t size)
{
    return cuda_status(
        cudaMemcpyAsync(host, device, size, cudaMemcpyDeviceToHost, cuda->pass_stream),
        "downloading the results");
}

static Status download_results(Cuda *cuda)
{
    const Computation *computation = &cuda->computation;
    size_t outputs = computation->plan->outputs.count;

    if (outputs > 0) {
        TRY(enqueue_download(cuda, cuda->host_sampled, cuda->sampling.sampled,
                             outputs * sizeof(Sampled)));
    }
    if (computation->logit_count > 0) {
        TRY(enqueue_download(cuda, cuda->host_logits, computation->logits,
                             computation->logit_count * sizeof(float)));
    }
    if (computation->value_count > 0) {
        TRY(enqueue_download(cuda, cuda->host_values, computation->values,
                             computation->value_count * sizeof(float)));
    }
    if (computation->routed_expert_count > 0) {
        TRY(enqueue_download(cuda, cuda->host_experts, computation->routed_experts,
                             computation->routed_expert_count * sizeof(uint16_t)));
    }
    return success();
}

static Status enqueue(Cuda *cuda)
{
    cudaStream_t stream = cuda->pass_stream;

    TRY(cuda_enter(cuda));
    TRY(cuda_status(cudaMemcpyAsync(cuda->device_plan, cuda->host_plan, cuda->plan.size,
                                    cudaMemcpyHostToDevice, stream),
                    "uploading the plan"));

    const Graph *graph = graphs_find(&cuda->graphs, cuda->plan.kind);
    TRY(graph != NULL && graph->executable != NULL
            ? cuda_status(cudaGraphLaunch(graph->executable, stream), "launching a graph")
            : issue_operations(cuda));

    return download_results(cuda);
}

void cuda_launch(Backend *backend, const Computation *computation)
{
    Cuda *cuda = cuda_of(backend);

    begin_pass(cuda, computation);
    cuda->launched = cuda_leave(cuda, enqueue(cuda));
}

Status cuda_collect(Backend *backend, Sampled *sampled)
{
    Cuda *cuda = cuda_of(backend);

    /*
     * This waits even after a failure, because enqueued work reads memory that the caller may free.
     */
    Status waited = cuda_status(cudaStreamSynchronize(cuda->pass_stream), "running a pass");
    TRY(cuda_leave(cuda, failed(waited) ? waited : cuda->launched));

    for (size_t index = 0; index < cuda->computation.plan->outputs.count; index++) {
        sampled[index] = cuda->host_sampled[index];
    }

    capture_if_new(cuda);
    return success();
}
