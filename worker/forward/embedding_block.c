#include "worker/forward/blocks.h"

Rows embedding_block(const Forward *pass)
{
    const ModelWeights *model = pass->model;
    const ModelConfig *config = &model->config;
    const PassBuffers *work = pass->work;
    Backend *backend = model->backend;
    Rows rows = {&pass->plan->tokens, work->residual, work->hidden};

    backend->embed(backend, &(Embed){&model->matrices[SITE_EMBEDDING], work->residual,
                                     SITE_EMBEDDING, config->scales.embedding});

    for (RopeIndex rope = 0; rope < ROPE_TABLE_COUNT; rope++) {
        if (has_rope_table(config, rope)) {
            backend->rotations(backend,
                               &(Rotations){model->rope_frequencies[rope], config->ropes[rope].size,
                                            config->ropes[rope].amplitude, work->rotations[rope]});
        }
    }

    if (config->layer_embedding_size > 0) {
        embed_for_layers(pass, rows);
    }
    return rows;
}
