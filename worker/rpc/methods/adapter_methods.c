/* LoadAdapter and UnloadAdapter. */
#include "worker/rpc/methods/adapter_methods.h"

#include <stdlib.h>

#include "worker/rpc/methods/methods.h"
#include "worker/rpc/methods/wire.h"
#include "worker/text/jinja/jinja.h"

void adapter_to_wire(Catalogue *catalogue, const char *name, AdapterFacts facts,
                     WireAdapter *adapter)
{
    Wire__Adapter *message = &adapter->message;

    adapter->digest = digest_hex(&facts.content.digest);
    wire__adapter__init(message);
    message->name = string_to_wire(name);
    message->handle = facts.content.handle;
    message->digest = string_to_wire(adapter->digest.text);
    message->max_rank = (uint32_t)facts.content.max_rank;
    message->size_bytes = facts.content.size_bytes;
    message->label_count = (uint32_t)facts.content.label_count;
    message->resident = facts.is_resident;

    adapter->format = catalogue_version(catalogue, name).format;
    adapter->fingerprint = fingerprint_of(&facts.content.digest, adapter->format);
    message->system_fingerprint = string_to_wire(adapter->fingerprint.text);
    if (adapter->format != NULL) {
        message->n_end_tokens = text_format_end_tokens(adapter->format)->count;
        message->end_tokens = text_format_end_tokens(adapter->format)->items;
        message->n_invocation_tokens = text_format_invocation(adapter->format)->count;
        message->invocation_tokens = text_format_invocation(adapter->format)->items;
    }
}

void wire_adapter_free(WireAdapter *adapter)
{
    text_format_release(adapter->format);
}

static Status take_text_files(const Wire__AdapterFiles *wire, TextFiles *files)
{
    Text template = text_from_wire(wire->chat_template);

    for (size_t index = 0; index < wire->n_text_files; index++) {
        TRY(text_files_put(files, text_from_wire(wire->text_files[index]->name),
                           text_from_wire(wire->text_files[index]->contents)));
    }
    if (template.size == 0) {
        return success();
    }
    TRY(jinja_check_source(template));
    return text_files_put(files, text_of(text_file_name(TEXT_FILE_TEMPLATE)), template);
}

/* What a LoadRequest points to. */
typedef struct {
    TextFiles text_files;
    BlendPart parts[MAX_BLEND_PARTS];
    char (*part_names)[MAX_ADAPTER_NAME + 1];
} LoadStorage;

static Status read_blend(const Wire__Blend *wire, LoadStorage *storage, Recipe *recipe)
{
    TRY(recipe_check_count(wire->n_parts));
    storage->part_names = calloc(wire->n_parts, sizeof *storage->part_names);
    if (storage->part_names == NULL) {
        return out_of_memory("a blend");
    }

    for (size_t index = 0; index < wire->n_parts; index++) {
        char *name = storage->part_names[index];

        TRY(status_of_item(
            "blend", index,
            string_from_wire(wire->parts[index]->name, "name", MAX_ADAPTER_NAME, name)));
        storage->parts[index] = (BlendPart){name, wire->parts[index]->weight};
    }
    *recipe = (Recipe){storage->parts, wire->n_parts};
    return success();
}

static Status load_adapter(const Serving *serving, Call *call,
                           const Wire__LoadAdapterRequest *request, LoadStorage *storage)
{
    char name[MAX_ADAPTER_NAME + 1];
    Path path;
    LoadRequest load = {
        name,
        {.options = {request->alpha, request->alpha_is_rank, request->allow_other_base}},
        .is_confined = true,
        .replace = request->replace,
        .pin = request->pin,
        .is_temporary = request->temporary};

    TRY(string_from_wire(request->name, "name", MAX_ADAPTER_NAME, name));
    if (request->source_case == WIRE__LOAD_ADAPTER_REQUEST__SOURCE_FILES) {
        load.source.config_json = text_from_wire(request->files->config_json);
        load.source.safetensors = text_from_wire(request->files->safetensors);
        load.source.text_files = &storage->text_files;
        TRY(take_text_files(request->files, &storage->text_files));
    } else if (request->source_case == WIRE__LOAD_ADAPTER_REQUEST__SOURCE_BLEND) {
        TRY(read_blend(request->blend, storage, &load.blend));
    } else if (request->source_case == WIRE__LOAD_ADAPTER_REQUEST__SOURCE_PATH &&
               request->path.len > 0) {
        TRY(string_from_wire(request->path, "path", sizeof path.text - 1, path.text));
        load.source.path = path.text;
    } else {
        return failure(STATUS_INVALID_ARGUMENT, "the request needs a 'path', 'files' or a 'blend'");
    }

    AdapterFacts facts;
    WireAdapter response;
    TRY(catalogue_load(serving->catalogue, &load, &facts));
    adapter_to_wire(serving->catalogue, name, facts, &response);

    Status status = call_reply(call, &response.message.base);
    wire_adapter_free(&response);
    return status;
}

Status handle_load_adapter(const Serving *serving, Call *call, const void *message)
{
    LoadStorage storage = {0};
    Status status = load_adapter(serving, call, message, &storage);

    text_files_free(&storage.text_files);
    free(storage.part_names);
    return status;
}

Status handle_unload_adapter(const Serving *serving, Call *call, const void *message)
{
    const Wire__UnloadAdapterRequest *request = message;
    Wire__UnloadAdapterResponse response = WIRE__UNLOAD_ADAPTER_RESPONSE__INIT;
    char name[MAX_ADAPTER_NAME + 1];

    TRY(string_from_wire(request->name, "name", MAX_ADAPTER_NAME, name));
    TRY(catalogue_unload(serving->catalogue, name));
    return call_reply(call, &response.base);
}
