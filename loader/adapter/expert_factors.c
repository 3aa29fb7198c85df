#include "loader/adapter/expert_factors.h"

#include <stdlib.h>

#include "common/cancellation.h"
#include "loader/adapter/expert_stack.h"
#include "loader/adapter/unsloth_layout.h"

/* Earlier releases took every parameter for [experts, inputs, outputs], as only gpt-oss's are. */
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

/* Whether the tensor adapts a matrix that has both the gate's rows and the up's. */
static bool is_fused(const ExpertInput *input, const ExpertTensor *tensor)
{
    return (tensor->key.layout == LAYOUT_PARAMETER || tensor->key.layout == LAYOUT_LISTED) &&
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
 * For most families only a recent 'peft_version' shows that a square parameter is upright. An older
 * one proves nothing, since transformers corrected those releases while it ran them, and PEFT keeps
 * the old value when it saves an adapter again. For gpt-oss it is the other way round: a recent
 * PEFT knows its order only if transformers 5 tells it.
 */
static Status check_square_is_upright(const ExpertInput *input, const char *name)
{
    bool is_recent = adapter_config_is_since(input->config, FIRST_UPRIGHT_PEFT);

    if (is_recent != input->interleaves_experts) {
        return success();
    }
    if (is_recent) {
        return failure(STATUS_UNIMPLEMENTED,
                       "tensor '%s' may be transposed, as PEFT writes it for gpt-oss under "
                       "transformers 4, and its square shape does not tell; "
                       "if transformers 5 trained it, remove 'peft_version' from the config, or "
                       "else merge it into its base with the releases that did",
                       name);
    }
    return failure(STATUS_UNIMPLEMENTED,
                   "tensor '%s' may be transposed, as PEFT wrote it before " FIRST_UPRIGHT_PEFT
                   ", and neither its square shape nor 'peft_version' tells; if a later PEFT "
                   "trained it, put that version in 'peft_version', or else merge it into its base "
                   "with the PEFT that did",
                   name);
}

/* Any parameter that is not square shows how the file is oriented. */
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
    return square != NULL ? check_square_is_upright(input, square->entry->name) : success();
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

/* Checks a placement against those before it at its site, and settles that site's scale. */
static Status admit(Stacking *stacking, const ExpertTensor *tensor, Placement placement)
{
    ModuleUpdate *update = &stacking->adapter->updates[placement.site];
    size_t rank = placement.role == ROLE_LORA_A ? placement.shape.rows : placement.shape.columns;
    float scale = 0;

    TRY(target_scale(stacking->input->config, tensor->target, tensor->entry->name, rank, &scale));
    TRY(check_agreement(stacking, tensor, &placement, scale));
    if (stacking->firsts[placement.site] == NULL) {
        stacking->firsts[placement.site] = tensor;
        update->scale = scale;
    }
    return success();
}

static Status place_at_site(Stacking *stacking, const ExpertTensor *tensor, Placement placement)
{
    Tensor *factor = update_tensor(&stacking->adapter->updates[placement.site], placement.role);

    TRY(admit(stacking, tensor, placement));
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

/* A fused tensor also goes to the up's site, which shares the gate's A and has half of B's rows. */
static Status place(Stacking *stacking, const ExpertTensor *tensor, Placement gate)
{
    ModuleUpdate *updates = stacking->adapter->updates;
    bool alternates = stacking->input->interleaves_experts;
    size_t row_size = gate.matrix.row_step * dtype_size(gate.matrix.dtype);
    size_t up_row = alternates ? 1 : gate.shape.rows / 2;

    if (!is_fused(stacking->input, tensor)) {
        return place_at_site(stacking, tensor, gate);
    }
    if (gate.role == ROLE_LORA_B) {
        gate.shape.rows = divide_up(gate.shape.rows, 2);
        gate.matrix.row_step *= alternates ? 2 : 1;
    }

    Placement up = gate;
    up.site++;

    if (gate.role == ROLE_LORA_A) {
        TRY(admit(stacking, tensor, up));
        TRY(place_at_site(stacking, tensor, gate));
        updates[up.site].lora_a = updates[gate.site].lora_a;
        return success();
    }
    up.matrix.data += up_row * row_size;
    TRY(place_at_site(stacking, tensor, gate));
    return place_at_site(stacking, tensor, up);
}

/*
 * With E experts of rank r, PEFT's A is [E * r, width] and its B is [width, r * E]. Expert e has
 * A's rows from e * r on, but B's columns e, e + E, e + 2E and so on, or see unsloth_layout.h.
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

    bool is_grouped = false;
    if (!is_a && rank > 1) {
        TRY(unsloth_groups_columns(
            input->config, is_fused(input, tensor) ? "gate_up_proj" : "down_proj", &is_grouped));
    }

    size_t rank_step = is_a ? width : is_grouped ? 1 : count;
    size_t width_step = is_a ? 1 : rank * count;
    Placement placement = {tensor->site,
                           role,
                           count,
                           .count = count,
                           .shape = {rank, width},
                           .matrix = {values->data, values->dtype, rank_step, width_step},
                           .expert_step = is_a         ? rank * width
                                          : is_grouped ? rank
                                                       : 1};

    if (role == ROLE_LORA_B) {
        placement.shape = (Shape){width, rank};
        placement.matrix = (ExpertMatrix){values->data, values->dtype, width_step, rank_step};
    }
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
    size_t expert = tensor->key.expert;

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
