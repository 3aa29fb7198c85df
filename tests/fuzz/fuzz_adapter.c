/*
 * Input: a model's config, an adapter's config, and a line for each tensor with its shape and name.
 * An adapter that is accepted is also run, since the kernels trust what the loader passes.
 */
#include <stdio.h>

#include "loader/adapter/adapter_files.h"
#include "loader/model/model_config.h"
#include "tests/fuzz/fuzz.h"
#include "tests/harness/rig.h"
#include "worker/engine/step.h"

enum {
    LARGEST_SIZE = 32
};

static float ones[LARGEST_SIZE * LARGEST_SIZE * LARGEST_SIZE];

static void write_safetensors(char *lines, Buffer *file)
{
    json_t *header = json_object();
    size_t size = 0;
    char *rest = NULL;

    for (char *line = strtok_r(lines, "\n", &rest); line != NULL;
         line = strtok_r(NULL, "\n", &rest)) {
        json_t *shape = json_array();
        size_t bytes = sizeof(float);

        /* The experts' gate and up together are twice as wide as any size of the model. */
        while (json_array_size(shape) < 3 && strspn(line, "0123456789") > 0) {
            size_t length = strtoul(line, &line, 10) % (2 * (size_t)LARGEST_SIZE);

            json_array_append_new(shape, json_integer((json_int_t)length));
            bytes *= length;
            line += strspn(line, " ");
        }
        size_t end = smaller(size + bytes, sizeof ones);

        json_object_set_new(header, line,
                            json_pack("{s:s, s:o, s:[i,i]}", "dtype", "F32", "shape", shape,
                                      "data_offsets", (int)size, (int)end));
        size = end;
    }

    char *text = json_dumps(header, 0);
    uint64_t length = strlen(text);
    buffer_append(file, &length, sizeof length);
    buffer_append(file, text, length);
    buffer_append(file, ones, size);
    free(text);
    json_decref(header);
}

static void run_adapter(const ModelConfig *config, const AdapterData *adapter)
{
    ModuleData modules[3 * MODULE_KIND_COUNT] = {0};
    ModelData model = {*config, .modules = modules};
    Engine *engine = NULL;

    demand(succeeded(model_table_build(config, &model.table)));
    for (size_t site = 0; site < model.table.site_count; site++) {
        const Module *module = &model.table.modules[site];

        modules[site].weight = (Tensor){DTYPE_F32, module->shape.rows, module->shape.columns, ones};
        modules[site].bias = (Tensor){DTYPE_F32, module->has_bias, module->shape.rows, ones};
    }

    EngineOptions options = {.kv_tokens = 16, .step_rows = 1, .step_tokens = 2};
    demand(succeeded(rig_open("cpu", 1, &model, &options, &engine)) &&
           succeeded(rig_load_adapter(engine, adapter)));

    uint32_t tokens[] = {0, (uint32_t)config->vocab_size - 1};
    StepRow row = {
        .adapter_handle = adapter_handle(&adapter->digest), .tokens = tokens, .token_count = 2};
    demand(succeeded(step_run(engine, &(Step){"", .rows = &row, .row_count = 1})));

    rig_close(engine);
    model_table_free(&model.table);
}

static bool read_small_config(Text text, ModelConfig *config)
{
    json_t *object = NULL;
    bool is_valid = succeeded(json_parse_object(text, 0, &object)) &&
                    succeeded(model_config_parse(object, config));

    json_decref(object);
    return is_valid && config->layer_count <= 2 &&
           (config->vocab_size | config->hidden_size | config->intermediate_size |
            config->query_heads | config->head_size | config->mixture.count |
            config->mixture.width | config->shared_expert_size | config->full_heads.head_size |
            config->layer_embedding_size | config->layer_embedding_vocab) < LARGEST_SIZE;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Text input = {(const char *)data, size};
    ModelConfig config;
    Buffer lines = {0};
    Buffer weights = {0};
    AdapterFiles files;

    if (ones[0] == 0) {
        for (size_t index = 0; index < COUNT_OF(ones); index++) {
            ones[index] = 1;
        }
    }

    bool has_model = read_small_config(take_file(&input), &config);
    AdapterSource source = {.config_json = take_file(&input), .options.alpha_is_rank = true};
    demand(succeeded(buffer_append(&lines, input.data, input.size)));
    write_safetensors(lines.data, &weights);
    source.safetensors = text_of_buffer(&weights);

    if (succeeded(adapter_files_load(&source, has_model ? &config : NULL, &files))) {
        if (has_model) {
            run_adapter(&config, &files.data);
        }
        adapter_files_free(&files);
    }
    buffer_free(&lines);
    buffer_free(&weights);
    return 0;
}
