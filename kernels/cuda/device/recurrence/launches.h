/* The launches of a gated delta net. Both take the same arguments. */
#pragma once

#include "kernels/cuda/device/launches.h"
#include "kernels/state_pages.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    LayerStates layer;
    const StateRow *rows; /* Those that pad a pass have no tokens. */
    uint32_t row_count;
    const Token *tokens;
    uint32_t token_count;

    const float *conv;
    const float *a_log;
    const float *dt_bias;
    float *sums; /* S^T q for each token. This may be the memory of the output's floats. */

    Columns z;
    RowSites sites;
    SiteVector norm;
    float epsilon;
    Activations output;
} RecurrenceLaunch;

/* Writes the sums, and saves the matrices. */
cudaError_t launch_recur(const RecurrenceLaunch *job, Queue queue);

/* Writes the output, and overwrites what heads share: the histories and the waiting inputs. */
cudaError_t launch_finish_recurrence(const RecurrenceLaunch *job, Queue queue);

#ifdef __cplusplus
}
#endif
