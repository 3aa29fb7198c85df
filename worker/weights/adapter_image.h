/*
 * An image is an adapter packed into one block in the back end's layout. It starts with an
 * AdapterSite for each site, and the data that those point to follows.
 */
#pragma once

#include "loader/adapter/adapter_data.h"
#include "worker/weights/model_weights.h"

/*
 * Packs an adapter in host memory, with sites that point into the packed block. On the CPU that
 * block is the resident adapter, and the back end releases it. A device with its own memory gets a
 * copy later, and the caller frees `image->data`.
 */
Status adapter_image_pack(const ModelWeights *model, const AdapterData *data, DeviceMemory *image);

/*
 * Updates the sites' pointers for a block that moves from address `from` to address `to`. An image
 * that waits on the host is based at 0, so that its pointers are offsets. No offset can be mistaken
 * for NULL, since the sites themselves come first.
 */
void adapter_sites_rebase(AdapterSite *sites, size_t count, uintptr_t from, uintptr_t to);
