#include "tests/harness/operation.h"

typedef struct {
    Backend *backend;
    Operation operation;
} Job;

static void issue(void *context)
{
    Backend *backend = ((Job *)context)->backend;
    Operation operation = ((Job *)context)->operation;

    if (operation.embed != NULL) {
        backend->embed(backend, operation.embed);
    } else if (operation.rotations != NULL) {
        backend->rotations(backend, operation.rotations);
    } else if (operation.norm != NULL) {
        backend->norm(backend, operation.norm);
    } else if (operation.linear != NULL) {
        backend->linear(backend, operation.linear);
    } else if (operation.experts != NULL) {
        backend->experts(backend, operation.experts);
    } else if (operation.attention != NULL) {
        backend->attention(backend, operation.attention);
    } else if (operation.gate != NULL) {
        backend->gate(backend, operation.gate);
    } else if (operation.merge != NULL) {
        backend->merge(backend, operation.merge);
    } else if (operation.recurrence != NULL) {
        backend->recurrence(backend, operation.recurrence);
    } else if (operation.gather != NULL) {
        backend->gather(backend, operation.gather);
    } else if (operation.scale_logits != NULL) {
        backend->scale_logits(backend, operation.scale_logits);
    } else if (operation.read_out != NULL) {
        backend->read_out(backend, operation.read_out);
    } else {
        backend->sample(backend, operation.sample);
    }
}

Status run_operation(Backend *backend, const Plan *plan, Operation operation, Sampled *sampled)
{
    Job job = {backend, operation};

    backend->launch(backend, &(Computation){plan, issue, &job});
    return backend->collect(backend, sampled);
}
