/* The tools of a chat, which have the shape that OpenAI's API and chat templates give them. */
#pragma once

#include "worker/constraints/schema/schema.h"

enum {
    MAX_TOOLS = 512,
    MAX_TOOL_NAME = 128,
};

typedef enum {
    TOOLS_AUTO,
    TOOLS_NONE,
    TOOLS_REQUIRED,
} ToolChoice;

/* Zeroed, the model may call any of them, or none. */
typedef struct {
    ToolChoice choice;
    Text name;      /* If it is not empty, the answer is one call to this tool. */
    bool is_single; /* At most one call. */
    json_t
        *allowed; /* Its own. If it is not NULL, only the tools that are its keys may be called. */
} ToolUse;

Status tool_use_allow(ToolUse *use, Text name);
void tool_use_free(ToolUse *use);

/* `tools` may be NULL. The rest of this file takes only tools that have passed. */
Status tools_check(const json_t *tools, const ToolUse *use);

static inline bool tools_may_be_called(const json_t *tools, const ToolUse *use)
{
    return json_array_size(tools) > 0 && use->choice != TOOLS_NONE;
}

/* Appends the name of each tool that may be called, with a NUL. */
Status tools_list_names(const json_t *tools, const ToolUse *use, Buffer *names);

/* Whether some tool lacks `strict`. */
bool tools_have_lenient(const json_t *tools);

/*
 * Appends a `const Schema *` for each one's arguments. Only a tool with `strict` can be refused.
 * With `is_strict_only`, the others take any object.
 */
Status tools_compile(const json_t *tools, const ToolUse *use, bool is_strict_only,
                     Workspace *workspace, Buffer *schemas);
