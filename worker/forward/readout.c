#include "worker/forward/readout.h"

#include "common/capacity.h"
#include "common/sizes.h"

Status check_has_lm_head(const ModelConfig *config)
{
    if (config->lacks_lm_head) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "the model was saved without an lm_head, so it cannot generate or score "
                       "tokens; it can only embed, or classify with a score head");
    }
    return success();
}

Status readout_check(const Readout *readout, const ModelConfig *config)
{
    size_t highest = larger(readout->yes_token, readout->no_token);

    if (readout->kind == OUTPUT_YES_NO && highest >= config->vocab_size) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "token %zu, which stands for yes or no, is outside the vocabulary of %zu",
                       highest, config->vocab_size);
    }
    return readout->kind == OUTPUT_TOKEN || readout->kind == OUTPUT_YES_NO
               ? check_has_lm_head(config)
               : success();
}

Status readout_check_head(const Readout *readout, const ModelConfig *config,
                          const AdapterVersion *adapter)
{
    if (readout->kind == OUTPUT_SCORES && readout_width(readout, config, adapter) == 0) {
        return failure(STATUS_FAILED_PRECONDITION,
                       "%s score head; use an adapter that was trained with task_type SEQ_CLS",
                       adapter != NULL ? "neither the adapter nor the base model has a"
                                       : "the base model has no");
    }
    return success();
}

size_t readout_max_width(const Readout *readout, const ModelConfig *config)
{
    return readout->kind == OUTPUT_SCORES ? MAX_LABELS : readout_width(readout, config, NULL);
}

size_t readout_width(const Readout *readout, const ModelConfig *config,
                     const AdapterVersion *adapter)
{
    switch (readout->kind) {
    case OUTPUT_HIDDEN:
        return config->hidden_size;
    case OUTPUT_SCORES:
        return adapter != NULL && adapter->content.label_count > 0 ? adapter->content.label_count
                                                                   : config->label_count;
    case OUTPUT_YES_NO:
        return 1;
    default:
        return 0;
    }
}
