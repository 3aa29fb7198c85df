/*
 * A model's digest covers everything that decides its outputs, but not how its files are sharded.
 */
#pragma once

#include "common/digest.h"
#include "loader/model/model_data.h"

/* Gives the digest of a tensor's rows. */
typedef Status (*TensorDigester)(const Tensor *tensor, Digest *digest);

Status model_digest(const ModelData *data, TensorDigester digest_of, Digest *digest);
