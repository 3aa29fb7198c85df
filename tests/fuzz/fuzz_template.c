/* Input: a chat template's variables, as JSON, and the template. */
#include "tests/fuzz/fuzz.h"
#include "worker/text/jinja/jinja.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    Text source = {(const char *)data, size};
    json_t *variables = NULL;
    Writing output = {0};

    if (succeeded(json_parse_object(take_file(&source), JSON_ALLOW_NUL, &variables)) &&
        succeeded(jinja_render(source, variables, NULL, &output))) {
        demand(is_utf8(text_of_buffer(&output.text)));
    }
    json_decref(variables);
    writing_free(&output);
    return 0;
}
