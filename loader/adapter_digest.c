#include "loader/adapter_digest.h"

#include "loader/adapter_keys.h"
#include "loader/hash.h"

static void hash_update(Hash *hash, size_t site, ModuleUpdate *update)
{
    for (Role role = 0; role < ROLE_COUNT; role++) {
        const Tensor *tensor = update_tensor(update, role);
        if (!tensor_exists(tensor)) {
            continue;
        }

        hash_tensor_header(hash, adapter_key_name(site, role).text, tensor);
        hash_bytes(hash, tensor->data, tensor_size(tensor));

        if (role == ROLE_LORA_B) {
            hash_bytes(hash, &update->scale, sizeof update->scale);
        } else if (role == ROLE_TOKEN_ROWS) {
            hash_bytes(hash, update->token_ids.items, update->token_ids.count * sizeof(uint32_t));
        }
    }
}

Status adapter_digest(const AdapterData *adapter, Digest *digest)
{
    Hash hash = hash_start();

    hash_string(&hash, "polylora adapter 1");
    for (size_t site = 0; site < adapter->site_count; site++) {
        hash_update(&hash, site, &adapter->updates[site]);
    }
    return hash_finish(&hash, digest);
}
