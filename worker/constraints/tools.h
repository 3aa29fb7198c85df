/*
 * Checks a chat's tools, and compiles their arguments' schemas. The tools are JSON in the form that
 * OpenAI's API and chat templates use.
 */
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

/* Which tools a request lets the model call. A zeroed ToolUse allows any of them, or no call. */
typedef struct {
    ToolChoice choice;
    Text name;      /* If the name is not empty, the answer is exactly one call to this tool. */
    bool is_single; /* The answer has at most one call. */
    json_t
        *allowed; /* NULL, or an owned object whose keys name the only tools that may be called. */
} ToolUse;

Status tool_use_allow(ToolUse *use, Text name);
void tool_use_free(ToolUse *use);

/* Checks the tools, which may be NULL. The functions below take only tools that passed this. */
Status tools_check(const json_t *tools, const ToolUse *use);

static inline bool tools_may_be_called(const json_t *tools, const ToolUse *use)
{
    return json_array_size(tools) > 0 && use->choice != TOOLS_NONE;
}

/* Appends the name of each tool that may be called, with a NUL after each name. */
Status tools_list_names(const json_t *tools, const ToolUse *use, Buffer *names);

/* Whether some tool does not set `strict` to true. */
bool tools_have_lenient(const json_t *tools);

/*
 * Appends a `const Schema *` for the arguments of each tool that may be called. Only the schema of
 * a tool with `strict` can be refused: in the others, what cannot be enforced is left out. With
 * `is_strict_only`, those others accept any object.
 */
Status tools_compile(const json_t *tools, const ToolUse *use, bool is_strict_only,
                     Workspace *workspace, Buffer *schemas);
