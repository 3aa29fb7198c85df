#include "worker/forward/blocks.h"

Rows mlp_block(const Forward *pass, Rows rows, const Layer *layer, Sites next)
{
    const BlockSites *sites = &layer->mlp;
    const PassBuffers *work = pass->work;

    block_normalize(pass, rows, sites->norm);
    block_project(pass, rows.batch,
                  (BlockProduct){sites->inputs, sites->output, rows.hidden, work->projected,
                                 .gated = work->mixed});

    /*
     * The output goes to `work->hidden` even when `rows` are only the plan's outputs, because a GPU
     * has tuned each product for the address that it writes to.
     */
    block_project(pass, rows.batch, (BlockProduct){sites->output, next, work->mixed, work->hidden});

    return (Rows){rows.batch, rows.residual, work->hidden, sites};
}
