/* Server reflection, so that tools such as grpcurl need no .proto file. */
#include "proto/reflection.pb-c.h"
#include "worker/rpc/methods/descriptors.h"
#include "worker/rpc/methods/methods.h"
#include "worker/rpc/methods/wire.h"

#define ASKED(name) WIRE__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_##name
#define ANSWERED(name) WIRE__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_##name

typedef Wire__ServerReflectionResponse Response;

static const ProtoFile *file_named(Text name)
{
    for (const ProtoFile *file = proto_files; file->name != NULL; file++) {
        if (text_equals(name, text_of(file->name))) {
            return file;
        }
    }
    return NULL;
}

static const ProtoFile *file_with_symbol(Text name)
{
    for (const ProtoFile *file = proto_files; file->name != NULL; file++) {
        for (const char *const *symbol = file->symbols; *symbol != NULL; symbol++) {
            if (text_equals(name, text_of(*symbol))) {
                return file;
            }
        }
    }
    return NULL;
}

static Status send_not_found(Call *call, Response response)
{
    Wire__ErrorResponse error = WIRE__ERROR_RESPONSE__INIT;

    error.error_code = STATUS_NOT_FOUND;
    error.error_message = string_to_wire("no such file, symbol or extension");
    response.message_response_case = ANSWERED(ERROR_RESPONSE);
    response.error_response = &error;
    return call_send(call, &response.base);
}

static Status send_file(Call *call, Response response, const ProtoFile *file)
{
    if (file == NULL) {
        return send_not_found(call, response);
    }

    ProtobufCBinaryData descriptor = text_to_wire(file->descriptor);
    Wire__FileDescriptorResponse files = WIRE__FILE_DESCRIPTOR_RESPONSE__INIT;

    files.n_file_descriptor_proto = 1;
    files.file_descriptor_proto = &descriptor;
    response.message_response_case = ANSWERED(FILE_DESCRIPTOR_RESPONSE);
    response.file_descriptor_response = &files;
    return call_send(call, &response.base);
}

/* proto3 messages have no extensions. */
static Status send_extensions(Call *call, Response response, ProtobufCBinaryData type)
{
    if (file_with_symbol(text_from_wire(type)) == NULL) {
        return send_not_found(call, response);
    }

    Wire__ExtensionNumberResponse numbers = WIRE__EXTENSION_NUMBER_RESPONSE__INIT;

    numbers.base_type_name = type;
    response.message_response_case = ANSWERED(ALL_EXTENSION_NUMBERS_RESPONSE);
    response.all_extension_numbers_response = &numbers;
    return call_send(call, &response.base);
}

static Status send_services(Call *call, Response response)
{
    static const char *const names[] = {WORKER_SERVICE, HEALTH_SERVICE, REFLECTION_SERVICE,
                                        OLD_REFLECTION_SERVICE};
    Wire__ServiceResponse services[COUNT_OF(names)];
    Wire__ServiceResponse *pointers[COUNT_OF(names)];
    Wire__ListServiceResponse list = WIRE__LIST_SERVICE_RESPONSE__INIT;

    for (size_t index = 0; index < COUNT_OF(names); index++) {
        wire__service_response__init(&services[index]);
        services[index].name = string_to_wire(names[index]);
        pointers[index] = &services[index];
    }

    list.n_service = COUNT_OF(names);
    list.service = pointers;
    response.message_response_case = ANSWERED(LIST_SERVICES_RESPONSE);
    response.list_services_response = &list;
    return call_send(call, &response.base);
}

Status handle_reflection(const Serving *serving, Call *call, const void *message)
{
    (void)serving;
    const Wire__ServerReflectionRequest *request = message;
    Response response = WIRE__SERVER_REFLECTION_RESPONSE__INIT;

    response.valid_host = request->host;
    response.original_request = (Wire__ServerReflectionRequest *)request;

    switch (request->message_request_case) {
    case ASKED(LIST_SERVICES):
        return send_services(call, response);
    case ASKED(FILE_BY_FILENAME):
        return send_file(call, response, file_named(text_from_wire(request->file_by_filename)));
    case ASKED(FILE_CONTAINING_SYMBOL):
        return send_file(call, response,
                         file_with_symbol(text_from_wire(request->file_containing_symbol)));
    case ASKED(ALL_EXTENSION_NUMBERS_OF_TYPE):
        return send_extensions(call, response, request->all_extension_numbers_of_type);
    default:
        return send_not_found(call, response);
    }
}
