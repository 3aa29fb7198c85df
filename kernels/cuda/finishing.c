/*
 * What follows a base product: own weights, LoRA, gains, biases and the gate. Which kernels run
 * depends on the kinds of adapter in the batch, never on their number.
 */
#include "kernels/cuda/state.h"

static LoraLaunch lora_of(const Cuda *cuda, const Tiles *tiles, const Projection *projection)
{
    size_t inputs = projection->input.width;
    size_t most_slices = SHRUNK_SLOTS / projection->part_count;
    size_t width = round_up(divide_up(inputs, most_slices), SLICE_UNIT);

    return (LoraLaunch){
        .projection = *projection,
        .tiles = tiles->tiles,
        .tile_count = tiles->count,
        .most_blocks = tiles->most_blocks,
        .slice_count = (uint32_t)divide_up(inputs, width),
        .slice_width = (uint32_t)width,
        .shrunk = cuda->shrunk,
    };
}

static void apply_own_weights(Cuda *cuda, const RowsLaunch *rows)
{
    if (rows->sites != NULL) {
        cuda_note_launch(cuda, launch_own_weights(rows, cuda_queue(cuda)));
    }
}

static void finish(Cuda *cuda, const RowsLaunch *rows)
{
    bool has_work = rows->sites != NULL || rows->projection.gated.width > 0;

    for (size_t part = 0; part < rows->projection.part_count; part++) {
        has_work |= rows->projection.biases[part] != NULL;
    }
    if (has_work) {
        cuda_note_launch(cuda, launch_finish(rows, cuda_queue(cuda)));
    }
}

/* Expanding also finishes the rows. */
static void adapt_narrow(Cuda *cuda, const Tiles *tiles, const RowsLaunch *rows,
                         bool follows_own_product)
{
    LoraLaunch lora = lora_of(cuda, tiles, &rows->projection);
    uint32_t small_count = tiles->small_count;

    lora.has_input_at_start = follows_own_product && cuda->tuning.shrinks_early;
    cuda_note_launch(cuda, launch_shrink(&lora, cuda_queue(cuda)));
    apply_own_weights(cuda, rows);

    if (small_count > 0) {
        lora.tile_count = small_count;
        cuda_note_launch(cuda, launch_expand_small(&lora, cuda_queue(cuda)));
    }
    if (small_count < tiles->count) {
        lora.tiles += small_count;
        lora.tile_count = tiles->count - small_count;
        cuda_note_launch(cuda, launch_expand_large(&lora, cuda_queue(cuda)));
    }
}

static void adapt_floats(Cuda *cuda, const Tiles *tiles, const RowsLaunch *rows)
{
    LoraLaunch lora = lora_of(cuda, tiles, &rows->projection);

    apply_own_weights(cuda, rows);
    cuda_note_launch(cuda, launch_float_lora(&lora, cuda_queue(cuda)));
    finish(cuda, rows);
}

void cuda_finish_rows(Cuda *cuda, const RowsLaunch *rows, const Tiles *tiles,
                      bool follows_own_product)
{
    if (tiles == NULL) {
        apply_own_weights(cuda, rows);
        finish(cuda, rows);
    } else if (cuda_is_narrow(cuda)) {
        adapt_narrow(cuda, tiles, rows, follows_own_product);
    } else {
        adapt_floats(cuda, tiles, rows);
    }
}
