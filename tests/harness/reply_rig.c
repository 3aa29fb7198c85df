#include "tests/harness/reply_rig.h"

#include <string.h>

static const char tools[] =
    "[{\"function\": {\"name\": \"go\", \"strict\": true, \"parameters\": {\"properties\": {"
    "\"n\": {\"type\": \"integer\"}, \"any\": {}, \"path\": {\"type\": \"string\"}}, "
    "\"required\": [\"path\"]}}}, {\"function\": {\"name\": \"go_on\"}}]";

/* A bar ends each piece, and a space each marker. */
static const char pieces[] =
    "{\"|\": |\", \"|\"}|}}|}]|[{|{}|\n\n|, |\":|\"name\": \"go\"|\"name\":\"go_on\"|"
    "{\"name\": \"go\", \"parameters\"|{\"arguments\": {|\"arguments\": |\"parameters\":|"
    "\"type\": \"function\"|\"id\": \"a1\"|\"path\": \"|\"any\":|\"n\": 1|path|any|go|go_on|"
    "functools[|call:|path:|<function=|<function=go>\n|</function>|<parameter=|<parameter=path>\n|"
    "<parameter=any>\n|>\n|\n</parameter>\n|</parameter>|True|None|null|1.50|é|\\\"|"
    " to=functions.|assistant|analysis|commentary|final|json|";
static const char markers[] =
    "<tool_call> </tool_call> <|tool_call|> <|/tool_call|> <|tool_call> <tool_call|> <|\"|> "
    "<|python_tag|> [TOOL_CALLS] [ARGS] <think> </think> [CALL_ID] "
    "<|start|> <|channel|> <|constrain|> <|message|> <|end|> ";

/* Adds the words as tokens after the first `count`, and gives the new count. */
static size_t add_tokens(ReplyRig *rig, size_t count, const char *words, const char *end,
                         bool are_special)
{
    for (uint32_t size; *words != '\0'; words += size + 1, count++) {
        TokenBytes last = rig->tokens[count - 1];
        uint32_t offset = last.offset + last.size + last.special_size;

        size = (uint32_t)strcspn(words, end);
        memcpy(rig->bytes + offset, words, size);
        rig->tokens[count] =
            are_special ? (TokenBytes){offset, .special_size = size} : (TokenBytes){offset, size};
    }
    return count;
}

static void make_vocabulary(ReplyRig *rig, bool has_special_markers)
{
    for (uint32_t token = 0; token < RIG_TOKENS; token++) {
        rig->added_ids[token] = token;
    }
    for (uint32_t byte = 0; byte < 256; byte++) {
        rig->bytes[byte] = (char)byte;
        rig->tokens[byte] = (TokenBytes){byte, 1};
    }

    size_t ordinary = add_tokens(rig, 256, pieces, "|", false);
    size_t all = add_tokens(rig, ordinary, markers, " ", has_special_markers);
    rig->vocabulary = (Vocabulary){{rig->tokens, ordinary, rig->bytes},
                                   {rig->tokens + ordinary, all - ordinary, rig->bytes},
                                   rig->added_ids + ordinary};
}

Status reply_rig_start(ReplyRig *rig, ReplySettings settings)
{
    char source[] = HARMONY_CHANNEL;
    ChatFormat format = {.source = {source, settings.format->is_message ? strlen(source) : 0}};
    Text prompt = text_of(settings.prompt != NULL ? settings.prompt : HARMONY_START HARMONY_ROLE);

    *rig = (ReplyRig){.prompt = {rig->prompt_tokens, prompt.size, .vocabulary = &rig->vocabulary}};
    for (size_t index = 0; index < prompt.size; index++) {
        rig->prompt_tokens[index] = (uint8_t)prompt.data[index];
    }
    make_vocabulary(rig, settings.has_special_markers);
    TRY(cache_create(64 * MEBIBYTE, &rig->cache));

    AnswerShape shape = {.tools = {settings.choice}, .separates_reasoning = settings.is_split};
    if (settings.regex != NULL) {
        TRY(output_format_read(&shape.format, FORMAT_REGEX, "regex", text_of(settings.regex)));
    }

    Chat chat = {.tools = json_loads(tools, 0, NULL)};
    RulesRequest request = {&(Rulebook){rig->cache, RIG_TOKENS}, &shape, &chat, &format,
                            settings.format};
    Status status = answer_rules_apply(&request, &rig->prompt, &rig->rules);

    json_decref(chat.tools);
    output_format_free(&shape.format);
    return status;
}

void reply_rig_free(ReplyRig *rig)
{
    answer_rules_destroy(rig->rules);
    cache_destroy(rig->cache);
}

Status reply_rig_write_deltas(Reply *reply, Buffer *parts)
{
    for (PartDelta delta; reply_take_delta(reply, &delta);) {
        const Part *part = delta.part;

        if (delta.is_first) {
            const char *kind = part->kind == PART_TEXT ? "T" : "R";

            TRY(buffer_append_string(parts, parts->size > 0 ? ")" : ""));
            TRY(buffer_append_string(parts, part->kind == PART_CALL ? part->name : kind));
            TRY(buffer_append_string(parts, "("));
        }
        TRY(buffer_append(parts, delta.text.data, delta.text.size));
    }
    return success();
}

static Status push_pieces(Reply *reply, Text rest, size_t piece_size, Buffer *parts)
{
    do {
        Text piece = {rest.data, smaller(piece_size, rest.size)};

        rest = text_after(rest, piece.size);
        TRY(reply_push(reply, piece, &(IdList){0}, false));
        TRY(reply_rig_write_deltas(reply, parts));
    } while (rest.size > 0);

    TRY(reply_push(reply, rest, &(IdList){0}, true));
    TRY(reply_rig_write_deltas(reply, parts));
    return buffer_append_string(parts, ")");
}

Status reply_rig_parse(const ReplyRig *rig, Text text, size_t piece_size, Buffer *parts)
{
    Reply reply = {rig->prompt.syntax};
    Status status = push_pieces(&reply, text, piece_size, parts);

    reply_free(&reply);
    return status;
}
