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

/* `hidden` has a normalised row for each of the plan's outputs. */
static void sample_tokens(const Forward *pass, const float *hidden)
{
    Backend *backend = pass->model->backend;
    const ModelConfig *config = &pass->model->config;
    const PassBuffers *work = pass->work;
    ScaleLogits scale = {work->logits, config->vocab_size, config->scales.logits,
                         config->scales.logit_cap};

    block_project(pass, &pass->plan->outputs,
                  (BlockProduct){{SITE_HEAD, 1}, .input = hidden, .output = work->logits});

    if (scale.scale != 1 || scale.cap > 0) {
        backend->scale_logits(backend, &scale);
    }
    backend->sample(backend, &(Sample){work->logits, config->vocab_size});
}

void output_block(const Forward *pass, Rows rows)
{
    block_normalize(pass, rows, SITE_FINAL_NORM);
    sample_tokens(pass, rows.hidden);
}

static Head head_at(const Forward *pass, size_t site)
{
    const ModelWeights *model = pass->model;

    return (Head){model->matrices[site], block_vector(pass, site), model->input_orders[site]};
}

void output_block_with_reads(const Forward *pass, Rows rows)
{
    Backend *backend = pass->model->backend;
    const ModelConfig *config = &pass->model->config;
    const PassBuffers *work = pass->work;
    Norm norm = block_norm(pass, rows, SITE_FINAL_NORM);
    ReadOut read_out = {
        .hidden = rows.hidden,
        .width = config->hidden_size,
        .score_head = head_at(pass, pass->model->table.score),
        .lm_head = head_at(pass, SITE_HEAD),
        .logit_scale = config->scales.logits,
        .logit_cap = config->scales.logit_cap,
        .values = work->projected,
    };

    norm.keeps_floats = true;
    backend->norm(backend, &norm);
    backend->read_out(backend, &read_out);

    if (pass->plan->outputs.count > 0) {
        backend->gather(backend, &(Gather){rows.hidden, work->output_hidden, config->hidden_size});
        sample_tokens(pass, work->output_hidden);
    }
}
