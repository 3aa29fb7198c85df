#include "loader/files/json_file.h"

#include "loader/files/file.h"

Status json_use_file(const char *path, size_t limit, Status (*use)(void *context, json_t *object),
                     void *context)
{
    Buffer contents = {0};
    TRY(file_read_all(path, limit, &contents));

    json_t *object = NULL;
    Status status = json_parse_config(path, text_of_buffer(&contents), &object);
    buffer_free(&contents);

    if (!failed(status)) {
        status = use(context, object);
    }
    json_decref(object);
    return status_within(path, status);
}
