/*
 * The small files of a model or an adapter. They say how text becomes tokens, where an answer ends,
 * and how hidden states and scores become embeddings and labels.
 */
#pragma once

#include "common/digest.h"
#include "common/json/json.h"
#include "loader/files/adapter_roots.h"

#define MAX_TOKENIZER_SIZE (128 * MEBIBYTE)

typedef enum {
    TEXT_FILE_TOKENIZER,
    TEXT_FILE_TOKENIZER_CONFIG,
    TEXT_FILE_SPECIAL_TOKENS,
    TEXT_FILE_ADDED_TOKENS,
    TEXT_FILE_TEMPLATE,
    TEXT_FILE_TOOL_TEMPLATE,
    TEXT_FILE_PROCESSOR_TEMPLATE,
    TEXT_FILE_GENERATION_CONFIG,
    TEXT_FILE_MODEL_CONFIG,

    /* sentence-transformers saves the rest. */
    TEXT_FILE_MODULES,
    TEXT_FILE_TRANSFORMER,
    TEXT_FILE_POOLING,
    TEXT_FILE_NORMALIZE,
    TEXT_FILE_PROMPTS,
    TEXT_FILE_COUNT,
} TextFile;

/* The files' names, in the order of TextFile. */
#define TEXT_FILE_NAMES                                                                          \
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",   \
        "chat_template.jinja", "additional_chat_templates/tool_use.jinja", "chat_template.json", \
        "generation_config.json", "config.json", "modules.json", "sentence_bert_config.json",    \
        "1_Pooling/config.json", "2_Normalize/config.json", "config_sentence_transformers.json"

/* The contents of one folder's text files. A zeroed struct has no files. */
typedef struct {
    Buffer contents[TEXT_FILE_COUNT]; /* `data` is NULL if the file is not there. */
    Status faults[TEXT_FILE_COUNT];   /* Why a file that is there could not be read. */
} TextFiles;

const char *text_file_name(TextFile file);

/* Whether a failure is caused by the file itself, so that a retry would fail in the same way. */
bool is_file_fault(Status status);

/* Replaces `files` with those of the folder. The caller frees them even if this fails. */
Status text_files_read(const PinnedFolder *folder, TextFiles *files);
void text_files_free(TextFiles *files);

/* Copies a file that a client has uploaded, replacing any of the same name. */
Status text_files_put(TextFiles *files, Text name, Text contents);

bool text_files_has(const TextFiles *files, TextFile file);
Status text_files_digest(const TextFiles *files, Digest *digest);

/* `object` stays NULL if the file is not there. Failures name the file. */
Status text_files_parse(const TextFiles *files, TextFile file, json_t **object);
