#include "loader/model/tensor_source.h"

#include <stdlib.h>
#include <string.h>

#include "common/gather.h"
#include "common/hash.h"
#include "loader/quantized/packed_rows.h"

typedef struct {
    const Tensor *tensor;
    TensorSink sink;
    Hash hash;
    const Slice *slice;
    size_t next_row;
} Stream;

const char *slice_name(const Slice *slice)
{
    return slice->plain.entry != NULL ? slice->plain.entry->name : packed_name(&slice->packed);
}

static Status report_progress(const Tensor *tensor, TensorRows rows)
{
    const TensorSource *source = tensor->source;
    ModelReader *reader = source->reader;

    /* Each row counts for its share of the stored bytes, which may be packed closer. */
    size_t stored = source->stored_size;
    size_t share =
        stored * (rows.first + rows.count) / tensor->rows - stored * rows.first / tensor->rows;

    pthread_mutex_lock(&reader->progress_mutex);
    reader->bytes_read += share;
    Status status =
        reader->progress.report(reader->progress.context, reader->bytes_read, reader->bytes_total);
    pthread_mutex_unlock(&reader->progress_mutex);
    return status;
}

static Status pass_rows_on(void *context, TensorRows rows)
{
    Stream *stream = context;
    const TensorSource *source = stream->tensor->source;

    rows.first = stream->next_row;
    stream->next_row += rows.count;

    hash_bytes(&stream->hash, rows.data, rows.count * tensor_row_size(stream->tensor));
    if (stream->sink.receive != NULL) {
        TRY(stream->sink.receive(stream->sink.context, rows));
    }
    return source->reader->progress.report == NULL || source->has_digest
               ? success()
               : report_progress(stream->tensor, rows);
}

static Status handle_piece(void *context, Text piece)
{
    Stream *stream = context;
    const Tensor *tensor = stream->tensor;
    Stored stored = stream->slice->plain;
    TensorRows rows = {piece.data, stream->next_row, piece.size / tensor_row_size(tensor)};

    TRY(status_within(stored.shard->file.path, check_finite(stored.entry->name, tensor, rows)));
    return pass_rows_on(stream, rows);
}

/* A slice that is being gathered from the lines of a transposed matrix. */
typedef struct {
    const Slice *slice;
    Shape shape;
    char *rows;
    size_t next_column;
} Transposition;

static Status transpose_piece(void *context, Text piece)
{
    Transposition *job = context;
    size_t size = dtype_size(job->slice->dtype);
    size_t line_size = job->slice->transposed_rows * size;
    size_t lines = piece.size / line_size;
    const char *first = piece.data + job->slice->first_row * size % line_size;

    for (size_t row = 0; row < job->shape.rows; row++) {
        char *target = job->rows + (row * job->shape.columns + job->next_column) * size;
        const char *source = first + row * (job->slice->skips_rows ? 2 : 1) * size;

        gather_elements(job->slice->dtype, target, source, lines, job->slice->transposed_rows);
    }
    job->next_column += lines;
    return success();
}

static Status stream_transposed(Stream *stream)
{
    const Tensor *tensor = stream->tensor;
    const TensorSource *source = tensor->source;
    const Slice *slice = stream->slice;
    size_t line_size = slice->transposed_rows * dtype_size(slice->dtype);
    size_t matrix_size = line_size * tensor->columns;
    size_t size = tensor_size(tensor) / source->slice_count;
    Transposition job = {
        slice, {tensor->rows / source->slice_count, tensor->columns}, malloc(size)};
    FileRange range = {
        .file = &slice->plain.shard->file,
        .offset =
            slice->plain.entry->offset + slice->first_row / slice->transposed_rows * matrix_size,
        .size = matrix_size,
        .piece_size = READER_PIECE_LIMIT / line_size * line_size,
    };

    if (job.rows == NULL) {
        return out_of_memory("transposing an expert");
    }
    Status status = readers_stream(&source->reader->readers, &range, transpose_piece, &job);
    if (!failed(status)) {
        status = handle_piece(stream, (Text){job.rows, size});
    }
    free(job.rows);
    return status;
}

static Status stream_slice(Stream *stream)
{
    const Tensor *tensor = stream->tensor;
    const TensorSource *source = tensor->source;
    const Slice *slice = stream->slice;
    size_t row_size = tensor_row_size(tensor);

    if (is_quantized(tensor->format)) {
        return packed_read_rows(&slice->packed, (TensorSink){pass_rows_on, stream});
    }
    if (slice->transposed_rows > 0) {
        return stream_transposed(stream);
    }

    FileRange range = {
        .file = &slice->plain.shard->file,
        .offset = slice->plain.entry->offset + slice->first_row * row_size,
        .size = tensor_size(tensor) / source->slice_count,
        .piece_size = READER_PIECE_LIMIT / row_size * row_size,
    };
    return readers_stream(&source->reader->readers, &range, handle_piece, stream);
}

static Status stream_tensor(const Tensor *tensor, TensorSink sink)
{
    TensorSource *source = tensor->source;
    Stream stream = {.tensor = tensor, .sink = sink, .hash = hash_start()};
    Status status = success();

    for (size_t index = 0; index < source->slice_count && !failed(status); index++) {
        stream.slice = &source->slices[index];
        status = stream_slice(&stream);
    }
    Status hashed = hash_finish(&stream.hash, &source->digest);

    source->has_digest = !failed(status) && !failed(hashed);
    return failed(status) ? status : hashed;
}

void source_connect(TensorSource *source, ModelReader *reader, Tensor *tensor)
{
    source->reader = reader;
    source->stored_size = is_quantized(tensor->format)
                              ? source->slice_count * packed_stored_size(&source->slices[0].packed)
                              : tensor_size(tensor);
    reader->bytes_total += source->stored_size;

    tensor->stream = stream_tensor;
    tensor->source = source;
}

void source_free(TensorSource *source)
{
    for (size_t index = 0; index < source->slice_count; index++) {
        packed_free(&source->slices[index].packed);
    }
    free(source->slices);
    *source = (TensorSource){0};
}

Status source_digest(const Tensor *tensor, Digest *digest)
{
    const TensorSource *source = tensor->source;

    if (!source->has_digest) {
        TRY(stream_tensor(tensor, (TensorSink){0}));
    }
    *digest = source->digest;
    return success();
}
