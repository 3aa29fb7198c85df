/* A parsed template. The comments give each node's children; those in brackets may be missing. */
#pragma once

#include "worker/text/jinja/operators.h"

typedef enum {
    NODE_LITERAL,
    NODE_VARIABLE,
    NODE_LIST,       /* items */
    NODE_TUPLE,      /* items */
    NODE_MAPPING,    /* key, value, key, value, ... */
    NODE_ATTRIBUTE,  /* subject */
    NODE_ITEM,       /* subject, key */
    NODE_SLICE,      /* subject, start, stop, step */
    NODE_CALL,       /* callee, arguments */
    NODE_FILTER,     /* subject, arguments */
    NODE_TEST,       /* subject, arguments */
    NODE_NOT,        /* operand */
    NODE_MINUS,      /* operand */
    NODE_PLUS,       /* operand */
    NODE_AND,        /* left, right */
    NODE_OR,         /* left, right */
    NODE_OPERATOR,   /* left, right */
    NODE_COMPARISON, /* operand, then for each further one a NODE_OPERATOR with only its right */
    NODE_CHOICE,     /* value, condition, [otherwise] */
    NODE_MACRO,      /* scope, whose parameters are a list of NODE_KEYWORD */
    NODE_CAPTURE,    /* block, whose output is the value */

    /* Arguments, besides plain expressions. */
    NODE_KEYWORD,         /* value; or as a macro's parameter, [default] */
    NODE_SPREAD,          /* *value */
    NODE_SPREAD_KEYWORDS, /* **value */

    /* A block or an expression that has variables of its own, and starts with its `parameters`. */
    NODE_SCOPE,

    /* A target is a variable, a tuple of targets or, in `set`, an attribute of a variable. */
    NODE_BLOCK, /* statements */
    NODE_PRINT, /* expression */
    NODE_IF,    /* condition, block, condition, block, ... */
    NODE_FOR,   /* subject, scope of the body, scope of `else`, [scope of the condition] */
    NODE_SET,   /* value, target */
    NODE_WITH,  /* tuple of values, scope */
    NODE_BREAK,
    NODE_CONTINUE,
} NodeKind;

/* A macro takes these only if its body names them. */
enum {
    USES_CALLER = 1,
    USES_VARARGS = 2,
    USES_KWARGS = 4,
};

typedef struct Node Node;

struct Node {
    NodeKind kind;
    size_t line;

    /* A literal's value, or the name of a variable, attribute, builtin, macro or keyword. */
    const Value *value;

    Node *first; /* The first child. */
    Node *last;
    Node *next; /* The next sibling. */

    union {
        Operator operation;            /* NODE_OPERATOR */
        const struct Builtin *builtin; /* NODE_FILTER and NODE_TEST, once resolved; or NULL */
        unsigned special_names;        /* NODE_MACRO: USES_CALLER and so on */
        bool is_recursive;             /* NODE_FOR */
        struct {                       /* NODE_SCOPE */
            Node *parameters;
            Items hidden_names; /* See resolve.h. */
        };
    };
};

/* Returns the template's root, which is a NODE_SCOPE, or NULL if the rendering has failed. */
Node *parse_template(Jinja *jinja, Text source);
