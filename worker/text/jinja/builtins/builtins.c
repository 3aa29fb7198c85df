#include "worker/text/jinja/builtins/tables.h"

#include "common/characters.h"
#include "worker/text/jinja/printing.h"

static const Builtin *find_in(Jinja *jinja, const Builtin *table, Text name)
{
    for (; table->name != NULL && spend(jinja, 2); table++) {
        if (is_spelled(name, table->name)) {
            return table;
        }
    }
    return NULL;
}

const Builtin *find_builtin(Jinja *jinja, BuiltinKind kind, Text name)
{
    static const Builtin *const filters[] = {text_filters, sequence_filters, number_filters};
    const Builtin *builtin = NULL;

    if (kind == BUILTIN_TEST) {
        return find_in(jinja, tests, name);
    }
    for (size_t index = 0; index < COUNT_OF(filters) && builtin == NULL; index++) {
        builtin = find_in(jinja, filters[index], name);
    }
    return builtin;
}

bool is_unsupported_builtin(BuiltinKind kind, Text name)
{
    return kind == BUILTIN_FILTER &&
           is_among(name, "filesizeformat groupby pprint random slice striptags urlencode urlize "
                          "wordwrap xmlattr");
}

const Value *report_missing_builtin(Jinja *jinja, BuiltinKind kind, Text name)
{
    const char *noun = kind == BUILTIN_FILTER ? "filter" : "test";

    return is_unsupported_builtin(kind, name)
               ? refuse(jinja, "the %s '%.*s'", noun, QUOTED(name))
               : fail(jinja, "there is no %s '%.*s'", noun, QUOTED(name));
}

static size_t count_parameters(const Builtin *builtin)
{
    size_t count = 0;

    while (count < MAX_PARAMETERS && builtin->parameters[count] != NULL) {
        count++;
    }
    return count;
}

static void bind_keyword(Invocation *call, Text name, const Value *value)
{
    const Builtin *builtin = call->builtin;

    for (size_t index = 0; index < count_parameters(builtin); index++) {
        if (is_spelled(name, builtin->parameters[index]) && call->arguments[index] == NULL &&
            (builtin->traits & POSITIONAL) == 0) {
            call->arguments[index] = value;
            return;
        }
    }
    fail(call->jinja, "'%s' has no use for the argument '%.*s'", builtin->name, QUOTED(name));
}

static void bind_arguments(Invocation *call)
{
    const Builtin *builtin = call->builtin;
    const Items *positional = &call->all.positional;
    const Fields *keywords = &call->all.keywords;

    if (positional->count > count_parameters(builtin)) {
        fail(call->jinja, "'%s' is given too many arguments", builtin->name);
        return;
    }

    for (size_t index = 0; index < positional->count; index++) {
        call->arguments[index] = positional->data[index];
    }
    for (size_t index = 0; index < keywords->keys.count && is_running(call->jinja); index++) {
        bind_keyword(call, keywords->keys.data[index]->text, keywords->values.data[index]);
    }
    for (size_t index = 0; index < builtin->required_count; index++) {
        if (call->arguments[index] == NULL) {
            fail(call->jinja, "'%s' needs the argument '%s'", builtin->name,
                 builtin->parameters[index]);
        }
    }
}

/* Marks a string as markup, or each string of a list or a tuple. */
static const Value *mark_strings(Jinja *jinja, const Value *value)
{
    Items marked = {0};

    if (!is_list_or_tuple(value)) {
        return make_markup(jinja, as_text(jinja, value));
    }
    for (size_t index = 0; index < value->items.count; index++) {
        append_item(jinja, &marked, mark_strings(jinja, value->items.data[index]));
    }
    return make_sequence(jinja, value->kind, marked);
}

static const Value *run_deferred(const void *context)
{
    const Invocation *call = context;

    return call->builtin->run(call);
}

static const Value *defer(const Invocation *call)
{
    Invocation *copy = reserve(call->jinja, sizeof *copy);

    if (copy == NULL) {
        return UNDEFINED;
    }
    *copy = *call;
    return make_generator(call->jinja, (Iterator){.produce = run_deferred, .context = copy});
}

const Value *call_builtin(Jinja *jinja, const Builtin *builtin, const Value *subject,
                          const Arguments *arguments)
{
    Invocation call = {jinja, builtin, subject, .all = *arguments};

    if ((builtin->traits & VARIADIC) == 0) {
        bind_arguments(&call);
    }
    if (subject->is_markup && (builtin->traits & ESCAPES) != 0) {
        refuse(jinja, "'%s' on a string that is marked as safe", builtin->name);
    }
    if (!descend_by(jinja, BUILTIN_DEPTH)) {
        return UNDEFINED;
    }

    const Value *result = (builtin->traits & LAZY) != 0 ? defer(&call) : builtin->run(&call);
    ascend_by(jinja, BUILTIN_DEPTH);
    return subject->is_markup && (builtin->traits & KEEPS_MARKUP) != 0 ? mark_strings(jinja, result)
                                                                       : result;
}

const Value *find_function(Jinja *jinja, Text name)
{
    bool exists = find_in(jinja, functions, name) != NULL || is_among(name, "cycler joiner lipsum");

    return exists ? make_value(jinja, (Value){VALUE_FUNCTION, .name = name}) : UNDEFINED;
}

/* access.c has made sure that the owner has a method of that name in Python. */
static const Builtin *find_method(Jinja *jinja, const Value *owner, Text name)
{
    if (owner->kind != VALUE_STRING) {
        return find_in(jinja, collection_methods, name);
    }

    const Builtin *method = find_in(jinja, string_methods, name);
    return method != NULL ? method : find_in(jinja, string_questions, name);
}

const Value *call_function(Jinja *jinja, const Value *function, const Arguments *arguments)
{
    const Value *owner = function->owner;
    const Builtin *builtin = owner != NULL ? find_method(jinja, owner, function->name)
                                           : find_in(jinja, functions, function->name);

    if (builtin == NULL) {
        return refuse(jinja, "the %s '%.*s'", owner != NULL ? "method" : "function",
                      QUOTED(function->name));
    }
    return call_builtin(jinja, builtin, owner != NULL ? owner : UNDEFINED, arguments);
}

bool is_given(const Invocation *call, size_t index)
{
    return argument_or(call, index, NONE)->kind != VALUE_NONE;
}

const Value *argument_or(const Invocation *call, size_t index, const Value *fallback)
{
    return call->arguments[index] != NULL ? call->arguments[index] : fallback;
}

bool flag_argument(const Invocation *call, size_t index)
{
    return is_true(argument_or(call, index, NONE));
}

int64_t integer_argument(const Invocation *call, size_t index, int64_t fallback)
{
    const Value *argument = call->arguments[index];

    if (argument != NULL && is_integer(argument)) {
        return argument->integer;
    }
    if (argument != NULL) {
        wrong_type(call->jinja, call->builtin->name, argument);
    }
    return fallback;
}

Text string_argument(const Invocation *call, size_t index, const char *fallback)
{
    const Value *argument = call->arguments[index];

    if (argument != NULL && argument->kind == VALUE_STRING &&
        spend(call->jinja, argument->text.size)) {
        return argument->text;
    }
    if (argument != NULL) {
        wrong_type(call->jinja, call->builtin->name, argument);
    }
    return text_of(fallback);
}

Text subject_text(const Invocation *call)
{
    Text text = as_text(call->jinja, call->subject);

    return spend(call->jinja, text.size) ? text : text_of("");
}
