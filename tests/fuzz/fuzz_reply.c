/* Input: a byte for the format, one for the settings, and an answer. Pieces must not matter. */
#include "tests/fuzz/fuzz.h"
#include "tests/harness/reply_rig.h"

enum {
    FORMAT_COUNT = 9,
    SETTINGS_COUNT = 8,
};

/* Each is started when it is first needed, and lasts as long as the process. */
static const ReplyRig *rig_of(unsigned format, unsigned bits)
{
    static ReplyRig rigs[FORMAT_COUNT][SETTINGS_COUNT];
    ReplyRig *rig = &rigs[format][bits];
    ReplySettings settings = {&call_formats[format], (bits & 1) != 0, (bits & 2) != 0,
                              .regex = (bits & 4) != 0 ? "[^]*" : NULL};

    demand(rig->rules != NULL || succeeded(reply_rig_start(rig, settings)));
    return rig;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (size < 2) {
        return 0;
    }

    const ReplyRig *rig = rig_of(data[0] % FORMAT_COUNT, data[1] % SETTINGS_COUNT);
    Text text = {(const char *)data + 2, size - 2};
    Buffer whole = {0};
    Buffer streamed = {0};

    demand(succeeded(reply_rig_parse(rig, text, size, &whole)));
    demand(succeeded(reply_rig_parse(rig, text, 1U + data[1] / SETTINGS_COUNT, &streamed)));
    demand(text_equals(text_of_buffer(&whole), text_of_buffer(&streamed)));
    demand(!is_utf8(text) || is_utf8(text_of_buffer(&whole)));

    buffer_free(&whole);
    buffer_free(&streamed);
    return 0;
}
