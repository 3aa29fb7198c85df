#include "worker/text/tokenizer/normalizer.h"

#include "worker/text/tokenizer/nfc.h"

/*
 * These limits stop a chain of replacements from blowing a text up. A real normalizer at most
 * replaces each space with a mark of three bytes.
 */
enum {
    MAX_CONTENT_SIZE = 16,
    MAX_GROWTH = 8,
};

static Status parse_step(const json_t *object, NormalizerStep *step)
{
    if (json_field_is(object, "type", "NFC")) {
        step->kind = NORMALIZE_NFC;
    } else if (json_field_is(object, "type", "Prepend")) {
        step->kind = NORMALIZE_PREPEND;
        TRY(copy_string_field(object, "prepend", &step->content));
    } else if (json_field_is(object, "type", "Replace")) {
        const json_t *pattern = json_field(object, "pattern");
        if (json_field(pattern, "String") == NULL) {
            return json_unsupported_field(object, "pattern", "it must be a String");
        }
        step->kind = NORMALIZE_REPLACE;
        TRY(copy_string_field(pattern, "String", &step->pattern));
        TRY(copy_string_field(object, "content", &step->content));
    } else {
        return json_unsupported_field(object, "type", "it must be NFC, Prepend or Replace");
    }

    if (larger(step->pattern.size, step->content.size) > MAX_CONTENT_SIZE) {
        return failure(STATUS_UNIMPLEMENTED, "a step's text is over the limit of %d bytes",
                       MAX_CONTENT_SIZE);
    }
    return success();
}

Status normalizer_parse(const json_t *stage, Normalizer *normalizer)
{
    Steps steps = {0};
    TRY(steps_collect(stage, "normalizers", &steps));

    for (size_t index = 0; index < steps.count; index++) {
        TRY(parse_step(steps.items[index], &normalizer->steps[normalizer->count++]));
    }
    return success();
}

void normalizer_free(Normalizer *normalizer)
{
    for (size_t index = 0; index < normalizer->count; index++) {
        buffer_free(&normalizer->steps[index].pattern);
        buffer_free(&normalizer->steps[index].content);
    }
    normalizer->count = 0;
}

static Status run_step(const NormalizerStep *step, Text text, bool is_first_part, Buffer *output)
{
    switch (step->kind) {
    case NORMALIZE_NFC:
        return nfc_append(text, output);
    case NORMALIZE_PREPEND:
        TRY(buffer_append(output, step->content.data, is_first_part ? step->content.size : 0));
        return buffer_append(output, text.data, text.size);
    default:
        return append_replacing(output, text, text_of_buffer(&step->pattern),
                                text_of_buffer(&step->content));
    }
}

static Status check_growth(size_t size, size_t original_size)
{
    return size <= MAX_GROWTH * (original_size + MAX_CONTENT_SIZE)
               ? success()
               : failure(STATUS_UNIMPLEMENTED, "the normalizer grows text more than %d-fold",
                         MAX_GROWTH);
}

Status normalizer_run(const Normalizer *normalizer, Text text, bool is_first_part, Buffer *output)
{
    Status status = normalizer->count > 0 ? success() : buffer_append(output, text.data, text.size);
    Buffer input = {0};

    for (size_t index = 0; index < normalizer->count && !failed(status); index++) {
        Buffer next = {0};
        Buffer *target = index + 1 < normalizer->count ? &next : output;
        size_t start = target->size;

        status = run_step(&normalizer->steps[index], index > 0 ? text_of_buffer(&input) : text,
                          is_first_part, target);
        status = failed(status) ? status : check_growth(target->size - start, text.size);
        buffer_free(&input);
        input = next;
    }
    buffer_free(&input);
    return status;
}
