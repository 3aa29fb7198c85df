/* The index of a safetensors file: which tensors it holds, and where. */
#pragma once

#include "common/json/json.h"
#include "common/tensor.h"
#include "loader/files/file.h"

#define MAX_SAFETENSORS_HEADER (16 * MEBIBYTE)

enum {
    MAX_SAFETENSORS_ENTRIES = 65536
};

typedef struct {
    const char *name;
    const char *dtype;
    const json_t *shape;
    size_t offset; /* The offset counts from the start of the file. */
    size_t size;
} SafetensorsEntry;

/* A zeroed index is empty. The entries are in file order and cover the file's data exactly. */
typedef struct {
    json_t *header;
    SafetensorsEntry *entries;
    size_t count;
} Safetensors;

/* The caller frees the index even if these fail. */
Status safetensors_parse(Text contents, Safetensors *index);
Status safetensors_read(const File *file, Safetensors *index);
void safetensors_free(Safetensors *index);

/*
 * Fills in the type and shape of an entry that we mean to use: a vector or matrix of f32, f16 or
 * bf16 that is not empty. Failures name the tensor.
 */
Status safetensors_describe(const SafetensorsEntry *entry, Tensor *tensor);

/*
 * Works like safetensors_describe() for an entry of three dimensions, which is `count` matrices of
 * one shape. `tensor` describes one of them.
 */
Status safetensors_describe_stack(const SafetensorsEntry *entry, size_t *count, Tensor *tensor);

/*
 * Fails unless the tensor has this shape. `authority` ends the message, and says what requires it.
 */
Status check_shape(const char *name, const Tensor *tensor, Shape expected, const char *authority);

Status check_finite(const char *name, const Tensor *tensor, TensorRows rows);
