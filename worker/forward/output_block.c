#include "worker/forward/blocks.h"

Rows keep_outputs(const Forward *pass, Rows rows)
{
    Backend *backend = pass->model->backend;
    size_t width = pass->model->config.hidden_size;
    Rows kept = {&pass->plan->outputs, pass->work->output_residual, pass->work->output_hidden,
                 rows.producer};

    if (kept.batch->count == rows.batch->count) {
        return rows;
    }
    backend->gather(backend, &(Gather){rows.residual, kept.residual, width});
    backend->gather(backend, &(Gather){rows.hidden, kept.hidden, width});
    return kept;
}

void output_block(const Forward *pass, Rows rows)
{
    Backend *backend = pass->model->backend;
    const ModelConfig *config = &pass->model->config;
    const PassBuffers *work = pass->work;
    ScaleLogits scale = {work->logits, config->vocab_size, config->scales.logits,
                         config->scales.logit_cap};

    block_normalize(pass, rows, SITE_FINAL_NORM);
    block_project(pass, &pass->plan->outputs,
                  (BlockProduct){{SITE_HEAD, 1}, .input = rows.hidden, .output = work->logits});

    if (scale.scale != 1 || scale.cap > 0) {
        backend->scale_logits(backend, &scale);
    }
    backend->sample(backend, &(Sample){work->logits, config->vocab_size});
}
