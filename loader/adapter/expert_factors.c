#include "loader/adapter/expert_factors.h"

#include <stdlib.h>

#include "common/cancellation.h"
#include "loader/adapter/expert_stack.h"

/* Earlier releases took the outputs of the experts' parameters for their inputs. */
#define FIRST_UPRIGHT_PEFT "0.19.1"

#define OTHER_SHAPE "the adapter was made for another base model, or the config for other weights"

typedef struct {
    const ExpertInput *input;
    AdapterData *adapter;
    const ExpertTensor **firsts; /* For each site, the first tensor that was placed there. */
    size_t
        numbered_experts; /* The model's experts, or without a model those that the names show. */

    /* In LAYOUT_PARAMETER, an expert's update is the transpose of the file's B A. */
    bool is_transposed;
} Stacking;

static Role other_factor(Role role)
{
    return role == ROLE_LORA_A ? ROLE_LORA_B : ROLE_LORA_A;
}

/* The length of a factor's side that is not the rank: A's inputs, or B's outputs. */
static size_t width_of(const ExpertTensor *tensor)
{
    return tensor->role == ROLE_LORA_A ? tensor->values.columns : tensor->values.rows;
}

/* Whether the tensor adapts a parameter that has each expert's gate rows and then its up rows. */
static bool is_fused(const ExpertInput *input, const ExpertTensor *tensor)
{
    return tensor->key.layout == LAYOUT_PARAMETER &&
           input->table->modules[tensor->site].kind == MODULE_EXPERT_GATE;
}

/* The width that the model requires of a tensor, if it serves as the factor `role`. */
static size_t expected_width(const ExpertInput *input, const ExpertTensor *tensor, Role role)
{
    Shape stack = input->table->modules[tensor->site].shape;

    if (input->expert_count == 0) {
        return width_of(tensor);
    }
    return role == ROLE_LORA_A
               ? stack.columns
               : stack.rows / input->expert_count * (is_fused(input, tensor) ? 2 : 1);
}

static Status find_parameter(const ExpertInput *input, ExpertTensor *tensor)
{
    if (input->config->fields == NULL) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "tensor '%s' does not say which of the experts' parameters it adapts; put "
                       "the config that was saved with it beside the file",
                       tensor->entry->name);
    }
    if (tensor->key.is_outer && !input->targets[tensor->site].has_lora) {
        tensor->site = model_table_find(input->table, MODULE_EXPERT_GATE,
                                        input->table->modules[tensor->site].layer);
    }
    tensor->target = &input->targets[tensor->site];
    return success();
}

static Status read_tensor(const ExpertInput *input, ExpertTensor *tensor)
{
    const char *name = tensor->entry->name;
    bool is_parameter = tensor->key.layout == LAYOUT_PARAMETER;

    TRY(is_parameter ? find_parameter(input, tensor) : success());
    if (input->config->fields != NULL && !tensor->target->has_lora) {
        return refuse_unasked(name, is_parameter ? "'target_parameters'" : MODULE_FIELDS);
    }
    if (!is_parameter && input->targets[tensor->site].has_lora) {
        return refuse_unasked(name, "'target_parameters', which gives these experts other tensors");
    }

    tensor->depth = 1;
    TRY(tensor->key.layout == LAYOUT_STACKED
            ? safetensors_describe_stack(tensor->entry, &tensor->depth, &tensor->values)
            : safetensors_describe(tensor->entry, &tensor->values));
    tensor->values.data = input->weights.data + tensor->entry->offset;

    return check_finite(name, &tensor->values,
                        (TensorRows){tensor->values.data, 0, tensor->depth * tensor->values.rows});
}

/*
 * Any parameter that is not square shows how the file is oriented. Otherwise only a recent
 * 'peft_version' does. An older one proves nothing, since transformers corrected those releases
 * while it ran them, and PEFT keeps the old value when it saves an adapter again.
 */
static Status find_orientation(const ExpertInput *input, bool *is_transposed)
{
    const ExpertTensor *square = NULL;

    for (size_t index = 0; index < input->tensor_count && input->expert_count > 0; index++) {
        const ExpertTensor *tensor = &input->tensors[index];
        if (tensor->key.layout != LAYOUT_PARAMETER) {
            continue;
        }

        bool fits = width_of(tensor) == expected_width(input, tensor, tensor->role);
        *is_transposed =
            width_of(tensor) == expected_width(input, tensor, other_factor(tensor->role));
        if (!fits || !*is_transposed) {
            return success();
        }
        square = tensor;
    }

    *is_transposed = false;
    if (square == NULL || adapter_config_is_since(input->config, FIRST_UPRIGHT_PEFT)) {
        return success();
    }
    return failure(STATUS_UNIMPLEMENTED,
                   "tensor '%s' may be transposed, as PEFT wrote it before " FIRST_UPRIGHT_PEFT
                   ", and neither its square shape nor 'peft_version' tells; if a later PEFT "
                   "trained it, put that version in 'peft_version', or else merge it into its base "
                   "with the PEFT that did",
                   square->entry->name);
}

/* One factor, and the experts of a site that it is for. */
typedef struct {
    size_t site;
    Role role;
    size_t stack_count; /* The experts in the whole stack, which is 1 if they share the factor. */
    size_t first;
    size_t count;
    Shape shape;
    ExpertMatrix matrix; /* The first expert's. */
    size_t expert_step;  /* The elements from one expert's matrix to the next one's. */
} Placement;

static Status check_agreement(const Stacking *stacking, const ExpertTensor *tensor,
                              const Placement *placement, float scale)
{
    const ExpertTensor *first = stacking->firsts[placement->site];
    ModuleUpdate *update = &stacking->adapter->updates[placement->site];
    const ExpertStack *stack = update_tensor(update, placement->role)->source;
    const ExpertStack *other = update_tensor(update, other_factor(placement->role))->source;
    bool is_a = placement->role == ROLE_LORA_A;
    Shape shape = placement->shape;

    if (first == NULL) {
        return success();
    }
    if (first->key.layout != tensor->key.layout) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "tensors '%s' and '%s' adapt the same experts in two layouts; remove one",
                       tensor->entry->name, first->entry->name);
    }
    if (scale != update->scale ||
        (stack != NULL &&
         (stack->shape.rows != shape.rows || stack->shape.columns != shape.columns)) ||
        (other != NULL &&
         (is_a ? other->shape.columns != shape.rows : other->shape.rows != shape.columns))) {
        return failure(STATUS_UNIMPLEMENTED,
                       "tensors '%s' and '%s' differ in rank, width or alpha, which a projection's "
                       "experts must share; " MERGE_INSTEAD,
                       tensor->entry->name, first->entry->name);
    }
    if (stack != NULL && stack->matrices[placement->first].data != NULL) {
        return refuse_repeated(tensor->entry->name);
    }
    return success();
}

static Status place(Stacking *stacking, const ExpertTensor *tensor, Placement placement)
{
    ModuleUpdate *update = &stacking->adapter->updates[placement.site];
    Tensor *factor = update_tensor(update, placement.role);
    size_t rank = placement.role == ROLE_LORA_A ? placement.shape.rows : placement.shape.columns;
    float scale = 0;

    TRY(target_scale(stacking->input->config, tensor->target, tensor->entry->name, rank, &scale));
    TRY(check_agreement(stacking, tensor, &placement, scale));
    if (stacking->firsts[placement.site] == NULL) {
        stacking->firsts[placement.site] = tensor;
        update->scale = scale;
    }

    if (factor->source == NULL) {
        TRY(expert_stack_create(&stacking->adapter->stacks, placement.stack_count, placement.shape,
                                tensor->values.dtype, factor));
    }
    for (size_t index = 0; index < placement.count; index++) {
        ExpertMatrix matrix = placement.matrix;

        matrix.data += index * placement.expert_step * dtype_size(matrix.dtype);
        expert_stack_set(factor, placement.first + index, matrix);
    }
    return success();
}

/*
 * With E experts of rank r, PEFT's A is [E * r, width] and its B is [width, r * E]. Expert e has
 * A's rows from e * r on, but B's columns e, e + E, e + 2E and so on.
 */
static Status place_parameter(Stacking *stacking, const ExpertTensor *tensor)
{
    const ExpertInput *input = stacking->input;
    const Tensor *values = &tensor->values;
    bool is_a = tensor->role == ROLE_LORA_A;
    Role role = stacking->is_transposed ? other_factor(tensor->role) : tensor->role;
    size_t rank = tensor->target->rank;
    size_t width = expected_width(input, tensor, role);
    size_t count = input->expert_count;

    if (count == 0) {
        count = smaller(divide_up(is_a ? values->rows : values->columns, rank), MAX_EXPERTS);
    }
    TRY(check_shape(tensor->entry->name, values,
                    is_a ? (Shape){count * rank, width} : (Shape){width, rank * count},
                    OTHER_SHAPE));

    size_t rank_step = is_a ? width : count;
    size_t width_step = is_a ? 1 : rank * count;
    Placement placement = {tensor->site,
                           role,
                           count,
                           .count = count,
                           .shape = {rank, width},
                           .matrix = {values->data, values->dtype, rank_step, width_step},
                           .expert_step = is_a ? rank * width : 1};

    if (role == ROLE_LORA_B) {
        placement.shape = (Shape){is_fused(input, tensor) ? divide_up(width, 2) : width, rank};
        placement.matrix = (ExpertMatrix){values->data, values->dtype, width_step, rank_step};
    }
    TRY(place(stacking, tensor, placement));
    if (!is_fused(input, tensor)) {
        return success();
    }

    /* The up projection is the next site. It shares the gate's A, and has the other half of B. */
    ModuleUpdate *gate = &stacking->adapter->updates[placement.site++];
    if (role == ROLE_LORA_A) {
        gate[1].lora_a = gate->lora_a;
        return success();
    }
    placement.matrix.data += width / 2 * width_step * dtype_size(values->dtype);
    return place(stacking, tensor, placement);
}

/* The other layouts hold each expert's factor as a plain matrix. */
static Status place_matrices(Stacking *stacking, const ExpertTensor *tensor)
{
    const ExpertInput *input = stacking->input;
    const char *name = tensor->entry->name;
    bool is_stacked = tensor->key.layout == LAYOUT_STACKED;
    size_t limit = input->expert_count > 0 ? input->expert_count : MAX_EXPERTS;
    size_t width = expected_width(input, tensor, tensor->role);
    Tensor one = tensor->values;

    if (is_stacked
            ? tensor->depth > limit || (tensor->depth > 1 && tensor->depth < input->expert_count)
            : tensor->key.expert >= limit) {
        return failure(STATUS_INVALID_ARGUMENT, "tensor '%s' does not fit %zu experts: %s", name,
                       limit, OTHER_SHAPE);
    }

    Shape shape =
        tensor->role == ROLE_LORA_A ? (Shape){one.rows, width} : (Shape){width, one.columns};
    TRY(check_shape(name, &one, shape, OTHER_SHAPE));

    return place(stacking, tensor,
                 (Placement){tensor->site,
                             tensor->role,
                             is_stacked ? tensor->depth : stacking->numbered_experts,
                             is_stacked ? 0 : tensor->key.expert,
                             tensor->depth,
                             shape,
                             {one.data, one.dtype, one.columns, 1},
                             one.rows * one.columns});
}

static Status check_pair(const Stacking *stacking, const ExpertTensor *tensor)
{
    const ModuleUpdate *update = &stacking->adapter->updates[tensor->site];
    const ExpertStack *lora_a = update->lora_a.source;
    const ExpertStack *lora_b = update->lora_b.source;
    size_t expert = tensor->key.layout == LAYOUT_BY_EXPERT ? tensor->key.expert : 0;

    if (lora_a == NULL || lora_b == NULL || lora_a->matrices[expert].data == NULL ||
        lora_b->matrices[expert].data == NULL) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "tensor '%s' has no %s beside it; the file is incomplete",
                       tensor->entry->name, tensor->role == ROLE_LORA_A ? "lora_B" : "lora_A");
    }
    if (lora_a->count == 1 && lora_b->count == 1 && stacking->input->expert_count > 1) {
        return failure(
            STATUS_INVALID_ARGUMENT,
            "tensor '%s' and its other factor are both for one expert, and only one of "
            "them may be shared; a sharded trainer must gather its experts before saving",
            tensor->entry->name);
    }
    return success();
}

/* Only a parameter must have tensors. A trainer may leave out any expert that is a module. */
static Status check_parameters(const Stacking *stacking)
{
    const ExpertInput *input = stacking->input;

    for (size_t site = 0; site < input->table->site_count; site++) {
        if (is_stack_of_experts(&input->table->modules[site]) && input->targets[site].has_lora &&
            stacking->firsts[site] == NULL) {
            return failure(STATUS_INVALID_ARGUMENT,
                           "the tensors for '%s' are missing, though 'target_parameters' selects "
                           "it; the file is incomplete, or belongs to another config",
                           input->targets[site].name.text);
        }
    }
    return success();
}

static Status stack_all(Stacking *stacking)
{
    const ExpertInput *input = stacking->input;
    ExpertTensor *end = input->tensors + input->tensor_count;

    for (ExpertTensor *tensor = input->tensors; tensor < end; tensor++) {
        TRY(cancellation_check());
        TRY(read_tensor(input, tensor));
        if (input->expert_count == 0 && tensor->key.expert < MAX_EXPERTS) {
            stacking->numbered_experts = larger(stacking->numbered_experts, tensor->key.expert + 1);
        }
    }
    TRY(find_orientation(input, &stacking->is_transposed));

    for (const ExpertTensor *tensor = input->tensors; tensor < end; tensor++) {
        TRY(tensor->key.layout == LAYOUT_PARAMETER ? place_parameter(stacking, tensor)
                                                   : place_matrices(stacking, tensor));
    }
    for (const ExpertTensor *tensor = input->tensors; tensor < end; tensor++) {
        TRY(check_pair(stacking, tensor));
    }
    return check_parameters(stacking);
}

Status expert_factors_attach(const ExpertInput *input, AdapterData *adapter)
{
    Stacking stacking = {input, adapter,
                         (const ExpertTensor **)calloc(input->table->site_count, sizeof(void *)),
                         input->expert_count};
    Status status =
        stacking.firsts != NULL ? stack_all(&stacking) : out_of_memory("an adapter's experts");

    free((void *)stacking.firsts);
    return status;
}
