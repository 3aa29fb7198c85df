#include "worker/text/jinja/scopes.h"

#include "worker/text/jinja/access.h"
#include "worker/text/jinja/comparing.h"

void reset_scope(Jinja *jinja, Scope *scope, const Node *node)
{
    Items hidden = node->hidden_names;

    scope->variables.keys.count = scope->variables.values.count = 0;
    for (size_t index = 0; index < hidden.count && spend(jinja, 2); index++) {
        append_field(jinja, &scope->variables, hidden.data[index], UNDEFINED);
    }
}

Scope *open_scope(Jinja *jinja, const Node *node, const Scope *outer)
{
    Scope *scope = reserve(jinja, sizeof *scope);

    if (scope != NULL) {
        scope->outer = outer;
        reset_scope(jinja, scope, node);
    }
    return scope;
}

const Value *find_variable(Jinja *jinja, const Scope *scope, const Value *name)
{
    const Value *value = NULL;

    for (; scope != NULL && value == NULL && spend(jinja, 2); scope = scope->outer) {
        value = find_field(jinja, &scope->variables, name);
    }
    return value;
}

void define_variable(Jinja *jinja, Scope *scope, const char *name, const Value *value)
{
    set_field(jinja, &scope->variables, make_string(jinja, text_of(name)), value);
}

static void unpack(Jinja *jinja, Scope *scope, const Node *targets, const Value *value)
{
    Items items = as_items(jinja, value);
    size_t count = 0;

    for (const Node *target = targets->first; target != NULL; target = target->next) {
        assign(jinja, scope, target, item_at(items, count++));
    }
    if (items.count != count) {
        fail(jinja, "%zu values cannot be unpacked into %zu names", items.count, count);
    }
}

static void assign_attribute(Jinja *jinja, const Scope *scope, const Node *target,
                             const Value *value)
{
    const Value *name = target->first->value;
    const Value *owner = find_variable(jinja, scope, name);

    if (owner != NULL && owner->kind == VALUE_NAMESPACE) {
        set_attribute(jinja, owner, target->value, value);
    } else {
        fail(jinja, "'%.*s' is no namespace, so it cannot be changed", QUOTED(name->text));
    }
}

void assign(Jinja *jinja, Scope *scope, const Node *target, const Value *value)
{
    if (!descend(jinja)) {
        return;
    }

    if (target->kind == NODE_TUPLE) {
        unpack(jinja, scope, target, value);
    } else if (target->kind == NODE_ATTRIBUTE) {
        assign_attribute(jinja, scope, target, value);
    } else {
        set_field(jinja, &scope->variables, target->value, value);
    }
    ascend(jinja);
}
