#include "loader/adapter/split_qkv.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "loader/files/safetensors.h"

/* The values of one joined A, and then those of its B. */
typedef struct JoinedFactors {
    struct JoinedFactors *next;
    char values[];
} JoinedFactors;

void split_qkv_name_targets(const SplitQkv *split, Nesting nesting)
{
    const ModelTable *table = split->table;
    Target *target = split->targets;

    for (const Module *module = table->modules; module < table->modules + table->site_count;
         module++) {
        for (size_t part = 0; module->kind == MODULE_DELTA_QKV && part < QKV_PART_COUNT; part++) {
            *target = (Target){module, module_name_in(nesting, module, ""), .is_qkv_part = true};

            char *ending = strchr(target->name.text, '\0') - strlen(QKV_PARTS);
            ending[0] = QKV_PARTS[part];
            ending[1] = '\0';
            target++;
        }
    }
}

/* Returns the rows of `in_proj_qkv` that a part stands for. Without a model, its B tells. */
static size_t rows_of(const DeltaNet *net, size_t part, const ModuleUpdate *update)
{
    if (net == NULL) {
        return update->lora_b.rows;
    }
    return QKV_PARTS[part] == 'v' ? net->value_heads * net->value_size
                                  : net->key_heads * net->key_size;
}

/* Checks that a part is whole and has the shape of `base`, and gives it its scale. */
static Status settle_part(const AdapterConfig *config, const Target *target, Shape base,
                          ModuleUpdate *part)
{
    char name[sizeof target->name.text + sizeof ".lora_A.weight"];
    size_t rank = part->lora_a.rows;

    for (Role role = ROLE_LORA_A; role <= ROLE_LORA_B; role++) {
        const Tensor *factor = update_tensor(part, role);
        bool is_a = role == ROLE_LORA_A;

        snprintf(name, sizeof name, "%s.lora_%c.weight", target->name.text, is_a ? 'A' : 'B');
        if (!tensor_exists(factor)) {
            return refuse_missing(name, "its module has LoRA");
        }
        TRY(check_shape(name, factor, is_a ? (Shape){rank, base.columns} : (Shape){base.rows, rank},
                        WRONG_BASE));
    }
    return target_scale(config, target, name, rank, &part->scale);
}

/* Widens the joined update by a part. Unless all parts are alike, it becomes float32 and unscaled.
 */
static void make_room(ModuleUpdate *joined, const ModuleUpdate *part)
{
    if (joined->lora_a.rows == 0) {
        joined->lora_a.dtype = part->lora_a.dtype;
        joined->lora_b.dtype = part->lora_b.dtype;
        joined->scale = part->scale;
    }
    if (joined->lora_a.dtype != part->lora_a.dtype) {
        joined->lora_a.dtype = DTYPE_F32;
    }
    if (joined->lora_b.dtype != part->lora_b.dtype || joined->scale != part->scale) {
        joined->lora_b.dtype = DTYPE_F32;
    }
    joined->scale = joined->scale == part->scale ? part->scale : 1;
    joined->lora_a.rows = joined->lora_b.columns = joined->lora_a.rows + part->lora_a.rows;
    joined->lora_a.columns = part->lora_a.columns;
}

/* Writes `block` times `factor` into the values of `whole`, with its first element at `corner`. */
static void copy_block(const Tensor *whole, char *values, size_t corner, const Tensor *block,
                       float factor)
{
    for (size_t row = 0; row < block->rows; row++) {
        for (size_t column = 0; column < block->columns; column++) {
            dtype_store(whole->dtype, values, corner + row * whole->columns + column,
                        dtype_load(block->dtype, block->data, row * block->columns + column) *
                            factor);
        }
    }
}

static Status fill(const SplitQkv *split, const ModuleUpdate *parts, ModuleUpdate *joined,
                   AdapterData *adapter)
{
    Tensor *lora_a = &joined->lora_a;
    Tensor *lora_b = &joined->lora_b;
    JoinedFactors *factors = calloc(1, sizeof *factors + tensor_size(lora_a) + tensor_size(lora_b));
    if (factors == NULL) {
        return out_of_memory("an adapter's factors");
    }

    char *b_values = factors->values + tensor_size(lora_a);
    factors->next = adapter->joined;
    adapter->joined = factors;
    lora_a->data = factors->values;
    lora_b->data = b_values;

    for (size_t index = 0, rank = 0, row = 0; index < QKV_PART_COUNT; index++) {
        const ModuleUpdate *part = &parts[index];

        copy_block(lora_a, factors->values, rank * lora_a->columns, &part->lora_a, 1);
        copy_block(lora_b, b_values, row * lora_b->columns + rank, &part->lora_b,
                   part->scale == joined->scale ? 1 : part->scale);
        rank += part->lora_a.rows;
        row += rows_of(split->net, index, part);
    }
    return success();
}

static Status check_joined(const Module *module, const ModuleUpdate *joined,
                           const ModuleUpdate *own)
{
    if (tensor_exists(&own->lora_a) || tensor_exists(&own->weight)) {
        return failure(
            STATUS_INVALID_ARGUMENT,
            "'%s' is adapted both whole and in parts, such as 'in_proj_q'; keep one form",
            module_name(module, "").text);
    }
    if (update_rank(joined) > MAX_LORA_RANK) {
        return failure(
            STATUS_UNIMPLEMENTED,
            "the ranks of the parts of '%s' add up to %zu, and the highest is %d; " MERGE_INSTEAD,
            module_name(module, "").text, update_rank(joined), MAX_LORA_RANK);
    }
    return success();
}

Status split_qkv_join(const SplitQkv *split, size_t site, AdapterData *adapter)
{
    const Module *module = &split->table->modules[site];
    size_t first = split->table->layers[module->layer].state * QKV_PART_COUNT;
    size_t inputs = module->shape.columns; /* Without a model, this is 0 until an A shows it. */
    ModuleUpdate joined = {0};

    for (size_t index = 0; index < QKV_PART_COUNT; index++) {
        const Target *target = &split->targets[first + index];
        ModuleUpdate *part = &split->parts[first + index];
        size_t rows = rows_of(split->net, index, part);

        joined.lora_b.rows += rows;
        if (target->has_lora && !target->is_optional) {
            inputs = inputs > 0 ? inputs : part->lora_a.columns;
            TRY(settle_part(split->config, target, (Shape){rows, inputs}, part));
            make_room(&joined, part);
        }
    }
    if (update_rank(&joined) == 0) {
        return success();
    }

    TRY(check_joined(module, &joined, &adapter->updates[site]));
    TRY(fill(split, &split->parts[first], &joined, adapter));
    adapter->updates[site] = joined;
    return success();
}

void joined_factors_free(JoinedFactors *list)
{
    while (list != NULL) {
        JoinedFactors *next = list->next;

        free(list);
        list = next;
    }
}
