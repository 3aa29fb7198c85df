#include "loader/model/model_heads.h"

#include <string.h>

#include "loader/model/module_names.h"

typedef struct {
    bool has_lm_head;
    bool has_headless_names;
    size_t label_count;
} Survey;

Status check_label_count(const char *name, size_t label_count)
{
    if (label_count > MAX_LABELS) {
        return failure(STATUS_UNIMPLEMENTED,
                       "tensor '%s' is a score head of %zu labels, and the most is %d", name,
                       label_count, MAX_LABELS);
    }
    return success();
}

static Status survey_tensor(const SafetensorsEntry *entry, Survey *survey)
{
    NamedModule module;
    const char *suffix = module_parse(entry->name, &module);

    if (suffix == NULL) {
        return success();
    }
    survey->has_lm_head |= module.kind == MODULE_HEAD;
    survey->has_headless_names |= is_headless(module.nesting);

    if (module.kind != MODULE_SCORE || strcmp(suffix, ".weight") != 0) {
        return success();
    }
    if (json_array_size(entry->shape) != 2 ||
        !json_as_index(json_array_get(entry->shape, 0), UINT32_MAX, &survey->label_count) ||
        survey->label_count == 0) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "tensor '%s' must be a matrix with a row for each label", entry->name);
    }
    return check_label_count(entry->name, survey->label_count);
}

Status model_heads_find(const Shards *shards, ModelConfig *config)
{
    Survey survey = {0};

    for (const Shard *shard = shards->items; shard < shards->items + shards->count; shard++) {
        for (size_t entry = 0; entry < shard->index.count; entry++) {
            TRY(status_within(shard->file.path,
                              survey_tensor(&shard->index.entries[entry], &survey)));
        }
    }

    /* A language model's checkpoint without its lm_head is incomplete, and is refused later. */
    bool is_other_class = survey.has_headless_names || survey.label_count > 0;

    config->label_count = survey.label_count;
    config->lacks_lm_head = is_other_class && !survey.has_lm_head && !config->tied_head;
    return success();
}
