#include "loader/model/model_tensors.h"

#include <stdlib.h>
#include <string.h>

#include "common/log.h"
#include "loader/model/module_names.h"

#define WRONG_CONFIG "config.json does not belong to these weights"
#define INCOMPLETE "the checkpoint is incomplete, or config.json does not belong to it"

/* A site's weight or its bias, as the slices that it is put together from. */
typedef struct {
    TensorSource *source;
    size_t slice_count;
    Shape slice_shape;
} Destination;

static Destination weight_of(const Checkpoint *checkpoint, size_t site)
{
    const Module *module = &checkpoint->data->table.modules[site];
    size_t count = is_stack_of_experts(module) ? checkpoint->data->config.mixture.count : 1;

    return (Destination){&checkpoint->sources[site].weight,
                         count,
                         {module->shape.rows / count, module->shape.columns}};
}

static Destination bias_of(const Checkpoint *checkpoint, size_t site)
{
    return (Destination){
        &checkpoint->sources[site].bias, 1, {1, checkpoint->data->table.modules[site].shape.rows}};
}

/* Returns one of a destination's slices, or NULL if there is no memory for them. */
static Slice *slice_of(Destination destination, size_t index)
{
    TensorSource *source = destination.source;

    if (source->slices == NULL) {
        source->slices = calloc(destination.slice_count, sizeof *source->slices);
        source->slice_count = source->slices != NULL ? destination.slice_count : 0;
    }
    return source->slices != NULL ? &source->slices[index] : NULL;
}

static Status found_twice(const char *name)
{
    return failure(STATUS_INVALID_ARGUMENT, "tensor '%s' is in two shards, or there in two forms",
                   name);
}

static Status has_no_place(const SafetensorsEntry *entry)
{
    return failure(STATUS_UNIMPLEMENTED,
                   "tensor '%.200s' has no place in the model that config.json describes; use a "
                   "causal language model, embedding model or sequence classifier as transformers "
                   "saves it, unquantised or with its 'quantization_config'",
                   entry->name);
}

static Status attach_rows(Destination destination, size_t index, Slice rows)
{
    Slice *slice = slice_of(destination, index);

    if (slice == NULL) {
        return out_of_memory("the model's tensors");
    }
    if (slice->plain.entry != NULL) {
        return found_twice(rows.plain.entry->name);
    }
    rows.packed = slice->packed;
    *slice = rows;
    return success();
}

static Status attach_plain(Destination destination, size_t index, Stored stored)
{
    Tensor tensor = {0};

    TRY(safetensors_describe(stored.entry, &tensor));
    TRY(check_shape(stored.entry->name, &tensor, destination.slice_shape, WRONG_CONFIG));
    return attach_rows(destination, index, (Slice){stored, tensor.dtype});
}

static Status attach_part(Slice *slice, PackedPart part, Stored stored)
{
    if (slice == NULL) {
        return out_of_memory("the model's tensors");
    }
    if (slice->packed.parts[part].entry != NULL) {
        return found_twice(stored.entry->name);
    }
    slice->packed.parts[part] = stored;
    return success();
}

/* A convolution is stored as [channels, 1, width], and read as [width, channels]. */
static Status attach_convolution(Destination destination, Stored stored)
{
    Shape shape = destination.slice_shape;
    Tensor filter = {0};
    size_t channels = 0;

    if (json_array_size(stored.entry->shape) == 3) {
        TRY(safetensors_describe_stack(stored.entry, &channels, &filter));
    }
    if (channels != shape.columns || filter.rows != 1 || filter.columns != shape.rows) {
        return failure(STATUS_INVALID_ARGUMENT, "tensor '%.200s' must have shape [%zu, 1, %zu]: %s",
                       stored.entry->name, shape.columns, shape.rows, WRONG_CONFIG);
    }
    return attach_rows(destination, 0,
                       (Slice){stored, filter.dtype, .transposed_rows = shape.rows});
}

/* `suffix` is what follows the module's name in the tensor's. `expert` is 0 for other modules. */
static Status attach_to_site(const Checkpoint *checkpoint, size_t site, size_t expert,
                             const char *suffix, Stored stored)
{
    const Module *module = &checkpoint->data->table.modules[site];
    Destination weight = weight_of(checkpoint, site);
    PackedPart part = 0;

    if (expert >= weight.slice_count) {
        return has_no_place(stored.entry);
    }
    if (strcmp(suffix, ".bias") == 0 && module->has_bias && !is_stack_of_experts(module)) {
        return attach_plain(bias_of(checkpoint, site), 0, stored);
    }
    if (!is_vector(module) &&
        packed_find_part(checkpoint->quantization, suffix, stored.entry, &part)) {
        return attach_part(slice_of(weight, expert), part, stored);
    }
    if (strcmp(suffix, weight_suffix(module)) != 0) {
        return has_no_place(stored.entry);
    }
    return module->kind == MODULE_DELTA_CONV ? attach_convolution(weight, stored)
                                             : attach_plain(weight, expert, stored);
}

/*
 * Attaches the biases of all experts, which are [experts, outputs]. Those of two stacks alternate,
 * so they are the transpose of a matrix with a row for each stack.
 */
static Status attach_fused_biases(const Checkpoint *checkpoint, size_t site, size_t stack_count,
                                  Stored stored)
{
    Destination first = weight_of(checkpoint, site);
    Tensor biases = {0};

    TRY(safetensors_describe(stored.entry, &biases));
    TRY(check_shape(stored.entry->name, &biases,
                    (Shape){first.slice_count, stack_count * first.slice_shape.rows},
                    WRONG_CONFIG));

    for (size_t stack = 0; stack < stack_count; stack++) {
        TRY(attach_rows(bias_of(checkpoint, site + stack), 0,
                        (Slice){stored, biases.dtype, stack, stack_count}));
    }
    return success();
}

/* Attaches gpt-oss's blocks or scales, where the rows of two stacks alternate. */
static Status attach_fused_part(const Checkpoint *checkpoint, size_t site, size_t stack_count,
                                PackedPart part, Stored stored)
{
    size_t count = checkpoint->data->config.mixture.count;

    for (size_t index = 0; index < count * stack_count; index++) {
        StackPlace place = {count, index / stack_count, index % stack_count, stack_count};
        Slice *slice = slice_of(weight_of(checkpoint, site + place.first_row), place.expert);

        if (slice != NULL) {
            slice->packed.place = place;
        }
        TRY(attach_part(slice, part, stored));
    }
    return success();
}

/* `expected` is the shape of one expert's `matrix`, with a row for each output. */
static Status find_orientation(const ModelConfig *config, const char *name, const Tensor *matrix,
                               Shape expected, bool *is_transposed)
{
    size_t width = config->mixture.width;

    if (config->interleaves_experts) {
        *is_transposed = true;
        return check_shape(name, matrix, (Shape){expected.columns, expected.rows}, WRONG_CONFIG);
    }

    *is_transposed = config->may_transpose_experts && matrix->rows != expected.rows &&
                     matrix->rows == expected.columns && matrix->columns == expected.rows;
    if (!*is_transposed) {
        return check_shape(name, matrix, expected, WRONG_CONFIG);
    }

    /* transformers would take the square tensor as it lies, which is hardly what was meant. */
    if (config->hidden_size == width || config->hidden_size == 2 * width) {
        return failure(
            STATUS_UNIMPLEMENTED,
            "tensor '%.200s' is transposed, and the square shape of the experts' other "
            "tensor does not tell whether that is too; save both as [experts, outputs, inputs]",
            name);
    }
    return success();
}

/*
 * Attaches a tensor of three dimensions. For each expert in turn, it has that expert's rows of
 * `stack_count` stacks, from `site` on.
 */
static Status attach_fused(const Checkpoint *checkpoint, size_t site, size_t stack_count,
                           const char *suffix, Stored stored)
{
    const char *name = stored.entry->name;
    Destination first = weight_of(checkpoint, site);
    Shape shape = first.slice_shape;
    Tensor matrix = {0};
    size_t count = 0;

    if (checkpoint->quantization->method != METHOD_NONE &&
        !(name_in(stored.entry->dtype, "F32 F16 BF16") && strstr(suffix, "scale") == NULL)) {
        return failure(STATUS_UNIMPLEMENTED,
                       "tensor '%.200s' belongs to experts that are quantised as one tensor; use a "
                       "checkpoint that has tensors for each expert",
                       name);
    }
    if (suffix[0] != '\0' && strcmp(suffix, ".weight") != 0) {
        return has_no_place(stored.entry);
    }

    TRY(safetensors_describe_stack(stored.entry, &count, &matrix));
    if (count != first.slice_count) {
        return failure(STATUS_INVALID_ARGUMENT, "tensor '%.200s' has %zu experts, not %zu: %s",
                       name, count, first.slice_count, WRONG_CONFIG);
    }

    Shape whole = {stack_count * shape.rows, shape.columns};
    bool alternates = checkpoint->data->config.interleaves_experts && stack_count == 2;
    bool is_transposed = false;
    TRY(find_orientation(&checkpoint->data->config, name, &matrix, whole, &is_transposed));

    for (size_t index = 0; index < count * stack_count; index++) {
        size_t expert = index / stack_count;
        size_t stack = index % stack_count;
        Slice slice = {stored, matrix.dtype,
                       expert * whole.rows + stack * (alternates ? 1 : shape.rows),
                       is_transposed ? whole.rows : 0, alternates};

        TRY(attach_rows(weight_of(checkpoint, site + stack), expert, slice));
    }
    return success();
}

/* Returns NO_SITE if the model has no weights for the module. */
static size_t site_of(const ModelData *data, NamedModule named)
{
    size_t site = model_table_find(&data->table, named.kind, named.layer);
    bool has_place = site != NO_SITE && data->table.modules[site].shape.rows > 0 &&
                     (data->config.may_be_multimodal || !is_multimodal(named.nesting));

    return has_place ? site : NO_SITE;
}

static Status attach_to_experts(const Checkpoint *checkpoint, Stored stored)
{
    NamedExperts named;
    const char *suffix = experts_parse(stored.entry->name, &named);
    size_t site = suffix != NULL ? site_of(checkpoint->data, named.first) : NO_SITE;
    PackedPart part = 0;

    if (site == NO_SITE || named.stack_count == 0 || named.is_listed) {
        return has_no_place(stored.entry);
    }
    if (named.expert != ALL_EXPERTS) {
        return named.stack_count == 1 && suffix[0] != '_'
                   ? attach_to_site(checkpoint, site, named.expert, suffix, stored)
                   : has_no_place(stored.entry);
    }
    if (strcmp(suffix, "_bias") == 0 && checkpoint->data->table.modules[site].has_bias) {
        return attach_fused_biases(checkpoint, site, named.stack_count, stored);
    }
    if (suffix[0] == '_' && checkpoint->data->config.interleaves_experts &&
        packed_find_part(checkpoint->quantization, suffix, stored.entry, &part)) {
        return attach_fused_part(checkpoint, site, named.stack_count, part, stored);
    }
    return attach_fused(checkpoint, site, named.stack_count, suffix, stored);
}

/* Old checkpoints saved RoPE's frequencies, which follow from the config. */
static bool is_unused(const Checkpoint *checkpoint, const char *name)
{
    return ends_with(name, "rotary_emb.inv_freq") ||
           packed_is_unused(checkpoint->quantization, name) ||
           (checkpoint->data->config.may_be_multimodal && is_for_media(name));
}

static Status attach_tensor(const Checkpoint *checkpoint, Stored stored)
{
    NamedModule named;

    if (is_unused(checkpoint, stored.entry->name)) {
        return success();
    }

    const char *suffix = module_parse(stored.entry->name, &named);
    if (suffix == NULL) {
        return attach_to_experts(checkpoint, stored);
    }

    if (is_leftover_module(&checkpoint->data->config, named.kind, named.layer)) {
        return success();
    }

    size_t site = site_of(checkpoint->data, named);
    return site != NO_SITE ? attach_to_site(checkpoint, site, 0, suffix, stored)
                           : has_no_place(stored.entry);
}

/* Returns what a site is called in a refusal if it cannot have act-order, and otherwise NULL. */
static const char *order_problem(const ModelData *data, size_t site)
{
    const Module *module = &data->table.modules[site];

    if (is_embedding(module) || (site == SITE_HEAD && data->config.tied_head)) {
        return "an embedding";
    }
    return is_stack_of_experts(module) || module->kind == MODULE_ROUTER ? "experts and routers"
                                                                        : NULL;
}

/* Checks a slice that has tensors, and gives its type and format in `tensor`. */
static Status settle_slice(const Checkpoint *checkpoint, size_t site, Slice *slice, Shape shape,
                           Tensor *tensor)
{
    const ModelData *data = checkpoint->data;
    const Tensor *embedding = &data->modules[SITE_EMBEDDING].weight;
    Packed *packed = &slice->packed;

    if (packed_name(packed) == NULL) {
        *tensor = (Tensor){slice->dtype};
        return success();
    }

    TRY(packed_settle(packed, checkpoint->quantization, shape));
    if (slice->plain.entry != NULL) {
        return found_twice(packed_name(packed));
    }
    if (packed->input_order != NULL && order_problem(data, site) != NULL) {
        return failure(STATUS_UNIMPLEMENTED, "tensor '%s' has act-order, which %s cannot have",
                       packed_name(packed), order_problem(data, site));
    }

    /* A device that computes in 16 bits rounds the quantised weights to this type. */
    DType dtype = tensor_exists(embedding) ? embedding->dtype : (DType)packed->format.scale_dtype;
    *tensor = (Tensor){dtype, .format = packed->format};
    return success();
}

/* Makes one tensor of a destination's slices. It stays absent if the files have none of them. */
static Status settle_tensor(const Checkpoint *checkpoint, size_t site, Destination destination,
                            Tensor *tensor)
{
    TensorSource *source = destination.source;

    if (source->slices == NULL) {
        return success();
    }

    for (size_t index = 0; index < source->slice_count; index++) {
        Slice *slice = &source->slices[index];
        Tensor own = {0};

        if (slice_name(slice) == NULL) {
            return failure(STATUS_INVALID_ARGUMENT, "expert %zu of '%s' is missing; " INCOMPLETE,
                           index, module_name(&checkpoint->data->table.modules[site], "").text);
        }
        TRY(settle_slice(checkpoint, site, slice, destination.slice_shape, &own));
        if (index > 0 &&
            (own.dtype != tensor->dtype || !formats_equal(own.format, tensor->format))) {
            return failure(STATUS_UNIMPLEMENTED,
                           "tensor '%s' has another type or quantisation than '%s'; a layer's "
                           "experts must all be stored alike",
                           slice_name(slice), slice_name(&source->slices[0]));
        }
        *tensor = own;
    }

    tensor->rows = source->slice_count * destination.slice_shape.rows;
    tensor->columns = destination.slice_shape.columns;
    source_connect(source, checkpoint->reader, tensor);
    return success();
}

static Status settle_site(const Checkpoint *checkpoint, size_t site)
{
    ModuleData *module = &checkpoint->data->modules[site];
    const Slice *slices = checkpoint->sources[site].weight.slices;

    TRY(settle_tensor(checkpoint, site, weight_of(checkpoint, site), &module->weight));
    module->input_order = slices != NULL ? slices[0].packed.input_order : NULL;
    return settle_tensor(checkpoint, site, bias_of(checkpoint, site), &module->bias);
}

/* A tied checkpoint may hold either tensor or both. Two that differ stay untied. */
static Status settle_tied_head(ModelData *data)
{
    Tensor *embedding = &data->modules[SITE_EMBEDDING].weight;
    Tensor *head = &data->modules[SITE_HEAD].weight;

    if (!tensor_exists(embedding)) {
        *embedding = *head;
    } else if (tensor_exists(head)) {
        Digest first;
        Digest second;
        TRY(source_digest(embedding, &first));
        TRY(source_digest(head, &second));
        data->config.tied_head = memcmp(&first, &second, sizeof first) == 0;
    }

    if (data->config.tied_head) {
        *head = (Tensor){0};
    } else {
        log_warning("config.json: 'tie_word_embeddings' has no effect, since the weights have an "
                    "'lm_head.weight' that differs from the embedding");
    }
    return success();
}

static Status missing(const Module *module, const char *suffix)
{
    return failure(STATUS_INVALID_ARGUMENT, "tensor '%s' is missing; " INCOMPLETE,
                   module_name(module, suffix).text);
}

static Status check_complete(const ModelData *data)
{
    for (size_t site = 0; site < data->table.site_count; site++) {
        const Module *module = &data->table.modules[site];

        if (stores_weight(data, site) && !tensor_exists(&data->modules[site].weight)) {
            return missing(module, weight_suffix(module));
        }
        if (module->has_bias && !tensor_exists(&data->modules[site].bias)) {
            return missing(module, is_stack_of_experts(module) ? "_bias" : ".bias");
        }
    }
    return success();
}

Status model_tensors_find(const Checkpoint *checkpoint)
{
    ModelData *data = checkpoint->data;

    for (size_t number = 0; number < checkpoint->shards->count; number++) {
        Shard *shard = &checkpoint->shards->items[number];

        for (size_t entry = 0; entry < shard->index.count; entry++) {
            TRY(status_within(
                shard->file.path,
                attach_tensor(checkpoint, (Stored){shard, &shard->index.entries[entry]})));
        }
    }

    for (size_t site = 0; site < data->table.site_count; site++) {
        TRY(status_within(checkpoint->folder, settle_site(checkpoint, site)));
    }
    if (data->config.tied_head) {
        TRY(settle_tied_head(data));
    }
    return status_within(checkpoint->folder, check_complete(data));
}
