/* Which fields of a config.json are applied, harmless or refused, and how to read common kinds. */
#pragma once

#include "loader/model/family.h"

/* Fails if a field asks for a model that cannot be served. */
Status config_refuse_fields(const json_t *object, const Family *family);

/* Other fields get only a warning, since transformers ignores them and tools leave many behind. */
void config_warn_of_other_fields(json_t *object, const Family *family);

/* The field must be absent, or one of `choices`, which are separated by spaces. */
Status config_check_choice(const json_t *object, const char *name, const char *choices,
                           const char *remedy);

/* On entry `value` holds the family's default, or 0 if the field is required. */
Status config_require_size(const json_t *object, const char *name, size_t most, size_t *value);

/* These two leave `value` as it is if the field is absent or not the family's. A count may be 0. */
Status config_get_flag(const json_t *object, const Family *family, const char *name, bool *value);
Status config_get_count(const json_t *object, const Family *family, const char *name, size_t most,
                        size_t *value);
