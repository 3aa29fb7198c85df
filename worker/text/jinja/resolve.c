#include "worker/text/jinja/resolve.h"

#include "worker/text/jinja/builtins/builtins.h"
#include "worker/text/jinja/comparing.h"

typedef struct Names Names;

/* The names that a scope mentions, not counting the scopes inside it. */
struct Names {
    Jinja *jinja;
    const Names *outer;
    Items mentioned;
    Items hidden;
};

/* Records a name, and returns true if neither this scope nor an outer one has mentioned it. */
static bool mention(Names *names, const Value *name)
{
    for (const Names *level = names; level != NULL; level = level->outer) {
        if (find_item(names->jinja, level->mentioned, name) < level->mentioned.count) {
            return false;
        }
    }
    append_item(names->jinja, &names->mentioned, name);
    return true;
}

static void visit(Names *names, Node *node, bool is_conditional);

/* The parser has bounded the depth of a target. */
static void visit_target(Names *names, Node *target, bool is_conditional)
{
    if (target->kind == NODE_TUPLE) {
        for (Node *member = target->first; member != NULL; member = member->next) {
            visit_target(names, member, is_conditional);
        }
    } else if (target->kind != NODE_VARIABLE) {
        visit(names, target, is_conditional);
    } else if (mention(names, target->value) && !is_conditional) {
        append_item(names->jinja, &names->hidden, target->value);
    }
}

static void resolve_builtin(Jinja *jinja, Node *node, bool is_conditional)
{
    BuiltinKind kind = node->kind == NODE_FILTER ? BUILTIN_FILTER : BUILTIN_TEST;
    Text name = node->value->text;

    jinja->line = node->line;
    node->builtin = find_builtin(jinja, kind, name);
    if (node->builtin == NULL && !is_conditional && !is_unsupported_builtin(kind, name)) {
        report_missing_builtin(jinja, kind, name);
    }
}

static void visit(Names *names, Node *node, bool is_conditional)
{
    if (node->kind == NODE_SCOPE || !descend(names->jinja)) {
        return;
    }

    if (node->kind == NODE_VARIABLE) {
        mention(names, node->value);
    } else if (node->kind == NODE_FILTER || node->kind == NODE_TEST) {
        resolve_builtin(names->jinja, node, is_conditional);
    }

    is_conditional |= node->kind == NODE_IF || node->kind == NODE_CHOICE;
    for (Node *child = node->first; child != NULL; child = child->next) {
        if (node->kind == NODE_SET && child == node->last) {
            visit_target(names, child, is_conditional);
        } else {
            visit(names, child, is_conditional);
        }
    }
    ascend(names->jinja);
}

static void resolve_scope(Jinja *jinja, Node *scope, const Names *outer);

static void resolve_scopes_in(const Names *names, Node *node)
{
    if (node == NULL || !descend(names->jinja)) {
        return;
    }

    for (Node *child = node->first; child != NULL; child = child->next) {
        if (child->kind == NODE_SCOPE) {
            resolve_scope(names->jinja, child, names);
        } else {
            resolve_scopes_in(names, child);
        }
    }
    ascend(names->jinja);
}

static void resolve_scope(Jinja *jinja, Node *scope, const Names *outer)
{
    Names names = {jinja, outer};

    if (scope->parameters != NULL) {
        for (Node *child = scope->parameters->first; child != NULL; child = child->next) {
            if (child->kind == NODE_KEYWORD) {
                mention(&names, child->value);
            }
        }
        visit(&names, scope->parameters, false);
    }
    visit(&names, scope->first, false);
    scope->hidden_names = names.hidden;
    resolve_scopes_in(&names, scope);
}

void resolve_names(Jinja *jinja, Node *root)
{
    resolve_scope(jinja, root, NULL);
}
