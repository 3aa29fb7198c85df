/*
 * A matrix that was saved quantised: several tensors, in the layout of whichever library wrote
 * them. They are matched and checked here, and packed_rows.h reads them.
 */
#pragma once

#include "loader/files/shards.h"
#include "loader/quantized/bit_grid.h"
#include "loader/quantized/quantization.h"

typedef enum {
    PART_CODES,
    PART_SCALES,
    PART_ZEROS,
    PART_GROUPS,     /* The group of each input, under act-order. */
    PART_EMPTY_BIAS, /* AutoGPTQ saves one for a projection that has none. */
    PART_COUNT,
} PackedPart;

typedef struct {
    Shard *shard;
    const SafetensorsEntry *entry; /* NULL if there is no such tensor. */
} Stored;

/*
 * The place of a matrix in tensors that hold all of a layer's experts, as gpt-oss's do. Its rows
 * are every `row_step`th of its expert's, from `first_row` on.
 */
typedef struct {
    size_t expert_count; /* It is 0 if the tensors hold just the one matrix. */
    size_t expert;
    size_t first_row;
    size_t row_step;
} StackPlace;

typedef struct {
    Stored parts[PART_COUNT];
    StackPlace place;

    /* packed_settle() sets the fields below. */
    WeightFormat format;
    BitGrid codes; /* In a stack, this and the scales' shape cover all of the expert's rows. */
    BitGrid zeros;
    bool zeros_lack_one;
    bool has_transposed_scales;
    bool divides_by_scales; /* The format's scales are then the reciprocals, in float32. */
    DType stored_scale_dtype;
    Shape scale_shape;
    size_t group_rows;
    uint32_t *input_order; /* See ModuleData in model_data.h. */
} Packed;

/*
 * Finds which part of a quantised matrix a tensor is, or returns false. `suffix` is what follows
 * the module's name in the tensor's name.
 */
bool packed_find_part(const Quantization *quantization, const char *suffix,
                      const SafetensorsEntry *entry, PackedPart *part);

/* Whether a tensor only serves to quantise activations, or repeats what the config says. */
bool packed_is_unused(const Quantization *quantization, const char *name);

/* Returns the name of one of the matrix's tensors, or NULL if it has none. */
const char *packed_name(const Packed *packed);

/*
 * Checks the parts and works out their layout. Call it after all parts are attached, and free
 * `packed` whether or not it succeeds.
 */
Status packed_settle(Packed *packed, const Quantization *quantization, Shape shape);
void packed_free(Packed *packed);

/* Returns the bytes that a settled matrix's codes take in its file. */
size_t packed_stored_size(const Packed *packed);

/*
 * Reads a part into memory, or in a stack its expert's share. The caller frees `data` whether or
 * not this succeeds.
 */
Status packed_read_part(const Packed *packed, PackedPart part, uint8_t **data);
