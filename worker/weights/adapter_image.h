/*
 * An adapter as one block in the back end's own layout: its AdapterSite for each site, and then
 * all that those point to.
 */
#pragma once

#include "loader/adapter/adapter_data.h"
#include "worker/weights/model_weights.h"

/*
 * Packs an adapter in host memory. On the CPU that is the resident adapter, which the back end
 * releases. A device with its own memory gets a copy later, and the caller frees `image->data`.
 * Either way, the sites point into the block where it is now.
 */
Status adapter_image_pack(const ModelWeights *model, const AdapterData *data, DeviceMemory *image);

/*
 * For a block that moves from `from` to `to`. An image that waits on the host is at 0, so that its
 * pointers are offsets. None is then NULL by accident, since the sites come first.
 */
void adapter_sites_rebase(AdapterSite *sites, size_t count, uintptr_t from, uintptr_t to);
