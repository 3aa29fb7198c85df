#include "loader/adapter_digest.h"

#include "common/cancellation.h"
#include "common/sizes.h"
#include "loader/adapter_keys.h"
#include "loader/hash.h"

#define PART_SIZE (8 * MEBIBYTE)

static Status hash_in_parts(Hash *hash, Text bytes)
{
    for (size_t done = 0; done < bytes.size; done += PART_SIZE) {
        TRY(cancellation_check());
        hash_bytes(hash, bytes.data + done, smaller(bytes.size - done, PART_SIZE));
    }
    return success();
}

static Status hash_update(Hash *hash, size_t site, ModuleUpdate *update)
{
    for (Role role = 0; role < ROLE_COUNT; role++) {
        const Tensor *tensor = update_tensor(update, role);
        if (!tensor_exists(tensor)) {
            continue;
        }

        hash_tensor_header(hash, adapter_key_name(site, role).text, tensor);
        TRY(hash_in_parts(hash, (Text){tensor->data, tensor_size(tensor)}));

        if (role == ROLE_LORA_B) {
            hash_bytes(hash, &update->scale, sizeof update->scale);
        } else if (role == ROLE_TOKEN_ROWS) {
            hash_bytes(hash, update->token_ids.items, update->token_ids.count * sizeof(uint32_t));
        }
    }
    return success();
}

Status adapter_digest(const AdapterData *adapter, Digest *digest)
{
    Hash hash = hash_start();
    Status status = success();

    hash_string(&hash, "polylora adapter 1");
    for (size_t site = 0; site < adapter->site_count && !failed(status); site++) {
        status = hash_update(&hash, site, &adapter->updates[site]);
    }

    Status finished = hash_finish(&hash, digest);
    return failed(status) ? status : finished;
}
