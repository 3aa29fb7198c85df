/* Turns the cases that a root can reach into shapes, in kept memory, and drops the empty ones. */
#include <stdlib.h>

#include "worker/constraints/schema/compiler.h"

enum {
    PLENTY = 1000000 /* No answer uses up this many keys. */
};

typedef struct {
    Formula *formula;
    bool is_unique;
    /* Counts all shapes. The schema's `count` has only those known to have a value. */
    size_t shape_count;
} Node;

typedef struct {
    Compiler *compiler;
    LIST(Node) nodes;
} Linker;

/* Returns a formula's schema, which stays empty until link_node has processed the formula. */
static const Schema *schema_of(Linker *linker, Formula *formula, bool is_unique)
{
    Workspace *workspace = linker->compiler->workspace;

    if (formula->linked[is_unique] == NULL) {
        formula->linked[is_unique] = workspace_keep(workspace, 1, sizeof(Schema));
        LIST_PUSH(workspace, linker->nodes, (Node){formula, is_unique});
    }
    return formula->linked[is_unique];
}

static size_t count_strings(const TextRule *rule, size_t most)
{
    TextPlace start = {0};

    if (rule->is_endless) {
        return most;
    }
    return smaller(most, text_rule_accepts(rule, start) +
                             text_rule_count(rule, start, ALL_CHARACTERS, most));
}

/* The values of an array with `uniqueItems` are counted, so their cases must not overlap. */
static Cases distinct_cases(Compiler *compiler, Formula *formula)
{
    Cases cases = formula_resolve(compiler, formula, WRITTEN_VALUES);
    Cases scalars = {0};
    Cases distinct = {0};

    for (size_t index = 0; index < cases.count; index++) {
        Cases added = {&cases.items[index], 1};

        if (cases.items[index]->kind < SHAPE_ARRAY) {
            added = cases_subtract(compiler, added, scalars, WRITTEN_VALUES);
            cases_add(compiler, &scalars, cases.items[index]);
        }
        cases_extend(compiler, &distinct, added);
    }
    return distinct;
}

static size_t count_values(Compiler *compiler, const Case *values, size_t most)
{
    switch (values->kind) {
    case SHAPE_NUMBER:
        workspace_spend(compiler->workspace, 500 * most);
        return number_rule_count(values->number, most);
    case SHAPE_TEXT:
        return count_strings(values->text.rule, most);
    case SHAPE_WORDS:
        return values->words.count;
    case SHAPE_ARRAY:
    case SHAPE_OBJECT:
        if (!compiler->is_relaxed) {
            refuse(compiler, "cannot be enforced on items that may be arrays or objects");
        }
        return most;
    default:
        return 1;
    }
}

/* Whether an array can reach `minItems` with distinct items, whichever items come first. */
static bool has_enough_values(Compiler *compiler, const Case *arrays)
{
    const ArrayCase *array = &arrays->array;

    compiler->origin = array->uniqueness;
    if (array->positions[0].witness != NULL) {
        refuse(compiler, "cannot be enforced where some item must be special");
    }
    for (size_t index = 0; index < smaller(array->count, arrays->most); index++) {
        bool is_last = index + 1 == array->count;
        size_t needed = index >= arrays->least ? 0 : is_last ? arrays->least : index + 1;
        Cases cases = distinct_cases(compiler, array->positions[index].value);
        size_t count = 0;

        for (size_t part = 0; part < cases.count; part++) {
            count += count_values(compiler, cases.items[part], needed + 1);
        }
        if (count < needed && array->count > 1) {
            refuse(compiler, "cannot be enforced on a tuple whose items have so few values");
        }
        if (count < needed) {
            return false;
        }
    }
    return true;
}

static bool link_array(Linker *linker, const Case *arrays, Shape *shape)
{
    Compiler *compiler = linker->compiler;
    const ArrayCase *array = &arrays->array;
    bool is_unique = array->uniqueness.source != NULL && arrays->most > 1;
    Item *items = workspace_keep(compiler->workspace, array->count, sizeof *items);

    if (is_unique && !has_enough_values(compiler, arrays)) {
        return false;
    }
    shape->needs_witness = array->positions[0].witness != NULL;
    shape->array = (ArrayShape){items, array->count};

    for (size_t index = 0; index < array->count; index++) {
        Position position = array->positions[index];
        Formula *value = index < arrays->most ? position.value : compiler->nothing;

        items[index].value = schema_of(linker, value, is_unique);
        if (shape->needs_witness) {
            items[index].witness =
                schema_of(linker, formula_and(compiler, value, position.witness), false);
        }
    }
    return true;
}

static Words keep_words(Workspace *workspace, Words words)
{
    Text *items = workspace_keep(workspace, words.count, sizeof *items);

    for (size_t index = 0; index < words.count; index++) {
        items[index] = workspace_copy_text(workspace, words.items[index]);
    }
    return (Words){items, words.count};
}

/* A finite class of keys is counted as it is used up, so the named keys are taken out of it. */
static const TextRule *without_names(Compiler *compiler, const TextRule *keys, Words names)
{
    Workspace *workspace = compiler->workspace;

    if (keys->is_endless) {
        return keys;
    }
    names = words_by_case(compiler, names, case_of_text(compiler, keys), true);

    const Automaton *others =
        automaton_complement(workspace, automaton_of_words(workspace, names.items, names.count));
    return text_rule_intersect(workspace, keys, text_rule_create(workspace, others, 0, UNBOUNDED));
}

static void link_classes(Linker *linker, KeyClasses classes, bool are_witnesses,
                         ObjectShape *object)
{
    Compiler *compiler = linker->compiler;

    for (size_t index = 0; index < classes.count; index++) {
        const KeyClass *class = &classes.items[index];
        const TextRule *keys = class->value != compiler->nothing
                                   ? without_names(compiler, class->keys, object->keys[0].words)
                                   : NULL;
        if (keys == NULL) {
            continue;
        }
        if (are_witnesses && count_strings(keys, PLENTY) < PLENTY) {
            refuse(compiler, "cannot be enforced on these objects' other properties");
        }
        object->others[object->key_count - 1] =
            (OtherMember){schema_of(linker, class->value, false), are_witnesses};
        object->keys[object->key_count++] = (Shape){SHAPE_TEXT, .is_unique = true, .text = keys};
    }
}

static int compare_ranks(const void *first, const void *second)
{
    const Property *one = *(const Property *const *)first;
    const Property *two = *(const Property *const *)second;

    return one->rank != two->rank ? (one->rank > two->rank) - (one->rank < two->rank)
                                  : text_compare(one->name, two->name);
}

static void link_members(Linker *linker, const ObjectCase *objects, ObjectShape *object)
{
    Workspace *workspace = linker->compiler->workspace;
    Text *names = workspace_keep(workspace, objects->count, sizeof *names);
    const Property **ranked = workspace_borrow(workspace, objects->count, sizeof(Property *));

    workspace_spend(workspace, 10 * objects->count);
    for (size_t index = 0; index < objects->count; index++) {
        ranked[index] = &objects->properties[index];
        names[index] = workspace_copy_text(workspace, ranked[index]->name);
    }
    qsort((void *)ranked, objects->count, sizeof(Property *), compare_ranks);

    object->keys[0] = (Shape){SHAPE_WORDS, .words = {names, objects->count}};
    object->members = workspace_keep(workspace, objects->count, sizeof(Member));
    for (uint32_t rank = 0; rank < objects->count; rank++) {
        object->members[ranked[rank] - objects->properties] =
            (Member){schema_of(linker, ranked[rank]->value, false), ranked[rank]->is_required, rank,
                     object->required_count};
        object->required_count += ranked[rank]->is_required;
    }
}

static void link_object(Linker *linker, const ObjectCase *objects, Shape *shape)
{
    Workspace *workspace = linker->compiler->workspace;
    size_t class_count = objects->others.count + objects->witnesses.count;
    ObjectShape *object = &shape->object;

    shape->needs_witness = objects->witnesses.count > 0;
    *object = (ObjectShape){
        .keys = workspace_keep(workspace, 1 + class_count, sizeof(Shape)),
        .key_count = 1,
        .others = workspace_keep(workspace, class_count, sizeof(OtherMember)),
        .keeps_order = linker->compiler->options.keeps_order,
    };
    link_members(linker, objects, object);
    link_classes(linker, objects->others, false, object);
    link_classes(linker, objects->witnesses, true, object);
}

/* Fills in the shape of a case. Returns false if the case turns out to have no value. */
static bool link_case(Linker *linker, const Case *linked, Shape *shape)
{
    shape->kind = linked->kind;
    shape->least = linked->least;
    shape->most = linked->most;

    if (linked->kind == SHAPE_NUMBER) {
        shape->number = linked->number;
    } else if (linked->kind == SHAPE_TEXT) {
        shape->text = linked->text.rule;
    } else if (linked->kind == SHAPE_WORDS) {
        shape->words = keep_words(linker->compiler->workspace, linked->words);
    } else if (linked->kind == SHAPE_OBJECT) {
        link_object(linker, &linked->object, shape);
    }
    return linked->kind != SHAPE_ARRAY || link_array(linker, linked, shape);
}

/* Merges all lists of words into one, so a `oneOf` of many constants is as quick as an `enum`. */
static Cases joining_words(Compiler *compiler, Cases cases)
{
    LIST(Text) words = {0};
    Cases joined = {0};

    for (size_t index = 0; index < cases.count; index++) {
        const Case *part = cases.items[index];

        for (size_t word = 0; part->kind == SHAPE_WORDS && word < part->words.count; word++) {
            LIST_PUSH(compiler->workspace, words, part->words.items[word]);
        }
        cases_add(compiler, &joined, part->kind != SHAPE_WORDS ? part : NULL);
    }
    workspace_spend(compiler->workspace, 20 * words.count);
    cases_add(compiler, &joined, case_of_words(compiler, words_sort(words.items, words.count)));
    return joined;
}

/* Makes the shapes of a node's schema, and returns their number. */
static size_t link_node(Linker *linker, Node node)
{
    Compiler *compiler = linker->compiler;
    Schema *schema = node.formula->linked[node.is_unique];
    size_t count = 0;

    compiler->origin = node.formula->origin;
    Cases cases = joining_words(
        compiler, node.is_unique ? distinct_cases(compiler, node.formula)
                                 : formula_resolve(compiler, node.formula, WRITTEN_VALUES));

    schema->shapes = workspace_keep(compiler->workspace, cases.count, sizeof(Shape));
    for (size_t index = 0; index < cases.count; index++) {
        schema->shapes[count] = (Shape){.schema = schema, .is_unique = node.is_unique};
        count += link_case(linker, cases.items[index], &schema->shapes[count]);
    }
    return count;
}

/* Returns the most items that an array can have, given which schemas are known to have values. */
static uint32_t count_possible_items(const Shape *shape)
{
    uint32_t count = 0;

    while (count < shape->array.item_count && shape->array.items[count].value->count > 0) {
        count++;
    }
    return count < shape->array.item_count ? (uint32_t)smaller(count, shape->most) : shape->most;
}

static bool array_has_value(Shape *shape)
{
    ArrayShape *array = &shape->array;
    uint32_t most = count_possible_items(shape);
    bool has_witness = !shape->needs_witness;

    for (uint32_t index = 0; shape->needs_witness && index < smaller(most, array->item_count);
         index++) {
        if (array->items[index].witness->count > 0) {
            array->last_witness = index + 1 < array->item_count ? index : most - 1;
            has_witness = true;
        }
    }
    return has_witness && shape->least <= most;
}

static bool object_has_value(Shape *shape)
{
    ObjectShape *object = &shape->object;
    bool has_witness = !shape->needs_witness;
    size_t others = 0;

    object->name_capacity = 0;
    for (size_t index = 0; index < object->keys[0].words.count; index++) {
        if (object->members[index].is_required && object->members[index].value->count == 0) {
            return false;
        }
        object->name_capacity += object->members[index].value->count > 0;
    }
    for (size_t index = 1; index < object->key_count; index++) {
        const OtherMember *other = &object->others[index - 1];

        if (other->value->count > 0) {
            has_witness |= other->is_witness;
            others += other->is_witness ? 0 : count_strings(object->keys[index].text, shape->least);
        }
    }
    object->other_capacity = (uint32_t)smaller(others, shape->least);
    return has_witness && object->required_count + shape->needs_witness <= shape->most &&
           shape->least <= smaller(shape->most, object->name_capacity + others);
}

/* Whether a shape has a value, by what is known of its members. Also updates the shape's counts. */
static bool has_value(Workspace *workspace, Shape *shape)
{
    if (shape->kind == SHAPE_ARRAY) {
        workspace_spend(workspace, shape->array.item_count);
        return array_has_value(shape);
    }
    if (shape->kind == SHAPE_OBJECT) {
        workspace_spend(workspace, shape->object.keys[0].words.count + shape->object.key_count);
        return object_has_value(shape);
    }
    return true;
}

/* Moves each shape that has a value to its schema's front. Returns false if it finds no new one. */
static bool find_values(const Linker *linker)
{
    bool has_found = false;

    workspace_spend(linker->compiler->workspace, linker->nodes.count);
    for (size_t step = linker->nodes.count; step > 0; step--) {
        const Node *node = &linker->nodes.items[step - 1];
        Schema *schema = node->formula->linked[node->is_unique];

        for (size_t index = schema->count; index < node->shape_count; index++) {
            Shape shape = schema->shapes[index];

            if (has_value(linker->compiler->workspace, &shape)) {
                schema->shapes[index] = schema->shapes[schema->count];
                schema->shapes[schema->count++] = shape;
                has_found = true;
            }
        }
    }
    return has_found;
}

/* Renumbers the ranks so that names which cannot be written leave no gaps. */
static void close_ranks(Workspace *workspace, ObjectShape *object)
{
    size_t count = object->keys[0].words.count;
    uint32_t *before = workspace_borrow(workspace, count + 1, sizeof *before);

    for (size_t index = 0; index < count; index++) {
        before[object->members[index].rank + 1] = object->members[index].value->count > 0;
    }
    for (size_t rank = 0; rank < count; rank++) {
        before[rank + 1] += before[rank];
    }
    for (size_t index = 0; index < count; index++) {
        object->members[index].rank = before[object->members[index].rank];
    }
}

static void finish_schema(Workspace *workspace, const Schema *schema)
{
    for (Shape *shape = schema->shapes; shape < schema->shapes + schema->count; shape++) {
        has_value(workspace, shape);
        if (shape->kind == SHAPE_OBJECT) {
            close_ranks(workspace, &shape->object);
        }
    }
}

const Schema *link_schema(Compiler *compiler, Formula *root)
{
    Linker linker = {compiler};
    const Schema *schema = schema_of(&linker, root, false);

    for (size_t index = 0; index < linker.nodes.count; index++) {
        size_t count = link_node(&linker, linker.nodes.items[index]);

        linker.nodes.items[index].shape_count = count;
    }

    /* Iterate to a fixed point: a shape has a finite value only if the members it needs have. */
    while (find_values(&linker)) {
    }
    for (size_t index = 0; index < linker.nodes.count; index++) {
        const Node *node = &linker.nodes.items[index];

        finish_schema(compiler->workspace, node->formula->linked[node->is_unique]);
    }
    return schema;
}
