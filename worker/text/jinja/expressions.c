/* Evaluates expressions. */
#include "worker/text/jinja/access.h"
#include "worker/text/jinja/comparing.h"
#include "worker/text/jinja/interpreter.h"

static const Value *read_variable(Jinja *jinja, const Scope *scope, const Value *name)
{
    const Value *value = find_variable(jinja, scope, name);

    return value != NULL ? value : find_function(jinja, name->text);
}

static const Value *evaluate_sequence(Jinja *jinja, Scope *scope, const Node *node)
{
    Items items = {0};

    for (const Node *item = node->first; item != NULL; item = item->next) {
        append_item(jinja, &items, evaluate(jinja, scope, item));
    }
    return make_sequence(jinja, node->kind == NODE_LIST ? VALUE_LIST : VALUE_TUPLE, items);
}

static const Value *evaluate_mapping(Jinja *jinja, Scope *scope, const Node *node)
{
    const Value *mapping = make_mapping(jinja, VALUE_MAPPING, (Fields){0});

    for (const Node *entry = node->first; entry != NULL && is_running(jinja);
         entry = entry->next->next) {
        const Value *key = evaluate(jinja, scope, entry);

        set_field(jinja, mapping->fields, key, evaluate(jinja, scope, entry->next));
    }
    return mapping;
}

static const Value *evaluate_slice(Jinja *jinja, Scope *scope, const Value *subject,
                                   const Node *bound)
{
    const Value *start = evaluate(jinja, scope, bound);
    const Value *stop = evaluate(jinja, scope, bound->next);

    return get_slice(jinja, subject, start, stop, evaluate(jinja, scope, bound->next->next));
}

/* `a < b < c` is `a < b and b < c`. */
static const Value *evaluate_comparison(Jinja *jinja, Scope *scope, const Value *left,
                                        const Node *link)
{
    for (; link != NULL; link = link->next) {
        const Value *right = evaluate(jinja, scope, link->first);

        if (!is_true(apply_operator(jinja, link->operation, left, right))) {
            return make_boolean(false);
        }
        left = right;
    }
    return make_boolean(true);
}

static const Value *make_macro(Jinja *jinja, const Scope *scope, const Node *node)
{
    Macro *macro = reserve(jinja, sizeof *macro);

    if (macro == NULL) {
        return UNDEFINED;
    }
    macro->node = node;
    macro->scope = scope;
    return make_value(jinja, (Value){VALUE_MACRO, .macro = macro});
}

/* Evaluates a node whose first child has already been evaluated to `first`. */
static const Value *evaluate_on(Jinja *jinja, Scope *scope, const Node *node, const Value *first)
{
    const Node *second = node->first->next;

    jinja->line = node->line;
    switch (node->kind) {
    case NODE_ATTRIBUTE:
        return get_attribute(jinja, first, node->value);
    case NODE_ITEM:
        return get_item(jinja, first, evaluate(jinja, scope, second));
    case NODE_SLICE:
        return evaluate_slice(jinja, scope, first, second);
    case NODE_NOT:
        return make_boolean(!is_true(first));
    case NODE_MINUS:
    case NODE_PLUS:
        return apply_sign(jinja, node->kind == NODE_MINUS, first);
    case NODE_AND:
        return is_true(first) ? evaluate(jinja, scope, second) : first;
    case NODE_OR:
        return is_true(first) ? first : evaluate(jinja, scope, second);
    case NODE_OPERATOR:
        return apply_operator(jinja, node->operation, first, evaluate(jinja, scope, second));
    case NODE_COMPARISON:
        return evaluate_comparison(jinja, scope, first, second);
    default:
        return evaluate_call(jinja, scope, node, first);
    }
}

static const Value *evaluate_node(Jinja *jinja, Scope *scope, const Node *node)
{
    const Node *first = node->first;

    switch (node->kind) {
    case NODE_LITERAL:
        return node->value;
    case NODE_VARIABLE:
        return read_variable(jinja, scope, node->value);
    case NODE_LIST:
    case NODE_TUPLE:
        return evaluate_sequence(jinja, scope, node);
    case NODE_MAPPING:
        return evaluate_mapping(jinja, scope, node);
    case NODE_CHOICE:
        return evaluate(jinja, scope,
                        is_true(evaluate(jinja, scope, first->next)) ? first : first->next->next);
    case NODE_MACRO:
        return make_macro(jinja, scope, node);
    case NODE_CAPTURE:
        return capture_block(jinja, scope, first);
    case NODE_SCOPE:
        return evaluate(jinja, open_scope(jinja, node, scope), first);
    default:
        return evaluate_on(jinja, scope, node, evaluate(jinja, scope, first));
    }
}

const Value *evaluate(Jinja *jinja, Scope *scope, const Node *node)
{
    if (node == NULL || !descend(jinja)) {
        return UNDEFINED;
    }

    jinja->line = node->line;
    const Value *value = evaluate_node(jinja, scope, node);

    ascend(jinja);
    return is_running(jinja) ? value : UNDEFINED;
}
