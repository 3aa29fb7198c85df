#include "loader/model/scale_config.h"

/* Leaves `value` as it is if the family has no such field. */
static Status parse_scale(const json_t *object, const Family *family, const char *name,
                          double *value)
{
    if (!family_reads(family, name) || json_field(object, name) == NULL) {
        return success();
    }
    TRY(json_get_number(object, name, value));
    return *value >= 1e-9 && *value <= 1e9
               ? success()
               : json_wrong_field(object, name, "a positive number from 1e-9 to 1e9");
}

/* Null turns off a cap that the family has by default. */
static Status parse_cap(const json_t *object, const Family *family, const char *name,
                        double family_default, float *cap)
{
    double value = json_object_get(object, name) == NULL ? family_default : 0;

    TRY(parse_scale(object, family, name, &value));
    *cap = (float)value;
    return success();
}

Status scales_parse(const json_t *object, const Family *family, ModelConfig *config)
{
    Scales *scales = &config->scales;
    double embedding = family->scales_embedding ? sqrt((double)config->hidden_size) : 1;
    double attention = family->defaults.attention_scale > 0 ? family->defaults.attention_scale : 1;
    double attention_square = 256; /* Gemma divides scores by the square root of this. */
    double residual = 1;
    double logit_divisor = 1;

    TRY(parse_scale(object, family, "embedding_multiplier", &embedding));
    TRY(parse_scale(object, family, "attention_multiplier", &attention));
    TRY(parse_scale(object, family, "query_pre_attn_scalar", &attention_square));
    TRY(parse_scale(object, family, "residual_multiplier", &residual));
    TRY(parse_scale(object, family, "logits_scaling", &logit_divisor));

    *scales = usual_scales(config->head_size);
    scales->embedding = (float)embedding;
    scales->residual = (float)residual;
    scales->logits = (float)(1 / logit_divisor);
    scales->norm_offset = family->has_centred_norms ? 1 : 0;

    if (family_reads(family, "attention_multiplier") || family->defaults.attention_scale > 0) {
        scales->attention = (float)attention;
    } else if (family_reads(family, "query_pre_attn_scalar")) {
        scales->attention = (float)(1 / sqrt(attention_square));
    }

    TRY(parse_cap(object, family, "attn_logit_softcapping", family->defaults.attention_cap,
                  &scales->attention_cap));
    return parse_cap(object, family, "final_logit_softcapping", family->defaults.logit_cap,
                     &scales->logit_cap);
}
