#include "worker/text/tokenizer/decoding.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "worker/text/tokenizer/byte_level.h"

#define SUPPORTED "it must be ByteLevel, or Replace, ByteFallback, Fuse and Strip in that order"

/* Takes the next step if it has this type. */
static const json_t *take_step(const Steps *steps, size_t *next, const char *type)
{
    if (*next < steps->count && json_field_is(steps->items[*next], "type", type)) {
        return steps->items[(*next)++];
    }
    return NULL;
}

static Status parse_piece_steps(const Steps *steps, size_t *next, Decoding *decoding)
{
    const json_t *replace = take_step(steps, next, "Replace");
    if (replace != NULL) {
        if (!json_field_is(replace, "content", " ")) {
            return json_unsupported_field(replace, "content", "it must be one space");
        }
        TRY(copy_string_field(json_field(replace, "pattern"), "String", &decoding->space_mark));
    }
    decoding->byte_fallback = take_step(steps, next, "ByteFallback") != NULL;

    bool is_fused = take_step(steps, next, "Fuse") != NULL;
    const json_t *strip = is_fused ? take_step(steps, next, "Strip") : NULL;
    if (strip != NULL) {
        size_t start = 0;
        size_t stop = 0;
        if (!json_field_is(strip, "content", " ") ||
            !json_as_index(json_field(strip, "start"), 1, &start) ||
            !json_as_index(json_field(strip, "stop"), 0, &stop)) {
            return json_unsupported_field(strip, "type", "it may strip one leading space only");
        }
        decoding->strips_leading_space = start == 1;
    }
    return success();
}

Status decoding_parse(const json_t *stage, Decoding *decoding)
{
    Steps steps = {0};
    size_t next = 0;

    if (stage == NULL) {
        return failure(STATUS_UNIMPLEMENTED, "there is none, but " SUPPORTED);
    }
    TRY(steps_collect(stage, "decoders", &steps));

    decoding->byte_level = take_step(&steps, &next, "ByteLevel") != NULL;
    if (!decoding->byte_level) {
        TRY(parse_piece_steps(&steps, &next, decoding));
    }
    if (next < steps.count) {
        return json_unsupported_field(steps.items[next], "type", SUPPORTED);
    }
    return success();
}

void decoding_free(Decoding *decoding)
{
    buffer_free(&decoding->space_mark);
}

bool decodings_agree(const Decoding *first, const Decoding *second)
{
    return first->byte_level == second->byte_level &&
           first->byte_fallback == second->byte_fallback &&
           text_equals(text_of_buffer(&first->space_mark), text_of_buffer(&second->space_mark));
}

Status decoded_tokens_create(size_t count, DecodedTokens *decoded)
{
    *decoded = (DecodedTokens){calloc(count + 1, sizeof(TokenBytes)), count};
    return decoded->tokens != NULL ? success() : out_of_memory("the vocabulary");
}

void decoded_tokens_free(DecodedTokens *decoded)
{
    free(decoded->tokens);
    buffer_free(&decoded->bytes);
}

TokenTable decoded_tokens_table(const DecodedTokens *decoded)
{
    return (TokenTable){decoded->tokens, decoded->count, text_of_buffer(&decoded->bytes).data};
}

static bool is_byte_token(Text token)
{
    return token.size == strlen("<0xNN>") && memcmp(token.data, "<0x", 3) == 0 &&
           isxdigit((uint8_t)token.data[3]) && isxdigit((uint8_t)token.data[4]) &&
           token.data[5] == '>';
}

Status decoded_tokens_set(DecodedTokens *decoded, size_t index, const Decoding *decoding,
                          NamedToken token)
{
    Buffer *bytes = &decoded->bytes;
    Text content = token.content;
    size_t start = bytes->size;
    bool is_fallback = !token.is_special && decoding->byte_fallback && is_byte_token(content);

    if (decoding->byte_level && !token.is_special) {
        TRY(byte_level_decode(content, bytes));
    } else if (is_fallback) {
        TRY(buffer_append(bytes, &(uint8_t){(uint8_t)strtoul(content.data + 3, NULL, 16)}, 1));
    } else if (decoding->space_mark.size > 0 && !token.is_special) {
        TRY(append_replacing(bytes, content, text_of_buffer(&decoding->space_mark), text_of(" ")));
    } else {
        TRY(buffer_append(bytes, content.data, content.size));
    }

    uint32_t size = (uint32_t)(bytes->size - start);

    TRY(buffer_append(bytes, token.name.data, token.name.size));
    decoded->tokens[index] = (TokenBytes){
        .offset = (uint32_t)start,
        .size = token.is_special ? 0 : size,
        .is_fallback = is_fallback,
        .special_size = token.is_special ? size : 0,
        .name_offset = (uint32_t)start + size,
        .name_size = (uint32_t)token.name.size,
    };
    return success();
}
