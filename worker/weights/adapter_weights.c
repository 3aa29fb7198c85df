#include "worker/weights/adapter_weights.h"

#include <stdlib.h>

#include "common/sizes.h"
#include "worker/weights/derived.h"
#include "worker/weights/placement.h"

typedef struct {
    AdapterWeights base; /* First, so that its pointer is also ours. */
    Backend *backend;
    DeviceMemory memory;
    Segment segment;
} Placed;

typedef struct {
    size_t site_count;
    DType input_dtype;
    const AdapterData *data;
    Derived *derived;   /* By site. */
    AdapterSite *sites; /* On the host. */
    const void *placed_sites;
} Upload;

/* Tensor cores multiply operands of one type, so 16-bit inputs need factors of theirs. */
static Status place_factor(Placer *placer, const Upload *upload, const Tensor *factor,
                           MatrixUse use, Matrix *matrix)
{
    DType dtype = upload->input_dtype != DTYPE_F32 ? upload->input_dtype : factor->dtype;

    return place_matrix_as(placer, factor, dtype, use, matrix);
}

static Status describe_site(Placer *placer, const Upload *upload, size_t index)
{
    const ModuleUpdate *update = &upload->data->updates[index];
    const Derived *derived = &upload->derived[index];
    const Tensor *own_embedding = &upload->derived[MODULE_EMBEDDING].weight;
    AdapterSite *site = &upload->sites[index];

    site->scale = update->scale;
    TRY(place_factor(placer, upload, &update->lora_a, MATRIX_SHRINK, &site->lora_a));
    TRY(place_factor(placer, upload, &update->lora_b, MATRIX_EXPAND, &site->lora_b));

    if (index == MODULE_HEAD && tensor_equals(&derived->weight, own_embedding)) {
        site->weight = upload->sites[MODULE_EMBEDDING].weight;
    } else {
        TRY(place_matrix(placer, &derived->weight, MATRIX_PRODUCT, &site->weight));
    }
    TRY(place_vector(placer, &derived->vector, &site->vector));
    TRY(place_vector(placer, &derived->gain, &site->gain));

    TRY(place_matrix(placer, &update->token_rows, MATRIX_SHRINK, &site->token_rows));
    const void *ids = NULL;
    TRY(place_bytes(placer, update->token_ids.items, update->token_ids.count * sizeof(uint32_t),
                    &ids));
    site->token_ids = ids;
    return success();
}

static Status describe(Placer *placer, void *context)
{
    Upload *upload = context;

    for (size_t index = 0; index < upload->site_count; index++) {
        TRY(describe_site(placer, upload, index));
    }
    return place_bytes(placer, upload->sites, upload->site_count * sizeof(AdapterSite),
                       &upload->placed_sites);
}

static Status derive_and_place(const ModelWeights *model, Upload *upload, Placed *weights)
{
    for (size_t site = 0; site < upload->site_count; site++) {
        TRY(derive(model, site, &upload->data->updates[site], &upload->derived[site]));
    }
    TRY(place_all(model->backend, describe, upload, &weights->memory));

    weights->segment.sites = upload->placed_sites;
    for (size_t site = 0; site < upload->site_count; site++) {
        weights->segment.has_extras |= site_has_extras(&upload->sites[site]);
    }
    return success();
}

static Status upload_sites(const ModelWeights *model, const AdapterData *data, Placed *weights)
{
    size_t count = site_count(&model->config);
    Upload upload = {count, model->input_dtype, data, calloc(count, sizeof(Derived)),
                     calloc(count, sizeof(AdapterSite))};
    Status status = out_of_memory("an adapter");

    if (upload.derived != NULL && upload.sites != NULL) {
        status = derive_and_place(model, &upload, weights);
        for (size_t site = 0; site < count; site++) {
            derived_free(&upload.derived[site]);
        }
    }
    free(upload.derived);
    free(upload.sites);
    return status;
}

static void destroy(AdapterWeights *base)
{
    Placed *weights = (Placed *)base;

    weights->backend->release(weights->backend, &weights->memory);
    free(weights);
}

Status adapter_weights_create(const ModelWeights *model, const AdapterData *data,
                              AdapterContent *content)
{
    Placed *weights = calloc(1, sizeof *weights);
    if (weights == NULL) {
        return out_of_memory("an adapter");
    }

    Status status = upload_sites(model, data, weights);
    if (failed(status)) {
        free(weights);
        return status;
    }

    weights->backend = model->backend;
    weights->base.destroy = destroy;
    *content = (AdapterContent){
        .handle = adapter_handle(&data->digest),
        .digest = data->digest,
        .size_bytes = weights->memory.size,
        .weights = &weights->base,
    };
    for (size_t site = 0; site < data->site_count; site++) {
        content->max_rank = larger(content->max_rank, data->updates[site].lora_a.rows);
    }
    return success();
}

Segment adapter_weights_segment(const AdapterVersion *version)
{
    return ((const Placed *)version->content.weights)->segment;
}
