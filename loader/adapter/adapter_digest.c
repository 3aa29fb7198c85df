#include "loader/adapter/adapter_digest.h"

#include "common/cancellation.h"
#include "common/hash.h"
#include "common/sizes.h"
#include "loader/adapter/adapter_keys.h"

#define PART_SIZE (8 * MEBIBYTE)

typedef struct {
    Hash *hash;
    size_t row_size;
} RowHasher;

static Status hash_in_parts(void *context, TensorRows rows)
{
    const RowHasher *hasher = context;
    Text bytes = {rows.data, rows.count * hasher->row_size};

    for (size_t done = 0; done < bytes.size; done += PART_SIZE) {
        TRY(cancellation_check());
        hash_bytes(hasher->hash, bytes.data + done, smaller(bytes.size - done, PART_SIZE));
    }
    return success();
}

static Status hash_update(Hash *hash, const Module *module, ModuleUpdate *update)
{
    for (Role role = 0; role < ROLE_COUNT; role++) {
        const Tensor *tensor = update_tensor(update, role);
        if (!tensor_exists(tensor)) {
            continue;
        }

        hash_tensor_header(hash, adapter_key_name(module, role).text, tensor);
        RowHasher hasher = {hash, tensor_row_size(tensor)};
        TRY(tensor_read(tensor, (TensorSink){hash_in_parts, &hasher}));

        if (role == ROLE_LORA_B) {
            hash_bytes(hash, &update->scale, sizeof update->scale);
        } else if (role == ROLE_TOKEN_ROWS) {
            hash_bytes(hash, update->token_ids.items, update->token_ids.count * sizeof(uint32_t));
        }
    }
    return success();
}

Status adapter_digest(const AdapterData *adapter, const ModelTable *table, Digest *digest)
{
    Hash hash = hash_start();
    Status status = success();

    hash_string(&hash, "polylora adapter 1");
    for (size_t site = 0; site < adapter->site_count && !failed(status); site++) {
        status = hash_update(&hash, &table->modules[site], &adapter->updates[site]);
    }
    if (adapter->invocation.count > 0) {
        hash_string(&hash, "alora_invocation_tokens");
        hash_bytes(&hash, adapter->invocation.items, adapter->invocation.count * sizeof(uint32_t));
    }

    Status finished = hash_finish(&hash, digest);
    return failed(status) ? status : finished;
}

Status blend_digest(const WeightedDigest *parts, size_t count, Digest *digest)
{
    Hash hash = hash_start();

    hash_string(&hash, "polylora blend 1");
    for (const WeightedDigest *part = parts; part < parts + count; part++) {
        float weight = part->weight != 0 ? part->weight : 0; /* JSON may spell zero as -0. */

        hash_bytes(&hash, &part->digest, sizeof part->digest);
        hash_bytes(&hash, &weight, sizeof weight);
    }
    return hash_finish(&hash, digest);
}
