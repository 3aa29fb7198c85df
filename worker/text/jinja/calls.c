/* Gathers a call's arguments, and passes them to a macro or a builtin. */
#include "common/characters.h"
#include "worker/text/jinja/access.h"
#include "worker/text/jinja/comparing.h"
#include "worker/text/jinja/interpreter.h"
#include "worker/text/jinja/loops.h"

static void add_keyword(Jinja *jinja, Fields *keywords, const Value *name, const Value *value)
{
    if (name->kind != VALUE_STRING) {
        fail(jinja, "%s cannot be an argument's name", describe_kind(name));
    } else if (find_field(jinja, keywords, name) != NULL) {
        fail(jinja, "the argument '%.*s' is given twice", QUOTED(name->text));
    } else {
        append_field(jinja, keywords, name, value);
    }
}

static void add_keywords(Jinja *jinja, Fields *keywords, const Value *mapping)
{
    if (mapping->kind != VALUE_MAPPING) {
        wrong_type(jinja, "**", mapping);
        return;
    }

    const Fields *fields = mapping->fields;
    for (size_t index = 0; index < fields->keys.count; index++) {
        add_keyword(jinja, keywords, fields->keys.data[index], fields->values.data[index]);
    }
}

static void add_spread(Jinja *jinja, Items *positional, const Value *value)
{
    append_items(jinja, positional, as_items(jinja, value));
}

static void gather_arguments(Jinja *jinja, Scope *scope, const Node *node, Arguments *arguments)
{
    for (; node != NULL; node = node->next) {
        switch (node->kind) {
        case NODE_KEYWORD:
            add_keyword(jinja, &arguments->keywords, node->value,
                        evaluate(jinja, scope, node->first));
            break;
        case NODE_SPREAD:
            add_spread(jinja, &arguments->positional, evaluate(jinja, scope, node->first));
            break;
        case NODE_SPREAD_KEYWORDS:
            add_keywords(jinja, &arguments->keywords, evaluate(jinja, scope, node->first));
            break;
        default:
            append_item(jinja, &arguments->positional, evaluate(jinja, scope, node));
        }
    }
}

/* Removes a keyword argument and returns its value, or NULL if there is none. */
static const Value *take_keyword(Jinja *jinja, Fields *keywords, const Value *name)
{
    size_t index = find_item(jinja, keywords->keys, name);

    if (index >= keywords->values.count || !spend(jinja, keywords->keys.count)) {
        return NULL;
    }

    const Value *value = keywords->values.data[index];
    keywords->values.count = --keywords->keys.count;
    for (; index < keywords->keys.count; index++) {
        keywords->keys.data[index] = keywords->keys.data[index + 1];
        keywords->values.data[index] = keywords->values.data[index + 1];
    }
    return value;
}

/* Whether a macro takes `caller`, `kwargs` or `varargs`, and has no parameter of that name. */
static bool takes_special(const Node *macro, unsigned flag, const char *name)
{
    bool takes = (macro->special_names & flag) != 0;

    for (const Node *parameter = macro->first->parameters->first; parameter != NULL && takes;
         parameter = parameter->next) {
        takes = !is_spelled(parameter->value->text, name);
    }
    return takes;
}

/* What the parameters did not take goes to `caller`, `kwargs` and `varargs`. */
static void bind_leftovers(Jinja *jinja, Scope *scope, const Node *macro, Arguments *arguments)
{
    Fields *keywords = &arguments->keywords;
    Text name = macro->value->text;

    if (takes_special(macro, USES_CALLER, "caller")) {
        const Value *caller = take_keyword(jinja, keywords, make_string(jinja, text_of("caller")));

        define_variable(jinja, scope, "caller", caller != NULL ? caller : UNDEFINED);
    }

    if (takes_special(macro, USES_KWARGS, "kwargs")) {
        define_variable(jinja, scope, "kwargs", make_mapping(jinja, VALUE_MAPPING, *keywords));
    } else if (keywords->keys.count > 0) {
        fail(jinja, "the macro '%.*s' has no use for the argument '%.*s'", QUOTED(name),
             QUOTED(keywords->keys.data[0]->text));
    }

    if (takes_special(macro, USES_VARARGS, "varargs")) {
        define_variable(jinja, scope, "varargs",
                        make_sequence(jinja, VALUE_TUPLE, arguments->positional));
    } else if (arguments->positional.count > 0) {
        fail(jinja, "the macro '%.*s' is given too many arguments", QUOTED(name));
    }
}

/* A default is evaluated in each call, and sees the other parameters. */
static void bind_parameters(Jinja *jinja, Scope *scope, const Node *macro, Arguments *arguments)
{
    const Node *first = macro->first->parameters->first;
    Items *positional = &arguments->positional;
    Items given = {0}; /* A parameter that got no argument has NULL here. */

    for (const Node *parameter = first; parameter != NULL; parameter = parameter->next) {
        const Value *value = NULL;

        if (positional->count > 0) {
            value = *positional->data++;
            positional->count--;
        } else {
            value = take_keyword(jinja, &arguments->keywords, parameter->value);
        }
        append_item(jinja, &given, value);
        set_field(jinja, &scope->variables, parameter->value, value != NULL ? value : UNDEFINED);
    }
    bind_leftovers(jinja, scope, macro, arguments);

    size_t index = 0;
    for (const Node *parameter = first; parameter != NULL; parameter = parameter->next) {
        if (item_at(given, index++) == NULL && parameter->first != NULL) {
            set_field(jinja, &scope->variables, parameter->value,
                      evaluate(jinja, scope, parameter->first));
        }
    }
}

static const Value *call_macro(Jinja *jinja, const Macro *macro, Arguments *arguments)
{
    const Node *body = macro->node->first;
    Scope *scope = open_scope(jinja, body, macro->scope);

    if (scope == NULL) {
        return UNDEFINED;
    }
    bind_parameters(jinja, scope, macro->node, arguments);
    return capture_block(jinja, scope, body->first);
}

static const Value *call_loop(Jinja *jinja, const Loop *loop, const Arguments *arguments)
{
    if (!loop->node->is_recursive || arguments->positional.count != 1 ||
        arguments->keywords.keys.count > 0) {
        return fail(jinja, "only a recursive loop can be called, and with one argument");
    }
    return recurse_loop(jinja, loop, arguments->positional.data[0]);
}

static const Value *fail_to_call(Jinja *jinja, const Node *callee, const Value *value)
{
    if (callee->kind != NODE_VARIABLE && callee->kind != NODE_ATTRIBUTE) {
        return fail(jinja, "%s cannot be called", describe_kind(value));
    }

    Text name = callee->value->text;
    if (callee->kind == NODE_ATTRIBUTE &&
        (is_mutating_method(VALUE_LIST, name) || is_mutating_method(VALUE_MAPPING, name))) {
        return fail(jinja, "'%.*s' cannot be called: a template cannot change a list or a mapping",
                    QUOTED(name));
    }
    return fail(jinja, "'%.*s' is %s, which cannot be called", QUOTED(name), describe_kind(value));
}

static const Value *call_value(Jinja *jinja, const Node *callee, const Value *value,
                               Arguments *arguments)
{
    switch (value->kind) {
    case VALUE_MACRO:
        return call_macro(jinja, value->macro, arguments);
    case VALUE_FUNCTION:
        return call_function(jinja, value, arguments);
    case VALUE_LOOP:
        return call_loop(jinja, value->loop, arguments);
    default:
        return fail_to_call(jinja, callee, value);
    }
}

const Value *evaluate_call(Jinja *jinja, Scope *scope, const Node *node, const Value *first)
{
    Arguments arguments = {0};
    const Value *result = UNDEFINED;

    /* A call has larger frames than other nodes, so it counts as a level of its own. */
    if (!descend(jinja)) {
        return result;
    }
    gather_arguments(jinja, scope, node->first->next, &arguments);
    jinja->line = node->line;

    if (node->kind == NODE_CALL) {
        result = call_value(jinja, node->first, first, &arguments);
    } else if (node->builtin != NULL) {
        result = call_builtin(jinja, node->builtin, first, &arguments);
    } else {
        report_missing_builtin(jinja, node->kind == NODE_FILTER ? BUILTIN_FILTER : BUILTIN_TEST,
                               node->value->text);
    }

    jinja->line = node->line;
    ascend(jinja);
    return result;
}
