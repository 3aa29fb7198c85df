#include "kernels/cuda/products.h"

/* An algorithm may rely on the alignment of the output, so its address is part of the shape. */
static ProductShape *find_shape(Products *products, const Product *product)
{
    for (size_t index = 0; index < products->count; index++) {
        const Product *known = &products->shapes[index].largest;

        if (known->weights.rows == product->weights.rows &&
            known->weights.columns == product->weights.columns &&
            formats_equal(known->weights.format, product->weights.format) &&
            known->output == product->output && known->output_stride == product->output_stride) {
            return &products->shapes[index];
        }
    }
    return NULL;
}

void products_add(Products *products, const Product *largest, bool is_head)
{
    ProductShape *shape = find_shape(products, largest);

    if (shape == NULL && products->count < MOST_SHAPES) {
        shape = &products->shapes[products->count++];
        shape->largest = *largest;
        shape->is_head = is_head;
    }
    if (shape != NULL && shape->sample_count < MOST_SAMPLES) {
        shape->samples[shape->sample_count++] = largest->weights.data;
    }
}

const Pin *products_find_pin(Products *products, const Product *product)
{
    static const Pin own_kernel;
    const ProductShape *shape = find_shape(products, product);
    size_t bucket = 0;

    while (bucket_rows(bucket) < product->row_count) {
        bucket++;
    }
    return shape != NULL ? &shape->pins[bucket] : &own_kernel;
}
