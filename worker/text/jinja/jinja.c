#include "worker/text/jinja/jinja.h"

#include "common/utf8.h"
#include "worker/text/jinja/interpreter.h"
#include "worker/text/jinja/resolve.h"

Status jinja_check_source(Text source)
{
    if (source.size > MAX_TEMPLATE_SIZE ||
        utf8_valid_prefix(source.data, source.size) < source.size) {
        return failure(STATUS_INVALID_ARGUMENT, "a template must be valid UTF-8 of at most %zu KiB",
                       MAX_TEMPLATE_SIZE / KIBIBYTE);
    }
    return success();
}

Status jinja_check_syntax(Text source)
{
    Jinja jinja;

    TRY(jinja_check_source(source));
    jinja_begin(&jinja);
    parse_template(&jinja, source);

    Status status = jinja_end(&jinja);
    return status.code == STATUS_UNIMPLEMENTED ? success() : status;
}

static void render(Jinja *jinja, Text source, const json_t *variables, Writing *output)
{
    const Value *given = value_of_json(jinja, variables);
    Node *root = parse_template(jinja, source);

    if (root == NULL) {
        return;
    }
    resolve_names(jinja, root);

    Scope outermost = {.variables = *given->fields};
    render_block(jinja, open_scope(jinja, root, &outermost), root->first, output);
}

static void take_notes(Jinja *jinja, const VariableNotes *notes)
{
    const Text *trusted = (const Text *)notes->trusted.data;

    for (size_t index = 0; index < notes->trusted.size / sizeof *trusted; index++) {
        trust_text(jinja, trusted[index]);
    }
    jinja->long_numbers = notes->long_numbers;
}

Status jinja_render(Text source, const json_t *variables, const VariableNotes *notes,
                    Writing *output)
{
    Jinja jinja;

    TRY(jinja_check_source(source));
    jinja_begin(&jinja);
    if (notes != NULL) {
        take_notes(&jinja, notes);
    }
    render(&jinja, source, variables, output);
    return jinja_end(&jinja);
}
