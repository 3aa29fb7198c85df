/* The digests that identify adapters and blends. */
#pragma once

#include "loader/adapter/adapter_data.h"
#include "loader/model/model_table.h"

/*
 * Hashes an adapter's tensors and scales, whatever their spelling or order in the file. Handles
 * come from this digest and are equal in every release, so it must not change. docs/adapters.md
 * lists the bytes that are hashed.
 */
Status adapter_digest(const AdapterData *adapter, const ModelTable *table, Digest *digest);

typedef struct {
    Digest digest;
    float weight;
} WeightedDigest;

/*
 * A blend's digest is made of its parts' digests and weights. Its own tensors are not hashed, since
 * they are built from the device's copies, which may be rounded. This digest must not change
 * either.
 */
Status blend_digest(const WeightedDigest *parts, size_t count, Digest *digest);
