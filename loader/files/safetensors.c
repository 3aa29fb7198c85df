#include "loader/files/safetensors.h"

#include <stdlib.h>
#include <string.h>

#define LENGTH_SIZE sizeof(uint64_t)

/* `start` is the file's first bytes, or as many as it has. */
static Status header_size(const char start[LENGTH_SIZE], size_t file_size, size_t *size)
{
    uint64_t length = 0;

    if (file_size < LENGTH_SIZE) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "%zu bytes is too short for a safetensors file; it may be truncated",
                       file_size);
    }
    memcpy(&length, start, sizeof length);

    if (length == 0) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "the file starts with zeros, so its copy is unfinished or was cut short");
    }
    if (length > MAX_SAFETENSORS_HEADER) {
        if (memcmp(start, "PK\3\4", 4) == 0 || memcmp(start, "\x80\x02", 2) == 0) {
            return failure(STATUS_UNIMPLEMENTED, "this is a pickle, not a safetensors file; "
                                                 "save it again with safe_serialization=True");
        }
        return failure(STATUS_INVALID_ARGUMENT,
                       "not a safetensors file, or its header is over the limit of %zu MiB",
                       MAX_SAFETENSORS_HEADER / MEBIBYTE);
    }
    if (length > file_size - LENGTH_SIZE) {
        return failure(STATUS_INVALID_ARGUMENT, "the file is truncated inside its header");
    }

    *size = (size_t)length;
    return success();
}

static Status parse_entry(const char *name, const json_t *fields, size_t data_start,
                          SafetensorsEntry *entry)
{
    const json_t *offsets = json_field(fields, "data_offsets");
    size_t begin = 0;
    size_t end = 0;

    entry->name = name;
    entry->dtype = json_string_value(json_field(fields, "dtype"));
    entry->shape = json_field(fields, "shape");

    if (entry->dtype == NULL || !json_is_array(entry->shape) || json_array_size(offsets) != 2 ||
        !json_as_index(json_array_get(offsets, 0), SIZE_MAX / 2, &begin) ||
        !json_as_index(json_array_get(offsets, 1), SIZE_MAX / 2, &end) || end < begin) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "tensor '%.200s' needs a valid dtype, shape and data_offsets", name);
    }

    entry->offset = data_start + begin;
    entry->size = end - begin;
    return success();
}

static int compare_places(const void *left, const void *right)
{
    const SafetensorsEntry *first = left;
    const SafetensorsEntry *second = right;

    if (first->offset != second->offset) {
        return first->offset < second->offset ? -1 : 1;
    }
    return (first->size > second->size) - (first->size < second->size);
}

static Status check_coverage(const Safetensors *index, size_t data_start, size_t file_size)
{
    size_t end = data_start;

    for (size_t number = 0; number < index->count; number++) {
        const SafetensorsEntry *entry = &index->entries[number];
        if (entry->offset != end) {
            return failure(STATUS_INVALID_ARGUMENT,
                           "tensor '%.200s' overlaps another or follows a gap", entry->name);
        }

        end += entry->size;
        if (end > file_size) {
            return failure(STATUS_INVALID_ARGUMENT,
                           "the file is truncated: it has %zu bytes, and tensor '%.200s' ends at "
                           "%zu; copy or download it again",
                           file_size, entry->name, end);
        }
    }
    if (end < file_size) {
        return failure(STATUS_INVALID_ARGUMENT, "%zu bytes follow the last tensor",
                       file_size - end);
    }
    return success();
}

static Status parse_header(Text header, size_t file_size, Safetensors *index)
{
    size_t data_start = LENGTH_SIZE + header.size;

    TRY(status_within("safetensors header",
                      json_parse_object(header, JSON_REJECT_DUPLICATES, &index->header)));
    json_object_del(index->header, "__metadata__");

    size_t count = json_object_size(index->header);
    if (count > MAX_SAFETENSORS_ENTRIES) {
        return failure(STATUS_INVALID_ARGUMENT, "%zu tensors is over the limit of %d", count,
                       MAX_SAFETENSORS_ENTRIES);
    }
    index->entries = calloc(count + 1, sizeof *index->entries);
    if (index->entries == NULL) {
        return out_of_memory("a tensor index");
    }

    const char *name = NULL;
    json_t *fields = NULL;
    json_object_foreach (index->header, name, fields) {
        TRY(parse_entry(name, fields, data_start, &index->entries[index->count++]));
    }

    qsort(index->entries, index->count, sizeof *index->entries, compare_places);
    return check_coverage(index, data_start, file_size);
}

Status safetensors_parse(Text contents, Safetensors *index)
{
    size_t size = 0;

    TRY(header_size(contents.data, contents.size, &size));
    return parse_header((Text){contents.data + LENGTH_SIZE, size}, contents.size, index);
}

Status safetensors_read(const File *file, Safetensors *index)
{
    char start[LENGTH_SIZE];
    size_t size = 0;

    TRY(file_read(file, 0, smaller(file->size, sizeof start), start));
    TRY(status_within(file->path, header_size(start, file->size, &size)));

    char *header = malloc(size + 1);
    if (header == NULL) {
        return out_of_memory("a safetensors header");
    }

    Status status = file_read(file, LENGTH_SIZE, size, header);
    if (!failed(status)) {
        status = status_within(file->path, parse_header((Text){header, size}, file->size, index));
    }
    free(header);
    return status;
}

void safetensors_free(Safetensors *index)
{
    json_decref(index->header);
    free(index->entries);
    *index = (Safetensors){0};
}

static Status parse_dtype(const SafetensorsEntry *entry, DType *dtype)
{
    static const char *const names[] = {
        [DTYPE_F32] = "F32",
        [DTYPE_F16] = "F16",
        [DTYPE_BF16] = "BF16",
    };

    for (size_t index = 0; index < COUNT_OF(names); index++) {
        if (strcmp(entry->dtype, names[index]) == 0) {
            *dtype = (DType)index;
            return success();
        }
    }
    return failure(STATUS_UNIMPLEMENTED,
                   "tensor '%.200s' has type %.20s; only F32, F16 and BF16 are supported, so use "
                   "an unquantised copy",
                   entry->name, entry->dtype);
}

/* Describes one of `count` matrices that fill the entry. */
static Status describe_matrices(const SafetensorsEntry *entry, size_t count, Shape shape,
                                Tensor *tensor)
{
    size_t size = 0;
    DType dtype = DTYPE_F32;

    TRY(parse_dtype(entry, &dtype));
    if (count == 0 || shape.rows == 0 || shape.columns == 0) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "tensor '%.200s' is empty; a sharded trainer (ZeRO-3, FSDP) must gather "
                       "its weights before saving",
                       entry->name);
    }
    if (!multiply_sizes(count * shape.rows, shape.columns * dtype_size(dtype), &size) ||
        size != entry->size) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "tensor '%.200s' has %zu bytes, which does not fit its shape and type",
                       entry->name, entry->size);
    }

    *tensor = (Tensor){.dtype = dtype, .rows = shape.rows, .columns = shape.columns};
    return success();
}

static bool get_dimension(const SafetensorsEntry *entry, size_t index, size_t *size)
{
    return json_as_index(json_array_get(entry->shape, index), UINT32_MAX, size);
}

Status safetensors_describe(const SafetensorsEntry *entry, Tensor *tensor)
{
    size_t dimensions = json_array_size(entry->shape);
    Shape shape = {.rows = 1};

    if (dimensions < 1 || dimensions > 2 || !get_dimension(entry, dimensions - 1, &shape.columns) ||
        (dimensions == 2 && !get_dimension(entry, 0, &shape.rows))) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "tensor '%.200s' has a shape that is neither a vector nor a matrix",
                       entry->name);
    }
    return describe_matrices(entry, 1, shape, tensor);
}

Status safetensors_describe_stack(const SafetensorsEntry *entry, size_t *count, Tensor *tensor)
{
    Shape shape = {0};

    if (json_array_size(entry->shape) != 3 || !get_dimension(entry, 0, count) ||
        !get_dimension(entry, 1, &shape.rows) || !get_dimension(entry, 2, &shape.columns)) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "tensor '%.200s' must have three dimensions, with a matrix for each expert",
                       entry->name);
    }
    return describe_matrices(entry, *count, shape, tensor);
}

Status check_shape(const char *name, const Tensor *tensor, Shape expected, const char *authority)
{
    if (tensor->rows != expected.rows || tensor->columns != expected.columns) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "tensor '%.200s' has shape [%zu, %zu], not [%zu, %zu]: %s", name,
                       tensor->rows, tensor->columns, expected.rows, expected.columns, authority);
    }
    return success();
}

Status check_finite(const char *name, const Tensor *tensor, TensorRows rows)
{
    if (!dtype_all_finite(tensor->dtype, rows.data, rows.count * tensor->columns)) {
        return failure(STATUS_INVALID_ARGUMENT,
                       "tensor '%.200s' holds NaN or infinite values; use a checkpoint from "
                       "before training diverged",
                       name);
    }
    return success();
}
