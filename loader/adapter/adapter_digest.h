#pragma once

#include "loader/adapter/adapter_data.h"
#include "loader/model/model_table.h"

/*
 * The hash of an adapter's tensors and scales, whatever their spelling or order in the file.
 * Handles come from it and are equal in every release, so it must not change. docs/adapters.md
 * gives the bytes.
 */
Status adapter_digest(const AdapterData *adapter, const ModelTable *table, Digest *digest);

typedef struct {
    Digest digest;
    float weight;
} WeightedDigest;

/*
 * A blend's comes from its parts' and not from its own tensors, since those are made of what the
 * device has, which may be rounded. It must not change either.
 */
Status blend_digest(const WeightedDigest *parts, size_t count, Digest *digest);
