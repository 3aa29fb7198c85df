/* How a builtin is written: a function, and a row in its file's table. */
#pragma once

#include "worker/text/jinja/builtins/builtins.h"

enum {
    MAX_PARAMETERS = 4
};

/* A builtin's traits. */
enum {
    POSITIONAL = 1,   /* Its arguments cannot be given by name. */
    VARIADIC = 2,     /* It takes any arguments, and reads them from `all`. */
    LAZY = 4,         /* It gives a generator, and runs only when that is first read. */
    KEEPS_MARKUP = 8, /* The strings that it makes of markup are markup. */
    ESCAPES = 16,     /* Given markup, it escapes its arguments, which we refuse to do. */
};

typedef struct {
    Jinja *jinja;
    const Builtin *builtin;
    const Value *subject;
    const Value *arguments[MAX_PARAMETERS]; /* In the parameters' order; NULL if left out. */
    Arguments all;
} Invocation;

struct Builtin {
    const char *name;
    const Value *(*run)(const Invocation *call);
    const char *parameters[MAX_PARAMETERS];
    size_t required_count;
    unsigned traits;
    int variant; /* For a function that serves several rows. */
};

/* Each ends with a row that has no name. */
extern const Builtin tests[];
extern const Builtin functions[];
extern const Builtin text_filters[];
extern const Builtin number_filters[];
extern const Builtin sequence_filters[];
extern const Builtin string_methods[];
extern const Builtin string_questions[];
extern const Builtin collection_methods[];

/* Neither left out nor none. */
bool is_given(const Invocation *call, size_t index);

/* Each gives `fallback` for an argument that is left out. The last two fail for another type. */
const Value *argument_or(const Invocation *call, size_t index, const Value *fallback);
int64_t integer_argument(const Invocation *call, size_t index, int64_t fallback);
Text string_argument(const Invocation *call, size_t index, const char *fallback);

/* False if it is left out. */
bool flag_argument(const Invocation *call, size_t index);

/* The subject as it prints. It pays for a look at each character. */
Text subject_text(const Invocation *call);

/* The methods that filters have too. */
typedef enum {
    SIDE_START = 1,
    SIDE_END = 2,
    SIDE_BOTH = SIDE_START | SIDE_END,
} Side;

const Value *run_strip(const Invocation *call);       /* Its variant is a Side. */
const Value *run_change_case(const Invocation *call); /* Its variant is a LetterCase. */
const Value *replace_text(Jinja *jinja, Text text, Text old, Text new, int64_t count);
const Value *pad_text(Jinja *jinja, Text text, int64_t width, Text fill, Side side);

/* The occurrence that is nearest to that side, or NULL. The caller pays for one scan. */
const char *find_text(Jinja *jinja, Text text, Text part, Side side);
bool has_affix(Text text, Text affix, Side side);
