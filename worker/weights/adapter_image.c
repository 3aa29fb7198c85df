#include "worker/weights/adapter_image.h"

#include <stdlib.h>
#include <string.h>

#include "worker/weights/derived.h"
#include "worker/weights/placement.h"

typedef struct {
    const ModelWeights *model;
    const AdapterData *data;
    size_t site_count;
    Derived *derived; /* Indexed by site. */
    AdapterSite *sites;
} Packing;

/*
 * Tensor cores multiply operands of one type, so 16-bit inputs need factors of theirs. The
 * embedding's factors are only looked up, and stay as they are.
 */
static void place_factor(Placer *placer, const Packing *packing, size_t site, const Tensor *factor,
                         MatrixUse use, Matrix *matrix)
{
    DType input = packing->model->input_dtype;
    bool is_looked_up = is_embedding(&packing->model->table.modules[site]);
    DType dtype = input != DTYPE_F32 && !is_looked_up ? input : factor->dtype;

    place_matrix_as(placer, factor, dtype, use, matrix);
}

static Status describe_site(Placer *placer, const Packing *packing, size_t index)
{
    const ModelWeights *model = packing->model;
    const ModuleUpdate *update = &packing->data->updates[index];
    const Derived *derived = &packing->derived[index];
    const Tensor *own_embedding = &packing->derived[SITE_EMBEDDING].weight;
    AdapterSite *site = &packing->sites[index];

    site->scale = update->scale;
    if (shares_gate_a(packing->data, &model->table, index)) {
        site->lora_a = packing->sites[index - 1].lora_a;
    } else {
        place_factor(placer, packing, index, &update->lora_a, MATRIX_SHRINK, &site->lora_a);
    }
    place_factor(placer, packing, index, &update->lora_b, MATRIX_EXPAND, &site->lora_b);

    if (index == SITE_HEAD && tensor_equals(&derived->weight, own_embedding)) {
        site->weight = packing->sites[SITE_EMBEDDING].weight;
    } else {
        place_matrix(placer, &derived->weight, MATRIX_PRODUCT, &site->weight);
    }
    place_mapped_vector(placer, &derived->vector,
                        vector_mapping(&model->config, &model->table.modules[index]),
                        &site->vector);
    place_vector(placer, &derived->gain, &site->gain);

    place_matrix(placer, &update->token_rows, MATRIX_SHRINK, &site->token_rows);
    const void *ids = NULL;
    TRY(place_bytes(placer, update->token_ids.items, update->token_ids.count * sizeof(uint32_t),
                    &ids));
    site->token_ids = ids;
    return success();
}

static Status describe(Placer *placer, void *context)
{
    Packing *packing = context;

    place_room(placer, packing->site_count * sizeof(AdapterSite));
    for (size_t index = 0; index < packing->site_count; index++) {
        TRY(describe_site(placer, packing, index));
    }
    return success();
}

static Status pack(Packing *packing, DeviceMemory *image)
{
    Backend *backend = packing->model->backend;

    TRY(derive_all(packing->model, packing->data, packing->derived));

    /* On the CPU, more threads would take the cores from a pass that is running. */
    TRY(backend_stages_adapters(backend)
            ? place_all_on_host(backend, loading_threads(backend), describe, packing, image)
            : place_all(backend, 1, describe, packing, image));

    memcpy(image->data, packing->sites, packing->site_count * sizeof(AdapterSite));
    return success();
}

Status adapter_image_pack(const ModelWeights *model, const AdapterData *data, DeviceMemory *image)
{
    size_t count = model->table.site_count;
    Packing packing = {model, data, count, calloc(count, sizeof(Derived)),
                       calloc(count, sizeof(AdapterSite))};
    Status status = out_of_memory("an adapter");

    if (packing.derived != NULL && packing.sites != NULL) {
        status = pack(&packing, image);
        for (size_t site = 0; site < count; site++) {
            derived_free(&packing.derived[site]);
        }
    }
    free(packing.derived);
    free(packing.sites);
    return status;
}

static void *shifted(const void *pointer, uintptr_t distance)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is an offset or a device's address. */
    return pointer != NULL ? (void *)((uintptr_t)pointer + distance) : NULL;
}

void adapter_sites_rebase(AdapterSite *sites, size_t count, uintptr_t from, uintptr_t to)
{
    uintptr_t distance = to - from;

    for (AdapterSite *site = sites; site < sites + count; site++) {
        site->lora_a.data = shifted(site->lora_a.data, distance);
        site->lora_b.data = shifted(site->lora_b.data, distance);
        site->weight.data = shifted(site->weight.data, distance);
        site->vector = shifted(site->vector, distance);
        site->gain = shifted(site->gain, distance);
        site->token_rows.data = shifted(site->token_rows.data, distance);
        site->token_ids = shifted(site->token_ids, distance);
    }
}
