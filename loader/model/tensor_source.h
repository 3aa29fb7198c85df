/*
 * Streams a model's tensors from its files. On the way they are checked for NaN and hashed.
 * Different tensors may be read by different threads at once.
 */
#pragma once

#include "common/digest.h"
#include "loader/files/reader.h"
#include "loader/model/progress.h"
#include "loader/quantized/packed.h"

/* What the sources of one model share. */
typedef struct {
    Readers readers;

    pthread_mutex_t progress_mutex; /* Guards `bytes_read`, and the calls of `progress`. */
    Progress progress;
    size_t bytes_read;
    size_t bytes_total;
} ModelReader;

/* The place in the files of one expert's rows of a stack, or of all rows of any other tensor. */
typedef struct {
    Stored plain; /* The tensor that has the rows, unless they are quantised. */
    DType dtype;
    size_t first_row; /* The rows before these in that tensor, if it holds several slices. */

    /*
     * Unless this is 0, each run of this many rows is stored transposed, and `first_row` counts as
     * if it were not.
     */
    size_t transposed_rows;
    bool skips_rows; /* The slice has every second of those transposed rows. */

    Packed packed;
} Slice;

/* Returns the name of a tensor that a slice is read from, or NULL if the files have none. */
const char *slice_name(const Slice *slice);

/* The slices of one tensor, which all have the same shape and format. */
typedef struct {
    Slice *slices;
    size_t slice_count;

    /* The fields below are private. */
    ModelReader *reader;
    size_t stored_size;
    Digest digest;
    bool has_digest;
} TensorSource;

/* Makes `tensor`, which has its shape and format, stream from `source`. */
void source_connect(TensorSource *source, ModelReader *reader, Tensor *tensor);
void source_free(TensorSource *source);

/* Gives the digest of a connected tensor's rows. It reads them unless that has been done. */
Status source_digest(const Tensor *tensor, Digest *digest);
