#include "worker/text/tokenizer/template.h"

enum {
    MAX_TEMPLATE_TOKENS = 64
};

static Status add_special(const json_t *step, const json_t *special, IdList *side)
{
    const json_t *known = json_field(step, "special_tokens");
    const char *name = json_text(json_field(special, "id")).data;
    const json_t *ids = json_field(json_field(known, name), "ids");

    if (!json_is_array(ids)) {
        return json_wrong_field(known, name, "a special token with its ids");
    }

    for (size_t index = 0; index < json_array_size(ids); index++) {
        size_t id = 0;
        if (!json_as_index(json_array_get(ids, index), MAX_TOKEN_ID, &id) ||
            side->count == MAX_TEMPLATE_TOKENS) {
            return json_wrong_field(known, name, "a special token with a few valid ids");
        }
        TRY(id_list_push(side, (uint32_t)id));
    }
    return success();
}

static Status parse_single(const json_t *step, Template *template)
{
    const json_t *parts = json_field(step, "single");
    size_t texts = 0;

    for (size_t index = 0; index < json_array_size(parts); index++) {
        const json_t *part = json_array_get(parts, index);

        if (json_field(part, "Sequence") != NULL) {
            texts++;
        } else {
            TRY(add_special(step, json_field(part, "SpecialToken"),
                            texts == 0 ? &template->before : &template->after));
        }
    }
    return texts == 1 ? success()
                      : json_unsupported_field(step, "single", "it must hold the text once");
}

static Status parse_pair(const json_t *step, PairTemplate *pair)
{
    const json_t *parts = json_field(step, "pair");
    IdList *sides[] = {&pair->before, &pair->between, &pair->after};
    size_t texts = 0;

    for (size_t index = 0; index < json_array_size(parts); index++) {
        const json_t *part = json_array_get(parts, index);
        const json_t *text = json_field(part, "Sequence");

        if (text == NULL) {
            TRY(add_special(step, json_field(part, "SpecialToken"), sides[texts]));
        } else if (texts < 2 && json_field_is(text, "id", texts == 0 ? "A" : "B")) {
            texts++;
        } else {
            return json_wrong_field(step, "pair", "A and then B");
        }
    }
    return texts == 2 ? success() : json_wrong_field(step, "pair", "A and then B");
}

/* Only rerankers use pairs, so a bad one does not keep a model from loading. */
static Status parse_step(const json_t *step, Template *template)
{
    TRY(parse_single(step, template));
    Status status = parse_pair(step, &template->pair);

    template->pair.is_unusable = failed(status);
    return status.cause == CAUSE_OUT_OF_MEMORY ? status : success();
}

Status template_parse(const json_t *stage, Template *template)
{
    Steps steps = {0};
    bool has_template = false;

    TRY(steps_collect(stage, "processors", &steps));

    for (size_t index = 0; index < steps.count; index++) {
        const json_t *step = steps.items[index];

        if (json_field_is(step, "type", "TemplateProcessing") && !has_template) {
            TRY(parse_step(step, template));
            has_template = true;
        } else if (!json_field_is(step, "type", "ByteLevel")) { /* ByteLevel only moves offsets. */
            return json_unsupported_field(step, "type",
                                          "it must be ByteLevel or one TemplateProcessing");
        }
    }
    return success();
}

void template_free(Template *template)
{
    id_list_free(&template->before);
    id_list_free(&template->after);
    id_list_free(&template->pair.before);
    id_list_free(&template->pair.between);
    id_list_free(&template->pair.after);
}
