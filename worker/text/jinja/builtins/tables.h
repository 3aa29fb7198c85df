/* Each builtin is a function, and a row in its file's table. */
#pragma once

#include "worker/text/jinja/builtins/builtins.h"

enum {
    MAX_PARAMETERS = 4
};

/* A builtin's traits. */
enum {
    POSITIONAL = 1,   /* The arguments cannot be given by name. */
    VARIADIC = 2,     /* The builtin takes any arguments, and reads them from `all`. */
    LAZY = 4,         /* The builtin returns a generator, and runs when that is first read. */
    KEEPS_MARKUP = 8, /* If the subject is markup, so are the resulting strings. */
    ESCAPES = 16,     /* On markup, Python would escape the arguments. That use is refused. */
};

typedef struct {
    Jinja *jinja;
    const Builtin *builtin;
    const Value *subject;

    /* The arguments are in the parameters' order. One that was left out is NULL. */
    const Value *arguments[MAX_PARAMETERS];

    Arguments all;
} Invocation;

struct Builtin {
    const char *name;
    const Value *(*run)(const Invocation *call);
    const char *parameters[MAX_PARAMETERS];
    size_t required_count;
    unsigned traits;
    int variant; /* Tells apart the rows that share a function. */
};

/* Each table ends with a row that has no name. */
extern const Builtin tests[];
extern const Builtin functions[];
extern const Builtin text_filters[];
extern const Builtin number_filters[];
extern const Builtin sequence_filters[];
extern const Builtin string_methods[];
extern const Builtin string_questions[];
extern const Builtin collection_methods[];

/* Whether an argument was passed, and is not none. */
bool is_given(const Invocation *call, size_t index);

/* These return `fallback` for a missing argument. The last two fail for one of the wrong type. */
const Value *argument_or(const Invocation *call, size_t index, const Value *fallback);
int64_t integer_argument(const Invocation *call, size_t index, int64_t fallback);
Text string_argument(const Invocation *call, size_t index, const char *fallback);

/* Returns whether an argument is true. A missing one is false. */
bool flag_argument(const Invocation *call, size_t index);

/* Returns the subject as it prints, and charges for one scan of that text. */
Text subject_text(const Invocation *call);

/* The rest of this file is shared by string methods and filters. */
typedef enum {
    SIDE_START = 1,
    SIDE_END = 2,
    SIDE_BOTH = SIDE_START | SIDE_END,
} Side;

const Value *run_strip(const Invocation *call);       /* The row's variant is a Side. */
const Value *run_change_case(const Invocation *call); /* The row's variant is a LetterCase. */
const Value *replace_text(Jinja *jinja, Text text, Text old, Text new, int64_t count);
const Value *pad_text(Jinja *jinja, Text text, int64_t width, Text fill, Side side);

/* Returns the occurrence of `part` nearest to `side`, or NULL. The caller charges for one scan. */
const char *find_text(Jinja *jinja, Text text, Text part, Side side);
bool has_affix(Text text, Text affix, Side side);
