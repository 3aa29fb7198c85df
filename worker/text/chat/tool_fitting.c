#include "worker/text/chat/tool_fitting.h"

#include "worker/text/chat/wording.h"

/* Returns a copy of the object with one field set, or NULL. Takes ownership of `value`. */
static json_t *with_field(json_t *object, const char *name, json_t *value)
{
    json_t *copy = json_copy_or_empty(object);

    json_object_put(&copy, text_of(name), value);
    return copy;
}

static bool has_refused_default(Probe *probe, const json_t *property)
{
    const json_t *value = json_object_get(property, "default");

    return value != NULL && !json_is_string(value) &&
           (json_field(property, "enum") != NULL || json_field(property, "oneOf") != NULL) &&
           probe_finds(probe, REFUSES_DEFAULTS_OF_CHOICES);
}

/* Each of the following functions returns a new reference, or NULL if out of memory. */
static json_t *spell_default(const Chat *chat, json_t *property)
{
    Writing json = {0};
    Status status = wording_write_json(chat, json_object_get(property, "default"), &json);
    json_t *spelling = failed(status) ? NULL : json_stringn(json.text.data, json.text.size);

    writing_free(&json);
    return with_field(property, "default", spelling);
}

static json_t *fit_properties(Probe *probe, const Chat *chat, json_t *properties)
{
    json_t *fitted = json_incref(properties);

    for (void *field = json_object_iter(properties); field != NULL && fitted != NULL;
         field = json_object_iter_next(properties, field)) {
        if (!has_refused_default(probe, json_object_iter_value(field))) {
            continue;
        }
        if (fitted == properties) {
            fitted = json_copy_or_empty(properties);
            json_decref(properties);
        }
        json_object_put(&fitted,
                        (Text){json_object_iter_key(field), json_object_iter_key_len(field)},
                        spell_default(chat, json_object_iter_value(field)));
    }
    return fitted;
}

static json_t *fit_tool(Probe *probe, const Chat *chat, json_t *tool)
{
    json_t *function = json_field(tool, "function");
    json_t *parameters = json_field(function, "parameters");
    json_t *properties = json_field(parameters, "properties");

    if (!json_is_object(function)) {
        return json_incref(tool);
    }

    json_t *fitted = json_copy_or_empty(function);
    if (json_field(function, "description") == NULL &&
        probe_finds(probe, REFUSES_UNDESCRIBED_TOOLS)) {
        json_object_put(&fitted, text_of("description"), json_string(""));
    }
    if (json_is_object(properties)) {
        json_object_put(
            &fitted, text_of("parameters"),
            with_field(parameters, "properties", fit_properties(probe, chat, properties)));
    }
    return with_field(tool, "function", fitted);
}

Status tools_fit(Probe *probe, Chat *chat)
{
    json_t *tools = json_array();

    for (size_t index = 0; index < json_array_size(chat->tools); index++) {
        json_list_append(&tools, fit_tool(probe, chat, json_array_get(chat->tools, index)));
    }
    json_decref(chat->tools);
    chat->tools = tools;
    return tools != NULL ? success() : out_of_memory("the tools");
}
