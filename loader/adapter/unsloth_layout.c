#include "loader/adapter/unsloth_layout.h"

#define GROUPED "grouped_by_expert"

/* Returns the object in `source` that has the order for a parameter, or NULL. */
static const json_t *record_for(const json_t *source, const char *parameter)
{
    const json_t *own =
        json_field(json_field(json_field(source, UNSLOTH_DETAIL_FIELD), "parameters"), parameter);

    return json_field(own, UNSLOTH_ORDER_FIELD) != NULL      ? own
           : json_field(source, UNSLOTH_ORDER_FIELD) != NULL ? source
                                                             : NULL;
}

Status unsloth_groups_columns(const AdapterConfig *config, const char *parameter, bool *is_grouped)
{
    /* Unsloth keeps a copy of its record here, since PEFT drops unknown fields when it saves. */
    const json_t *mapping = json_field(config->fields, "auto_mapping");
    const json_t *source = record_for(config->fields, parameter) != NULL ? config->fields : mapping;
    const json_t *record = record_for(source, parameter);
    const json_t *detail = json_field(source, UNSLOTH_DETAIL_FIELD);

    *is_grouped = json_field_is(record, UNSLOTH_ORDER_FIELD, GROUPED);

    if (record == NULL && !json_is_unset(json_field(mapping, "unsloth_fixed"))) {
        return failure(STATUS_UNIMPLEMENTED,
                       "Unsloth saved this adapter without '" UNSLOTH_ORDER_FIELD
                       "', and has used two orders for the experts' lora_B; "
                       "set that field in the config to \"" GROUPED
                       "\" if unsloth_zoo 2026.9.5 or older trained it under transformers 5, and "
                       "otherwise to \"rank_major\"");
    }
    if (json_field(detail, "lora_A_layout") != NULL &&
        !json_field_is(detail, "lora_A_layout", GROUPED)) {
        return json_unsupported_field(detail, "lora_A_layout", "it must be \"" GROUPED "\"");
    }
    return record == NULL || *is_grouped || json_field_is(record, UNSLOTH_ORDER_FIELD, "rank_major")
               ? success()
               : json_unsupported_field(record, UNSLOTH_ORDER_FIELD,
                                        "it must be \"rank_major\" or \"" GROUPED "\"");
}
