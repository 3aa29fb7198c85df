/*
 * A Hugging Face model folder, opened and checked against its config.
 *
 * Opening reads headers only. The weights stream from the files as the tensors are read: see
 * tensor_source.h.
 */
#pragma once

#include "common/digest.h"
#include "loader/model/model_data.h"
#include "loader/model/progress.h"
#include "loader/quantized/quantization.h"

typedef struct ModelFiles ModelFiles;

/*
 * `context` is the length of the longest sequence that will be served, or 0 for the model's
 * default.
 */
Status model_files_open(const char *folder, size_t context, Progress progress, ModelFiles **files);
void model_files_close(ModelFiles *files);

/* The results of these two functions last as long as `files`. */
const Quantization *model_files_quantization(const ModelFiles *files);
const ModelData *model_files_data(const ModelFiles *files);

/*
 * Reads any tensor that is still unread, checks that no file changed meanwhile, and gives the
 * model's digest.
 */
Status model_files_finish(ModelFiles *files, Digest *digest);
