#include "loader/files/text_files.h"

#include <string.h>

#include "common/hash.h"
#include "common/utf8.h"

static const char *const names[TEXT_FILE_COUNT] = {TEXT_FILE_NAMES};

const char *text_file_name(TextFile file)
{
    return names[file];
}

static size_t size_limit(TextFile file)
{
    return file == TEXT_FILE_TOKENIZER ? MAX_TOKENIZER_SIZE : MAX_CONFIG_SIZE;
}

bool is_file_fault(Status status)
{
    return status.code == STATUS_INVALID_ARGUMENT || status.code == STATUS_PERMISSION_DENIED ||
           status.code == STATUS_NOT_FOUND;
}

Status text_files_read(const PinnedFolder *folder, TextFiles *files)
{
    text_files_free(files);

    for (TextFile file = 0; file < TEXT_FILE_COUNT; file++) {
        if (!folder_has(folder->path.text, names[file])) {
            continue;
        }

        Status status =
            adapter_roots_read_below(folder, names[file], size_limit(file), &files->contents[file]);
        if (is_file_fault(status)) {
            files->faults[file] = status_without_path(names[file], status);
        } else {
            TRY(status);
        }
    }
    return success();
}

void text_files_free(TextFiles *files)
{
    for (TextFile file = 0; file < TEXT_FILE_COUNT; file++) {
        buffer_free(&files->contents[file]);
        files->faults[file] = success();
    }
}

Status text_files_put(TextFiles *files, Text name, Text contents)
{
    TextFile file = 0;

    while (file < TEXT_FILE_COUNT && !text_equals(name, text_of(names[file]))) {
        file++;
    }
    if (file == TEXT_FILE_COUNT) {
        return failure(STATUS_INVALID_ARGUMENT, "'%.*s' is not a file that is read for an adapter",
                       (int)smaller(name.size, NAME_MAX), name.data);
    }
    if (contents.size > size_limit(file)) {
        return failure(STATUS_INVALID_ARGUMENT, "%s is over the limit of %zu MiB", names[file],
                       size_limit(file) / MEBIBYTE);
    }

    TRY(status_within(names[file], skip_byte_order_mark(&contents)));

    files->faults[file] = success();
    files->contents[file].size = 0;
    return buffer_append(&files->contents[file], contents.data, contents.size);
}

bool text_files_has(const TextFiles *files, TextFile file)
{
    return files->contents[file].data != NULL || failed(files->faults[file]);
}

Status text_files_digest(const TextFiles *files, Digest *digest)
{
    Hash hash = hash_start();

    for (TextFile file = 0; file < TEXT_FILE_COUNT; file++) {
        Text contents = text_of_buffer(&files->contents[file]);

        hash_size(&hash, text_files_has(files, file));
        hash_string(&hash, files->faults[file].message);
        hash_size(&hash, contents.size);
        hash_bytes(&hash, contents.data, contents.size);
    }
    return hash_finish(&hash, digest);
}

Status text_files_parse(const TextFiles *files, TextFile file, json_t **object)
{
    TRY(files->faults[file]);
    if (!text_files_has(files, file)) {
        return success();
    }

    Text contents = text_of_buffer(&files->contents[file]);

    if (file == TEXT_FILE_MODULES) {
        return status_within(names[file], json_parse_list(contents, object));
    }

    /*
     * Repeated keys in config.json get no warning here: model_config.c has given one for a model,
     * and few of an adapter's keys are read.
     */
    return status_within(names[file],
                         file == TEXT_FILE_MODEL_CONFIG
                             ? json_parse_object(contents, JSON_DECODE_INT_AS_REAL, object)
                             : json_parse_config(names[file], contents, object));
}
