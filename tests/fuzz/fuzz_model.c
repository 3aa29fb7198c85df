/* Input: a model folder's config, generation config, shard index and shard. */
#include <stdio.h>
#include <unistd.h>
#include <utime.h>

#include "common/sizes.h"
#include "loader/files/file.h"
#include "loader/model/model_files.h"
#include "tests/fuzz/fuzz.h"

static const char *const names[] = {"config.json", "generation_config.json",
                                    "model.safetensors.index.json", "shard"};

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Text input = {(const char *)data, size};
    char folder[] = "/tmp/polylora-fuzz-XXXXXX";
    Path paths[COUNT_OF(names)];

    demand(mkdtemp(folder) != NULL);
    for (size_t index = 0; index < COUNT_OF(names); index++) {
        Text contents = take_file(&input);
        demand(succeeded(path_join(folder, names[index], &paths[index])));

        FILE *file = fopen(paths[index].text, "wb");
        demand(file != NULL && fwrite(contents.data, 1, contents.size, file) == contents.size);
        fclose(file);

        /* The loader would wait a second for a file that has just been written. */
        demand(utime(paths[index].text, &(struct utimbuf){0}) == 0);
    }

    ModelFiles *files = NULL;
    if (succeeded(model_files_open(folder, 0, (Progress){0}, &files))) {
        Digest digest;
        succeeded(model_files_finish(files, &digest));
        model_files_close(files);
    }

    for (size_t index = 0; index < COUNT_OF(names); index++) {
        unlink(paths[index].text);
    }
    rmdir(folder);
    return 0;
}
