/* Runs statements. */
#include "worker/text/jinja/comparing.h"
#include "worker/text/jinja/interpreter.h"
#include "worker/text/jinja/loops.h"
#include "worker/text/jinja/printing.h"

typedef enum {
    FLOW_NEXT,
    FLOW_BREAK,
    FLOW_CONTINUE,
} Flow;

static Flow run(Jinja *jinja, Scope *scope, const Node *node, Writing *output);

static Flow run_block(Jinja *jinja, Scope *scope, const Node *block, Writing *output)
{
    Flow flow = FLOW_NEXT;

    for (const Node *node = block->first; node != NULL && flow == FLOW_NEXT; node = node->next) {
        flow = run(jinja, scope, node, output);
    }
    return flow;
}

static Flow run_if(Jinja *jinja, Scope *scope, const Node *node, Writing *output)
{
    for (const Node *condition = node->first; condition != NULL;
         condition = condition->next->next) {
        if (is_true(evaluate(jinja, scope, condition))) {
            return run_block(jinja, scope, condition->next, output);
        }
    }
    return FLOW_NEXT;
}

/* Opens a scope, and assigns `value` to its parameters, if it has any. */
static Scope *enter(Jinja *jinja, const Scope *outer, const Node *node, const Value *value)
{
    Scope *scope = open_scope(jinja, node, outer);

    if (scope != NULL && node->parameters != NULL) {
        assign(jinja, scope, node->parameters, value);
    }
    return scope;
}

static Flow run_in_scope(Jinja *jinja, const Scope *outer, const Node *node, const Value *value,
                         Writing *output)
{
    Scope *scope = enter(jinja, outer, node, value);

    return scope != NULL ? run_block(jinja, scope, node->first, output) : FLOW_BREAK;
}

static bool meets_condition(Jinja *jinja, const Loop *loop, const Value *item)
{
    const Node *condition = loop->node->last;

    return is_true(evaluate(jinja, enter(jinja, loop->scope, condition, item), condition->first));
}

/* Makes the `loop` variable. Returns UNDEFINED if the rendering has failed. */
static const Value *start_loop(Jinja *jinja, const Scope *outer, const Node *node,
                               const Value *subject, size_t depth)
{
    Loop *loop = reserve(jinja, sizeof *loop);

    if (loop == NULL) {
        return UNDEFINED;
    }

    loop->source = iterate(jinja, subject, &loop->storage);
    loop->depth = depth;
    loop->admits = node->first->next->next->next != NULL ? meets_condition : NULL;
    loop->node = node;
    loop->scope = outer;
    return make_value(jinja, (Value){VALUE_LOOP, .loop = loop});
}

static Flow run_for(Jinja *jinja, const Scope *outer, const Node *node, const Value *subject,
                    size_t depth, Writing *output)
{
    static const Value loop_name = {VALUE_STRING, .text = {"loop", 4}};
    const Node *body = node->first->next;
    const Value *variable = start_loop(jinja, outer, node, subject, depth);
    Scope *scope = open_scope(jinja, body, outer);
    const Value *item = NULL;
    Flow flow = FLOW_NEXT;
    bool has_finished_a_round = false;

    if (scope == NULL) {
        return FLOW_BREAK;
    }

    for (size_t index = 0; flow != FLOW_BREAK && is_running(jinja) &&
                           (item = loop_item(jinja, variable->loop, index)) != NULL;
         index++) {
        variable->loop->index = index;
        reset_scope(jinja, scope, body);
        assign(jinja, scope, body->parameters, item);
        set_field(jinja, &scope->variables, &loop_name, variable);

        flow = run_block(jinja, scope, body->first, output);
        has_finished_a_round |= flow == FLOW_NEXT;
    }

    /* Jinja also runs `else` if `break` or `continue` cut every round short. */
    return has_finished_a_round ? FLOW_NEXT : run_in_scope(jinja, outer, body->next, NULL, output);
}

static Flow run_node(Jinja *jinja, Scope *scope, const Node *node, Writing *output)
{
    const Node *first = node->first;

    switch (node->kind) {
    case NODE_IF:
        return run_if(jinja, scope, node, output);
    case NODE_FOR:
        return run_for(jinja, scope, node, evaluate(jinja, scope, first), 0, output);
    case NODE_WITH:
        return run_in_scope(jinja, scope, first->next, evaluate(jinja, scope, first), output);
    case NODE_SET:
        assign(jinja, scope, first->next, evaluate(jinja, scope, first));
        return FLOW_NEXT;
    case NODE_BREAK:
        return FLOW_BREAK;
    case NODE_CONTINUE:
        return FLOW_CONTINUE;
    default:
        append_text(jinja, output, as_text(jinja, evaluate(jinja, scope, first)));
        return FLOW_NEXT;
    }
}

/* A failure unwinds like a break. */
static Flow run(Jinja *jinja, Scope *scope, const Node *node, Writing *output)
{
    if (!descend(jinja)) {
        return FLOW_BREAK;
    }

    Flow flow = run_node(jinja, scope, node, output);
    ascend(jinja);
    return flow;
}

void render_block(Jinja *jinja, Scope *scope, const Node *block, Writing *output)
{
    run_block(jinja, scope, block, output);
}

const Value *capture_block(Jinja *jinja, Scope *scope, const Node *block)
{
    Writing output = {0};

    run_block(jinja, scope, block, &output);
    return finish_string(jinja, &output);
}

const Value *recurse_loop(Jinja *jinja, const Loop *loop, const Value *subject)
{
    Writing output = {0};

    run_for(jinja, loop->scope, loop->node, subject, loop->depth + 1, &output);
    return finish_string(jinja, &output);
}
